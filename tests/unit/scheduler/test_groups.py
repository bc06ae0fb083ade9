"""Pod groups, and their attempts to start."""

import time
from types import SimpleNamespace

import pytest

from tests.unit.scheduler.parts import entry_of, member
from tonnage.model.gang import Gang
from tonnage_scheduler.gang.groups import Attempt, PodGroup, PodGroups, split_into_gangs
from tonnage_scheduler.gang.wait import GangWait, WaitReason

TIMED_OUT = GangWait(WaitReason.TIMED_OUT, "timed out")


def group_of(*sizes):
    group = PodGroup("ml", "g")
    group.set_members([entry_of(member("g", index, size)) for index, size in enumerate(sizes)])
    return group


def attempt(awaited="ab"):
    return Attempt("one", dict.fromkeys("abc"), 30, frozenset(awaited))


def test_a_gang_has_a_turn_once_it_has_enough_members_and_they_agree():
    assert group_of(3, 3).blocker().message == "has 2 of its 3 members"
    assert group_of(2, 3).blocker().reason is WaitReason.MEMBERS_DIFFER
    assert group_of(2, 2).blocker() is group_of(2, 2, 2).blocker() is None


def test_only_the_first_bind_of_the_last_awaited_member_completes_an_attempt():
    own = attempt()

    assert [own.enter_bind(uid) for uid in "aacbb"] == [False, False, False, True, False]


@pytest.mark.parametrize(
    ("arrived", "expected"),
    [(range(64), True), (range(63), False), (range(1, 99), False), (range(100), False)],
)
def test_many_members_stand_for_the_rest_if_each_kind_is_among_them(arrived, expected):
    seats = {str(n): SimpleNamespace(member=SimpleNamespace(kind_in_any_segment=n == 0)) for n in range(100)}
    own = Attempt("one", seats, 30, frozenset(seats))
    for number in arrived:
        own.enter_bind(str(number))

    assert (own.settle_for_sample(), own.settle_for_sample()) == (expected, False)


def test_a_failed_attempt_stays_failed():
    group = group_of(2, 2)
    group.attempt = attempt()
    assert group.open_attempt is group.attempt

    group.attempt.fail(TIMED_OUT)
    group.attempt.permit()

    assert (group.open_attempt, group.attempt.failure) == (None, TIMED_OUT)


def test_a_gang_rests_longer_and_avoids_nodes_only_if_those_were_at_fault():
    blameless, blamed = group_of(2, 2), group_of(2, 2)
    for _ in range(3):
        blameless.fail_attempt(TIMED_OUT, [], 100)
        blamed.fail_attempt(TIMED_OUT, ["n1"], 100)

    assert (blameless.backoff.rests_until, blameless.backoff.avoided) == (0, set())
    assert (blamed.backoff.rests_until, blamed.backoff.avoided) == (108, {"n1"})
    assert blamed.current_wait() is TIMED_OUT


def test_a_gang_whose_attempts_keep_failing_rests_although_no_node_was_at_fault():
    group = group_of(2, 2)
    for _ in range(8):
        group.fail_attempt(TIMED_OUT, [], 100)

    assert group.backoff.rests_until > 100


def test_a_wait_is_news_only_if_its_kind_has_changed():
    group = group_of(3)
    waits = group_of(3).blocker(), group_of(3, 3).blocker(), TIMED_OUT

    assert [group.record_reported(wait) for wait in waits] == [True, False, True]


def test_a_group_is_kept_while_it_has_members_or_an_attempt():
    groups, members = PodGroups(), {("ml", "g"): [entry_of(member("g", 0))]}
    [group] = groups.update(members)
    assert groups.update(members)[0] is group
    assert groups.of("other", Gang("g", 2)) is None

    group.attempt = attempt()
    assert (groups.update({}), groups.of("ml", Gang("g", 2))) == ([], group)

    group.attempt = None
    groups.update({})
    assert groups.by_key == {}


def test_a_member_that_was_refused_too_early_is_brought_back_once_the_reason_is_known():
    groups, members = PodGroups(), [entry_of(member("g", index)) for index in range(2)]
    [group] = groups.update({("ml", "g"): members})
    members[1].awaits_reason = True
    assert list(groups.owed_a_reason()) == []

    group.wait = TIMED_OUT

    assert [list(groups.owed_a_reason()) for _ in range(2)] == [members[1:], []]


@pytest.mark.parametrize(
    ("first_came", "other_came", "sizes"), [(-60, -1, [2, 1]), (-2, -1, [3]), (-60, -10, [3])]
)
def test_a_gang_that_has_been_waiting_stays_apart_while_another_owner_makes_its_pods(
    first_came, other_came, sizes
):
    entries = [entry_of(member("g", index, owner=owner)) for index, owner in enumerate("aab")]
    for entry, came in zip(entries, (first_came, first_came, other_came), strict=True):
        entry.first_seen = time.time() + came

    assert [len(gang) for gang in split_into_gangs(entries).values()] == sizes
