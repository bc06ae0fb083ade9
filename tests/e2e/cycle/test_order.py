"""Work that fits starts in its turn, and room is kept for work that has waited."""

import pytest

from tests.support.gangs import add_gang, member_of, nodes_of, priority
from tests.support.rules import (
    CARD,
    HOST,
    add_job,
    nodes_running,
    pods_of,
    run,
    until_all_refused,
    until_count,
    until_kept,
    until_listed,
    worker,
)
from tests.support.stacks import GANGS_AND_PREEMPTION
from tests.support.waiting import until

pytestmark = pytest.mark.stack(GANGS_AND_PREEMPTION)


async def test_equal_pods_start_oldest_first(world):
    await world.add_node()
    await run(world, "first")
    names = ["e", "c", "a", "d", "b"]
    for name in names:
        await world.add_pod(name, worker())
        await world.waiting(name, "CardInsufficientMemory")

    for ending, next_in_turn in zip(["first", *names], names, strict=False):
        await world.delete(ending)
        await world.running(next_in_turn)


async def test_a_gang_of_lower_priority_does_not_take_a_card_from_a_waiting_pod(world):
    await world.add_node(cards=2)
    await run(world, "first", worker(2))
    names = await add_gang(world, "train", 2)
    await world.add_pod("urgent", worker(), spec=await priority(world, 1000, "Never"))
    await world.waiting("urgent", "CardInsufficientMemory")

    await world.delete("first")

    await world.running("urgent")
    await world.waiting(names[0], "GangWaiting")
    assert set(await world.claims()) == {"urgent"}


async def test_room_is_kept_at_once_for_a_higher_priority_and_backfilled_by_work_that_ends_in_time(world):
    for _ in range(2):
        await world.add_node(cards=2)
    await run(world, "long", spec={"activeDeadlineSeconds": 250})
    await add_job(world, "train", 2, worker(2), spec=await priority(world, 1000, "Never"))
    await until_all_refused(world, "train", 2)
    # Only until a cycle has tried it: in time, room would be kept for its age alone.
    await until_listed(world, "train", lambda work: work["state"] == "waiting")

    await world.add_pod("endless", worker())
    await world.waiting("endless", "Queued")
    await run(world, "short", spec={"activeDeadlineSeconds": 60})

    for name in ("long", "short"):
        await world.delete(name)
    await nodes_running(world, "train", 2)
    assert "endless" not in await world.claims()


async def test_a_gang_starts_although_small_pods_of_its_priority_keep_coming(world):
    """Each small pod ends only once the next has started, or has been told that it is not its turn."""
    for _ in range(2):
        await world.add_node(cards=2)
    await run(world, "small-0", worker(mem=1000))
    await add_job(world, "train", 2, worker(2))
    await until_all_refused(world, "train", 2)
    count = 0

    async def is_turned_away():
        nonlocal count
        count += 1
        await world.add_pod(name := f"small-{count}", worker(mem=1000))
        pod = await world.until_pod(
            name, lambda pod: pod["status"]["phase"] == "Running" or "Queued" in str(pod)
        )
        await world.delete(f"small-{count - 1}")
        return pod["status"]["phase"] == "Pending"

    await until(is_turned_away)

    await nodes_running(world, "train", 2)


async def test_work_that_can_never_start_or_lacks_only_quota_keeps_no_cards(world):
    await world.add_node(cards=2)
    urgent = await priority(world, 1000, "Never")
    await add_job(world, "nowhere", 2, worker(), spec=urgent | {"nodeSelector": {HOST: "no-such-node"}})
    await world.add_pod("huge", worker(3), spec=urgent)
    await world.add_pod("hungry", worker(cpu=2000), spec=urgent)
    await until_all_refused(world, "nowhere", 2)
    await world.waiting("hungry", "Insufficient cpu")

    await nodes_of(world, await add_gang(world, "train", 2))


async def test_pods_and_gangs_keep_off_a_node_that_an_autoscaler_wants_to_remove(world):
    doomed, other = await world.add_node(cards=4), await world.add_node(cards=4)
    await run(world, "old", spec={"nodeSelector": {HOST: doomed}})
    taint = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
    await world.kube.patch(f"/api/v1/nodes/{doomed}", {"spec": {"taints": [taint]}}, dict)

    async def placed_elsewhere():
        body = {"pod": world.manifest("probe", worker()), "nodes": world.nodes}
        return (await world.request("tonnage.scheduler.place", body)).get("node") == other

    await until(placed_elsewhere)

    assert await run(world, "new", worker(mem=CARD)) == other
    assert await nodes_of(world, await add_gang(world, "train", 2)) == [other, other]


async def test_a_job_backfills_by_its_own_deadline_and_that_of_the_job_in_the_way(world):
    await world.add_node(cards=3)
    await add_job(world, "long", 1, worker(), deadline=900)
    await until_count(world, "long", 1)
    await world.add_pod("large", worker(3), spec=await priority(world, 1000, "Never"))
    await until_kept(world, "large")
    await add_job(world, "slow", 1, worker(), deadline=1800)
    await until_all_refused(world, "slow", 1)

    await add_job(world, "short", 1, worker(), deadline=300)

    await until_count(world, "short", 1)
    assert await pods_of(world, "slow", "Running") == []


async def test_a_member_that_a_running_gang_lacks_goes_before_older_pods(world):
    await world.add_node(cards=3)
    await run(world, "other")
    names = await add_gang(world, "train", 2)
    await nodes_of(world, names)
    for name in ("takes-its-card", "older"):
        await world.add_pod(name, worker())
        await world.waiting(name, "CardInsufficientMemory")
    await world.delete(names[0])
    await world.running("takes-its-card")
    await world.add_pod("replacement", worker(), **member_of("train", 2))
    await world.waiting("replacement", "Card")

    await world.delete("other")

    await world.running("replacement")
