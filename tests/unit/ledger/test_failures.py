"""Who is told when a card fails."""

import msgspec

from tests.builders import card, node
from tests.support.ledger_driver import running, stopped, takeover
from tests.support.vendors import ROWS
from tests.unit.vendors.bench import Bench
from tonnage.accounts.card_failures import describe_failure
from tonnage.ledger.observations import Seen
from tonnage.model import keys
from tonnage.model.objects import Node

SICK, WELL = node(card("GPU-a", health=False), card("GPU-b")), node(card("GPU-a"), card("GPU-b"))
IN_GANG = {"labels": {keys.POD_GROUP: "train"}}


def on(card_id, name, **fields):
    annotations = {"hami.io/vgpu-devices-allocated": f"{card_id},NVIDIA,4000,0:;", keys.GANG_SIZE: "2"}
    return running(None, name=name, annotations=annotations, **fields)


PODS = on("GPU-a", "hit", **IN_GANG), on("GPU-c", "peer", node="n2", **IN_GANG), on("GPU-b", "bystander")


def told(ledger):
    return {event.pod: event.message for event in ledger.last.events if event.event == "pod.affected"}


def counts(ledger):
    return ledger.ledger.failures.count_cards(), ledger.ledger.failures.count_pods()


def test_the_pod_on_it_and_the_rest_of_its_gang_are_told_once(ledger):
    ledger.see(*PODS, SICK)
    assert (ledger.events[0], counts(ledger)) == ("card.failed", (1, 2))
    assert told(ledger) == {
        "hit": "its card GPU-a on node n1 has failed",
        "peer": "a card has failed on node n1, under another member of gang train",
    }
    ledger.apply(stopped(PODS[2]))
    assert ledger.events == ["claim.released"]
    ledger.see(WELL)
    assert (ledger.events, counts(ledger)) == (["card.recovered"], (0, 0))


def test_a_failure_while_no_writer_served_is_told_by_the_next():
    assert told(takeover(SICK, *PODS)).keys() == {"hit", "peer"}


def test_a_card_that_its_node_stops_listing_has_failed_for_its_pods(ledger):
    ledger.see(*PODS, node(card("GPU-b")))
    assert told(ledger).keys() == {"hit", "peer"}


def test_a_closed_node_has_no_failed_cards(ledger):
    ledger.see(*PODS, node(card("GPU-a"), card("GPU-b"), allocatable=0))
    assert (ledger.events, counts(ledger)) == ([], (0, 0))


def test_where_a_node_only_counts_its_failed_cards_each_pod_may_have_one():
    row = ROWS["metax"]
    bench, made = Bench(row.node()), row.node()
    claims = [bench.run(row.container()).claim for _ in range(4)]
    made["status"]["allocatable"] = made["status"]["allocatable"] | {row.count: "3"}
    bench.apply(Seen(msgspec.convert(made, Node)))

    assert all(
        "does not say whether it is this pod's" in describe_failure(each, bench.accounts) for each in claims
    )
