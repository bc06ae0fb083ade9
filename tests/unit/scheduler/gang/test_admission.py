"""When a gang may start, and how gangs take turns."""

import pytest

from tests.unit.scheduler.parts import Scheduler, member
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.gang.wait import GangWait, WaitReason

TIMED_OUT = GangWait(WaitReason.TIMED_OUT, "timed out")


def pair(gang, **fields):
    return member(gang, 0, **fields), member(gang, 1, **fields)


def nodes_of(seats):
    return sorted(claim.node for claim in seats)


async def test_a_whole_gang_gets_a_seat_for_each_member_and_nothing_is_held():
    scheduler = Scheduler(nodes=2)

    seats = scheduler.admission.find_seats(scheduler.offer(*pair("a")))

    assert (sorted(claim.uid for claim in seats), nodes_of(seats)) == (["a-0", "a-1"], ["n1", "n2"])
    assert not scheduler.replica.accounts.claims


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([member("a", 0)], WaitReason.TOO_FEW_MEMBERS),
        ([member("a", 0), member("a", 1, size=3)], WaitReason.MEMBERS_DIFFER),
        ([member("a", index, size=3) for index in range(3)], WaitReason.NO_PLACEMENT),
    ],
)
async def test_a_gang_that_cannot_start_gets_no_seats_and_has_a_reason(members, reason):
    scheduler = Scheduler(nodes=2)
    group = scheduler.offer(*members)

    assert scheduler.admission.find_seats(group) is None
    assert scheduler.admission.current_wait(group).reason is reason


async def test_a_gang_waits_until_kube_scheduler_has_offered_nodes_to_every_member():
    scheduler = Scheduler(nodes=2)
    group = scheduler.offer(*pair("a"))
    group.members["a-1"].require_new_offer()

    assert scheduler.admission.find_seats(group) is None
    assert scheduler.admission.current_wait(group).message.endswith("offer nodes to member a-1")


@pytest.mark.parametrize(("first", "second"), [({}, {"version": 2}), ({"version": 2, "priority": 10}, {})])
async def test_cards_for_one_gang_go_to_the_higher_priority_and_then_to_the_older(first, second):
    scheduler = Scheduler(nodes=2)
    behind, ahead = scheduler.offer(*pair("a", **second)), scheduler.offer(*pair("b", **first))

    assert scheduler.admission.find_seats(behind) is None
    assert behind.wait.message.endswith("behind gang ml/b")
    assert scheduler.admission.find_seats(ahead)


@pytest.mark.parametrize("count", [1, 3])
async def test_an_older_gang_that_is_incomplete_or_too_large_holds_up_nobody(count):
    scheduler = Scheduler(nodes=2)
    scheduler.offer(*(member("older", index, size=3) for index in range(count)))

    assert scheduler.admission.find_seats(scheduler.offer(*pair("newer", version=2)))


async def test_a_gang_backs_off_after_a_failed_attempt():
    scheduler = Scheduler(nodes=2)
    scheduler.offer(*pair("a")).fail_attempt(TIMED_OUT, ["n1"], loop_time())
    group = scheduler.offer(*pair("a"))

    assert scheduler.admission.find_seats(group) is None
    assert scheduler.admission.current_wait(group) is TIMED_OUT


@pytest.mark.parametrize(("nodes", "chosen"), [(3, ["n2", "n3"]), (2, ["n1", "n2"])])
async def test_a_gang_avoids_the_node_on_which_it_failed_if_it_can(nodes, chosen):
    scheduler = Scheduler(nodes)
    scheduler.offer(*pair("a")).fail_attempt(TIMED_OUT, ["n1"], loop_time() - 100)

    assert nodes_of(scheduler.admission.find_seats(scheduler.offer(*pair("a")))) == chosen


async def test_only_a_new_kind_of_wait_gets_an_event():
    scheduler = Scheduler(nodes=2)

    for index in range(3):
        assert not (await scheduler.filter(member("a", index, size=3))).nodes

    assert scheduler.events == ["gang a has 1 of its 3 members", "gang a has room for 2 of 3 members"]
