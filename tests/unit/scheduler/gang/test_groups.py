"""How a pod group's members, attempts and backoff change."""

import pytest

from tests.builders import VENDORS
from tests.unit.scheduler.parts import member
from tonnage.model.policy import Policy
from tonnage_scheduler.gang.groups import Attempt, PodGroups
from tonnage_scheduler.gang.wait import GangWait, WaitReason

WAIT = GangWait(WaitReason.TIMED_OUT, "timed out")
NODES = frozenset({"n1", "n2"})


@pytest.fixture
def groups():
    return PodGroups()


def add(groups, pod):
    demand = VENDORS.demand(pod, Policy())
    return groups.add(pod, demand, demand.gang, now=0)


def test_a_group_lasts_as_long_as_it_has_a_member(groups):
    group = add(groups, member("a", 0))
    assert add(groups, member("a", 1)) is group is groups.of("a-0")

    groups.remove("a-0")
    assert groups.named("ml", "a") is group

    groups.remove("a-1")
    assert groups.all() == []


def test_a_group_without_members_lasts_until_its_attempt_has_ended(groups):
    group = add(groups, member("a", 0))
    group.start_attempt("try", [], deadline=10)

    groups.remove("a-0")
    assert groups.all() == [group]

    group.finish_attempt()
    groups.drop_if_empty(group)
    assert groups.all() == []


def test_an_older_version_of_a_member_is_ignored(groups):
    add(groups, member("a", 0, size=3, version=5))

    assert add(groups, member("a", 0, size=2, version=4)).size == 3


@pytest.mark.parametrize(
    ("change", "stands"),
    [
        (lambda groups, group: add(groups, member("a", 2)), False),
        (lambda groups, group: groups.remove("a-1"), False),
        (lambda groups, group: group.record_offer(group.members["a-0"], NODES | {"n3"}), False),
        (lambda groups, group: group.record_offer(group.members["a-0"], NODES), True),
        (lambda groups, group: add(groups, member("a", 0, version=2)), True),
    ],
    ids=["new member", "lost member", "other nodes", "same nodes", "same demand"],
)
def test_a_failed_search_stands_until_the_group_changes(groups, change, stands):
    add(groups, member("a", 1))
    group = add(groups, member("a", 0))
    group.record_offer(group.members["a-0"], NODES)
    group.record_unplaceable(WAIT, "state", search_after=0)

    change(groups, group)

    assert (group.unplaceable_in == "state") is stands


def test_the_backoff_grows_only_with_failures_on_nodes(groups):
    group, delays = add(groups, member("a", 0)), []
    for failed_nodes in [["n1"], [], *[["n2"]] * 9]:
        group.fail_attempt(WAIT, failed_nodes, now=100)
        delays.append(group.backoff_until - 100)

    assert delays == [2, 0.5, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert group.avoided_nodes == NODES


def test_after_a_failed_attempt_each_member_is_activated_for_a_new_offer(groups):
    group = add(groups, member("a", 0))
    only = group.members["a-0"]
    group.record_offer(only, NODES)
    assert not only.needs_activation(100)

    group.fail_attempt(WAIT, ["n1"], now=100)

    assert (only.offered, only.needs_activation(101), only.needs_activation(102)) == (None, False, True)


def test_only_the_first_bind_of_the_last_member_completes_an_attempt():
    attempt = Attempt("try", {"a-0": "n1", "a-1": "n2"}, deadline=10)

    assert [attempt.enter_bind(uid) for uid in ("a-0", "a-0", "a-1", "a-1")] == [False, False, True, False]


def test_a_failed_attempt_cannot_be_permitted():
    attempt = Attempt("try", {}, deadline=10)

    attempt.fail(WAIT)
    attempt.permit()

    assert (attempt.is_open, attempt.failure) == (False, WAIT)
