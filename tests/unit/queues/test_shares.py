"""The fleet is divided by guarantee, then by weight, and past use lowers a weight."""

import pytest
from msgspec import convert, to_builtins

from tests.support.queued_cluster import QueuedCluster
from tonnage.ledger.observations import Divide, Gone, RestoreHolds, TakeoverPage
from tonnage.model.queue import Queue


@pytest.mark.parametrize(
    ("cards", "wanted", "a", "b", "shares"),
    [
        (8, 6, {"weight": 1}, {"weight": 3}, {"a": 3, "b": 5}),
        (12, 6, {"limit": 5}, {}, {"a": 5, "b": 6}),
        (6, 6, {"weight": 0}, {"weight": 1}, {"a": 2, "b": 4}),
        (11, 10, {"weight": 1}, {"weight": 4}, {"a": 3.4, "b": 7.6}),
        (11, 6, {"weight": 0}, {"weight": 1}, {"a": 5, "b": 6}),
    ],
)
def test_two_queues_divide_the_surplus(cards, wanted, a, b, shares):
    cluster = QueuedCluster(cards)
    cluster.queue("a", guarantee=2, **a)
    cluster.queue("b", guarantee=2, **b)
    cluster.submit("a", wanted)
    cluster.submit("b", wanted)

    assert cluster.column("share") == shares
    cluster.settle()
    assert all(int(shares[name]) <= use <= shares[name] + 1 for name, use in cluster.column("use").items())
    assert not cluster.evicted


def test_the_surplus_is_divided_down_the_tree():
    cluster = QueuedCluster(8, 8)
    cluster.queue("research", namespaces=[])
    for name in "vision", "speech":
        cluster.queue(name, parent="research")
    cluster.queue("ads")
    for name in "vision", "speech", "ads":
        cluster.submit(name, 16)

    cluster.settle()

    assert cluster.column("use") == {"ads": 8, "research": 8, "speech": 4, "vision": 4}


def test_a_queue_uses_the_larger_of_its_memory_and_its_cores():
    cluster = QueuedCluster(4)
    cluster.queue("a")
    cluster.run("a", 2, 0.25, gpucores=75)
    assert cluster.column("use") == {"a": 1.5}

    cluster.run("a", 2, 1, gpucores=10)
    assert cluster.column("use") == {"a": 2.5}


def test_a_pod_that_can_never_start_lowers_no_other_share():
    cluster = QueuedCluster(8)
    cluster.queue("a", maxCardsPerPod="0.25")
    cluster.queue("b")
    cluster.submit("a", 4)
    cluster.submit("a", 4, 0.25, label="b")
    cluster.submit("c", 1, 16)
    cluster.submit("c", 4, annotations={"tonnage.io/preemptible": "false"})
    cluster.submit("b", 8)

    assert cluster.column("share") == {"a": 0, "b": 8, "(implicit)": 0}


def after_a_has_borrowed_for_hours():
    cluster = QueuedCluster(8, 4)
    cluster.queue("a")
    cluster.queue("b")
    uids = cluster.run("a", 12)
    cluster.settle(after=10 * 3600)
    cluster.end(*uids)
    cluster.apply(Divide())
    return cluster


def test_past_use_lowers_a_share_until_it_has_decayed():
    cluster = after_a_has_borrowed_for_hours()
    cluster.submit("a", 12)
    cluster.submit("b", 12)
    assert cluster.column("share") == pytest.approx({"a": 3, "b": 9}, abs=0.05)

    cluster.now += 20 * 3600
    assert cluster.column("share") == {"a": 6, "b": 6}


def test_steady_past_use_is_stored_again_before_the_record_has_decayed():
    cluster = QueuedCluster(8)
    cluster.queue("a")
    cluster.run("a", 8)
    cluster.settle(after=30 * 3600)
    past = cluster.ledger.queues.shares.past
    stored = past.record("a")

    cluster.settle(after=3600)

    assert past.drift("a", stored) == pytest.approx(4)


def test_a_new_queue_of_an_old_name_has_no_past_use():
    cluster = after_a_has_borrowed_for_hours()
    cluster.apply(Gone(convert(cluster.queues["a"], Queue)))
    cluster.queue("a")

    assert cluster.column("effective_weight")["a"] == 1


def test_use_within_the_guarantee_does_not_count_as_past_use():
    cluster = QueuedCluster(8)
    cluster.queue("a", guarantee=4)
    cluster.run("a", 4)
    cluster.settle(after=10 * 3600)

    assert cluster.column("effective_weight") == {"a": 1}


@pytest.mark.parametrize(("version", "share"), [(1, 3), (2, 6)])
def test_a_new_writer_goes_on_from_the_past_use_in_the_status(version, share):
    old, new = after_a_has_borrowed_for_hours(), QueuedCluster(8, 4)
    record, new.now = to_builtins(old.ledger.queues.shares.past.record("a")) | {"version": version}, old.now
    stored = [old.queues["a"] | {"status": {"pastUse": record}}, old.queues["b"]]
    new.apply(TakeoverPage([convert(each, Queue) for each in stored]))
    new.apply(RestoreHolds(60, 30))
    new.submit("a", 12)
    new.submit("b", 12)

    assert new.column("share")["a"] == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("cards", [3, 4, 7, 21])
def test_with_steady_demand_past_use_causes_no_further_evictions(cards):
    cluster = QueuedCluster(cards)
    for name, weight in ("a", 1), ("b", 2), ("c", 4):
        cluster.queue(name, weight=weight)
        cluster.submit(name, cards)
        cluster.settle(after=3600)
    for _ in range(30):
        cluster.settle(after=1800)
    settled = len(cluster.evicted)

    for _ in range(30):
        cluster.settle(after=1800)

    assert len(cluster.evicted) == settled > 0
