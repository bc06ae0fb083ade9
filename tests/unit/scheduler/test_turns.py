"""Which room filter must leave to the cycle."""

from types import SimpleNamespace

import pytest

from tonnage_scheduler.cycle.runner import put_off_overtakers
from tonnage_scheduler.cycle.turns import Turns

EARLIER, WAITING, LATER = (0, "", 1), (0, "", 2), (0, "", 3)
QUEUE = [SimpleNamespace(namespace="ml", turn=WAITING)]


@pytest.fixture
def turns():
    made = Turns()
    made.record_waiting("ml", WAITING)
    return made


def test_freed_room_is_kept_only_from_pods_behind_one_that_waits(turns):
    turns.record_freed("n1", "")

    assert [turns.off_limits("other", turn, []) for turn in (EARLIER, WAITING, LATER)] == [
        set(),
        set(),
        {"n1"},
    ]


@pytest.mark.parametrize(
    ("turn", "node", "gang", "waits"),
    [
        (LATER, "n1", None, True),
        (WAITING, "n1", None, False),
        (LATER, "n2", None, False),
        (LATER, "n1", "g", False),
    ],
)
def test_a_later_pod_waits_for_the_ledger_to_free_an_ended_pods_cards(turns, turn, node, gang, waits):
    seat = SimpleNamespace(claim=SimpleNamespace(node=node))
    proposal = SimpleNamespace(workload=SimpleNamespace(turn=turn, gang=gang), placements=[seat])

    assert put_off_overtakers([proposal], turns, {"n1"}) == (([], {node}) if waits else ([proposal], set()))


def test_freed_quota_is_kept_only_in_a_namespace_where_a_pod_waits(turns):
    turns.record_freed("", "ml")
    turns.record_freed("", "other")

    assert [turns.off_limits(namespace, LATER, []) for namespace in ("ml", "other")] == [None, set()]


def test_after_a_reload_all_room_is_kept_until_a_cycle_shows_that_nobody_waits(turns):
    turns.record_freed("", "")
    assert turns.off_limits("other", LATER, []) is None

    turns.begin_cycle()
    turns.record_listed([])
    assert turns.off_limits("other", LATER, []) == set()


def test_room_is_kept_until_a_whole_cycle_has_seen_it(turns):
    turns.record_freed("before", "")
    turns.begin_cycle()
    turns.record_listed(QUEUE)
    turns.end_cycle([], [], complete=False)
    turns.begin_cycle()
    turns.record_listed(QUEUE)
    turns.record_freed("during", "")
    assert turns.off_limits("ml", LATER, []) == {"before", "during"}

    turns.end_cycle([], ["unclaimed"], complete=True)
    assert turns.off_limits("ml", LATER, []) == {"during", "unclaimed"}


def test_a_pod_that_is_refused_while_the_queue_is_listed_keeps_its_turn():
    turns = Turns()
    turns.begin_cycle()
    turns.record_waiting("ml", WAITING)
    turns.record_listed([])
    turns.record_freed("n1", "")

    assert turns.off_limits("ml", LATER, []) == {"n1"}


def test_a_reservation_keeps_its_nodes_from_all_and_its_quota_from_its_namespace():
    kept = SimpleNamespace(workload=QUEUE[0], nodes={"n1"}, keeps_quota=True)

    assert [Turns().off_limits(namespace, LATER, [kept]) for namespace in ("ml", "other")] == [None, {"n1"}]


def test_a_pod_of_a_new_lowest_priority_takes_no_room_until_a_cycle_has_kept_it(turns):
    assert [turns.record_priority(priority) for priority in (0, -1, -1, 5)] == [False, True, False, False]
    assert turns.lowest_priority == -1
    assert turns.off_limits("other", LATER, []) is None
