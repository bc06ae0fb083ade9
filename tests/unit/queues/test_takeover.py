"""A new writer has only Kubernetes' objects, and must judge a reclaim as the old one did."""

from msgspec import convert

from tests.builders import demand, gpu, pod
from tests.support.earmarks import victim
from tests.support.gang_pods import edited
from tests.support.ledger_driver import takeover
from tests.support.queued_cluster import queue_json
from tonnage.api.accounting import Earmark, Refused, Reserve
from tonnage.ledger.observations import PodInDoubt
from tonnage.ledger.queues import QueueRules
from tonnage.model import keys
from tonnage.model.queue import Queue


def writer(*pods, guarantee):
    """The queue `ml` has this guarantee, and `owner` has the rest of the three cards."""
    amounts = {"ml": guarantee, "owner": 3 - guarantee}
    queues = [convert(queue_json(name, guarantee=each), Queue) for name, each in amounts.items()]
    return takeover(*pods, *queues, queues=QueueRules(("default-scheduler", "")))


def claimants():
    return [pod(gpu(16_000), name=f"c{number}", namespace="owner") for number in range(3)]


def reclaim(ledger, *victims):
    return ledger.apply(Earmark(Reserve("c0", "owner", "c0", "n2", demand(gpu(16_000))), victims))


def test_a_pod_in_doubt_does_not_put_its_queue_above_its_share():
    ledger = writer(victim("old", 8000), victim("new", 8000, on=("n1", "GPU-a")), *claimants(), guarantee=1)

    ledger.apply(PodInDoubt("new", "n1"))

    assert len(ledger.accounts.claims) == 3
    assert reclaim(ledger, "old").message == "queue ml is within its share"


def test_the_rest_of_a_gang_whose_first_member_has_gone_are_still_victims():
    left = victim("second", 16_000, gang="job")
    marked = edited(left, {keys.GANG_EVICTION: "v1;first;owner/c0"})

    assert reclaim(writer(left, *claimants(), guarantee=1), "first", "second").refused is Refused.PROTECTED
    assert reclaim(writer(marked, *claimants(), guarantee=1), "first", "second").refused is None
