"""The writer grants nothing past a queue's limits, and the cycle proposes nothing past them."""

import pytest
from msgspec import convert
from msgspec.structs import replace

from tests.builders import VENDORS, card, demand, gpu, inventory
from tests.support.queued_cluster import QueuedCluster
from tonnage.api.accounting import Commit, Earmark, Refused, ReserveGang
from tonnage.ledger.observations import Divide, Seen
from tonnage.model.full_objects import FullNode
from tonnage.model.objects import Node
from tonnage.model.refusal import Refusal
from tonnage.model.steps import complete
from tonnage.placement.fit import fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling.gates import waiting_for_queues

PINNED = {"tonnage.io/preemptible": "false"}


@pytest.mark.parametrize("size", [1, 0.5])
@pytest.mark.parametrize(
    ("a", "b", "reaches"), [({}, {}, 21), ({"limit": 10}, {}, 10), ({}, {"reserved": 11}, 10)]
)
def test_how_far_a_queue_may_borrow(a, b, reaches, size):
    cluster = QueuedCluster(8, 8, 5)
    cluster.queue("a", guarantee=9, **a)
    cluster.queue("b", guarantee=12, **b)
    cluster.submit("a", 50, size)

    cluster.settle()

    assert cluster.column("use") == {"a": reaches, "b": 0}


@pytest.mark.parametrize(
    ("spec", "pod", "message"),
    [
        ({"limit": 2}, {}, "queue a has none of its limit of 2 left"),
        (
            {"guarantee": 2},
            {"annotations": PINNED},
            "may not be evicted, and queue a has none of its guarantee",
        ),
        ({"maxCardsPerPod": 1}, {"cards": 2}, "needs 2 cards, but queue a allows a pod only 1"),
        ({}, {"label": "b"}, "its label names queue b, which is no leaf that lists its namespace"),
        ({}, {"cards": 3}, "only 2 can be had, since other queues have reserved the rest"),
    ],
)
def test_the_writer_refuses_a_pod_past_each_kind_of_limit(spec, pod, message):
    cluster = QueuedCluster(8)
    cluster.queue("a", **spec)
    cluster.queue("b", guarantee=4, reserved=4)
    cluster.run("a", 2, annotations=pod.get("annotations", {}))
    [uid] = cluster.submit("a", **pod)
    before = dict(cluster.accounts.claims), dict(cluster.accounts.queues.totals)

    reply = cluster.apply(cluster.request(uid, "n0"))

    assert reply.refused is Refused.NO_FIT
    assert message in reply.message
    assert "QueueLimitReached" in reply.message
    assert (cluster.accounts.claims, cluster.accounts.queues.totals) == before
    assert cluster.settle() == []


def test_a_parents_limit_counts_all_of_its_children():
    cluster = QueuedCluster(8)
    cluster.queue("parent", namespaces=[], limit=3)
    for name in "ab":
        cluster.queue(name, parent="parent")
    cluster.run("a", 2)
    first, second = cluster.submit("b", 2)

    assert cluster.apply(cluster.request(first, "n0")).refused is None
    assert "queue parent has none" in cluster.apply(cluster.request(second, "n0")).message


def test_a_limit_on_one_model_sends_pods_to_the_others():
    cluster = QueuedCluster(["H100", "H100", "A100", "A100"])
    cluster.queue("a", {"model": "H100", "limit": 1})
    cluster.submit("a", 4)

    cluster.settle()

    assert {each.model: each.use for each in cluster.reports["a"].models} == {"H100": 1, "other": 2}


def test_three_thirds_fit_a_limit_of_one_card():
    cluster = QueuedCluster()
    cluster.add_node("n0", 2, devmem=24000)
    cluster.queue("a", limit=1)
    cluster.submit("a", 4, 0.5)

    assert len(cluster.settle()) == 3


def test_a_gang_is_reserved_within_the_limit_or_not_at_all():
    cluster = QueuedCluster(8)
    cluster.queue("a", limit=3)
    members = tuple(cluster.request(uid, "n0") for uid in cluster.submit("a", 4, gang=True))

    assert cluster.apply(ReserveGang(members)).refused is Refused.NO_FIT
    assert not cluster.accounts.claims
    assert cluster.settle() == []
    cluster.queue("a", limit=4)
    assert len(cluster.settle()) == 1


def test_a_hold_is_checked_again_after_its_limit_is_lowered():
    cluster = QueuedCluster(8)
    cluster.queue("a", limit=1)
    [uid] = cluster.submit("a")
    cluster.apply(cluster.request(uid, "n0"))
    cluster.queue("a", limit="0.5")

    assert cluster.apply(Commit(uid, "n0", 10**6)).refused is Refused.NO_FIT


def test_an_earmark_and_its_victims_count_as_the_larger_of_the_two():
    cluster = QueuedCluster(8)
    cluster.queue("a", limit=3)
    victims = cluster.run("a", 2)
    [urgent], [fits, too_many] = cluster.submit("a", 1, 2, priority=9), cluster.submit("a", 2)
    for _ in range(2):
        assert cluster.apply(Earmark(cluster.request(urgent, "n0"), tuple(victims))).refused is None

    assert cluster.apply(cluster.request(fits, "n0")).refused is None
    for victim in victims:
        cluster.end(victim)
        assert cluster.apply(cluster.request(too_many, "n0")).refused is Refused.NO_FIT


def test_a_pod_on_a_card_that_has_vanished_still_counts():
    cluster = QueuedCluster(["H100"])
    cluster.queue("a", {"model": "H100", "limit": 1})
    cluster.run("a")
    cluster.add_node("n1", ["H100"])
    cluster.add_node("n0", [])
    cluster.submit("a")

    assert cluster.settle() == []


def test_the_end_of_a_pod_in_another_namespace_frees_the_limit():
    cluster = QueuedCluster(["A100"], ["T4"])
    cluster.queue("a", namespaces=["x", "y"], limit=1)
    [first], [second] = cluster.run("x", model="A100"), cluster.submit("y", model="T4")
    assert cluster.settle() == []

    cluster.end(first)

    assert cluster.settle() == [second]


def test_a_gang_at_its_limit_is_not_starved_and_keeps_no_cards():
    cluster = QueuedCluster(8)
    cluster.queue("a", limit=4)
    cluster.queue("b")
    running, gang = cluster.run("a", 4), cluster.submit("a", 4, gang=True)
    cluster.settle(after=60)
    cluster.submit("a", 4)
    cluster.run("b", 4)

    started = []
    for uid in running:
        cluster.end(uid)
        started += cluster.settle()

    assert started == gang[:1]


def test_work_that_waits_for_its_limit_costs_no_search():
    cluster = QueuedCluster(8)
    cluster.queue("a", limit=1)
    cluster.queue("b")
    cluster.submit("a", 20)
    cluster.settle(after=60)
    cluster.settle(after=60)
    before = cluster.searches

    cluster.end(*cluster.run("b"))
    cluster.settle(after=1)

    assert cluster.searches == before + 1


def gated_after_review(cluster, gated):
    verdicts = complete(waiting_for_queues(cluster.accounts, VENDORS, cluster.workloads(), set(gated)))
    return [uid for uid in gated if verdicts[uid]]


@pytest.mark.parametrize("nodes", [(1,), ()])
def test_only_as_many_pods_are_let_through_as_their_queue_could_run(nodes):
    cluster = QueuedCluster(*nodes)
    cluster.queue("a", limit=3)
    cluster.queue("b")
    limited, free = cluster.submit("a", 5), cluster.submit("b", 5)

    assert gated_after_review(cluster, limited + free) == limited[3:]
    assert gated_after_review(cluster, limited[:3]) == limited[1:3]


def test_only_the_first_of_a_long_line_are_let_through():
    cluster = QueuedCluster(1)
    cluster.queue("a")
    line, other = cluster.submit("a", 120), cluster.submit("b")

    assert gated_after_review(cluster, line + other) == line[100:]


def test_gates_let_the_fleet_grow_to_a_stated_guarantee():
    cluster = QueuedCluster(2)
    cluster.queue("a", guarantee=4)
    pods = cluster.submit("a", 6, annotations=PINNED)

    assert gated_after_review(cluster, pods) == pods[4:]


def test_a_model_that_has_yet_to_come_is_gated_by_its_own_limit():
    cluster = QueuedCluster(2)
    cluster.queue("a", {"model": "A100", "limit": 2}, {"model": "H100", "limit": 3})
    cluster.run("a", 2)
    pods = cluster.submit("a", 4, model="H100")

    assert gated_after_review(cluster, pods) == pods[3:]


def test_pods_on_a_cordoned_node_take_nothing_from_what_may_be_lent():
    cluster = QueuedCluster(8)
    cluster.queue("a")
    cluster.queue("b", guarantee=1, reserved=1)
    cluster.run("a", 7)
    cluster.add_node("n1", 8)
    cluster.apply(Seen(convert(cluster.nodes["n0"] | {"spec": {"unschedulable": True}}, Node)))
    cluster.kubernetes.put_node(convert(cluster.nodes["n0"] | {"spec": {"unschedulable": True}}, FullNode))
    cluster.submit("a", 8)

    assert len(cluster.settle()) == 7


def test_a_childs_reserved_cards_are_part_of_its_parents_and_are_kept_from_its_siblings():
    cluster = QueuedCluster(8)
    cluster.queue("parent", namespaces=[], guarantee=5, reserved=3, limit=5)
    cluster.queue("a", parent="parent", guarantee=2, reserved=2)
    cluster.queue("b", parent="parent")
    cluster.submit("c", 8)
    assert len(cluster.settle()) == 5

    cluster.submit("b", 8)
    cluster.settle()

    assert cluster.column("use") == {"parent": 3, "a": 0, "b": 3, "(implicit)": 3}


@pytest.mark.parametrize(("limit", "starts"), [("1.5", False), ("2", True)])
@pytest.mark.parametrize("field", ["limit", "maxCardsPerPod"])
def test_the_cards_of_two_vendors_count_together(field, limit, starts):
    cluster = QueuedCluster()
    cluster.queue("a", **{field: limit})
    mlu = {"resources": {"limits": {"cambricon.com/vmlu": "1"}}, "name": "mlu"}
    cards = card("gpu"), card("mlu", type="MLU370")
    both = demand(gpu(16_000), mlu)
    node = inventory(*cards)
    vendors = {"gpu": "NVIDIA", "mlu": both.asks[1].vendor}
    node = replace(node, cards=tuple(replace(each, vendor=vendors[each.id]) for each in node.cards))
    cluster.ledger.queues.tree.cards_changed("n1", node)
    cluster.apply(Divide())

    usage = NodeUsage(node, {}, cluster.accounts.queue_headroom("a", ()))

    assert isinstance(fit(both, usage, VENDORS), Refusal) != starts
