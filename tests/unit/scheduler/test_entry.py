"""What is remembered of a waiting pod: its rests, its activations and its newest version."""

from tests.unit.scheduler.parts import entry_of, single
from tonnage_scheduler.queue.entry import Activations, Backoff
from tonnage_scheduler.queue.offers import Offer


def test_a_rest_doubles_up_to_five_minutes():
    backoff, rests = Backoff(), []
    for _ in range(100):
        backoff.fail((), 1000)
        rests.append(backoff.rests_until - 1000)

    assert (rests[:3], rests[-1]) == ([2, 4, 8], 300)


def test_failed_nodes_add_up_but_not_for_ever():
    backoff, sizes = Backoff(), []
    for number in range(200):
        backoff.fail([f"n{number}"], 0)
        assert f"n{number}" in backoff.avoided
        sizes.append(len(backoff.avoided))

    assert max(sizes) == 64


def test_activations_come_ever_more_slowly_up_to_a_limit():
    activations, delays = Activations(), []
    for _ in range(2000):
        activations.record(10)
        delays.append(activations.not_before - 10)

    assert (delays[:3], delays[-1]) == ([1, 2, 4], 64)


def test_a_pod_that_comes_to_filter_ends_its_rest_and_still_avoids_its_failed_nodes():
    entry = entry_of(single("p"))
    entry.backoff.fail(["n1"], 10)
    entry.activations.record(10)

    entry.record_offer(Offer(["n1", "n2"]))

    assert (entry.backoff, entry.activations) == (Backoff(1, 0, frozenset({"n1"})), Activations())


def test_only_a_newer_version_replaces_the_pod_and_none_costs_it_its_turn():
    entry = entry_of(single("p", version=5))
    turn = entry.turn

    entry.update(single("p", version=4))
    assert (entry.pod.metadata.version, entry.demand is None) == (5, False)

    entry.update(single("p", version=6))
    assert (entry.pod.metadata.version, entry.demand, entry.turn) == (6, None, turn)


def test_an_offer_that_was_put_away_is_shared_at_once_only_if_very_many_pods_have_one():
    names = [f"node-{number}" for number in range(1000)]
    few, many = Offer(list(names)), Offer(list(names))

    few.put_away(pods=10)
    many.put_away(pods=100_000)

    assert (type(few._names), type(many._names)) == (bytes, frozenset)
    assert few.intern() is many.intern() == set(names)
