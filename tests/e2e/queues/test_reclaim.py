"""Reclaim by gangs, beside priorities and through a takeover."""

import pytest

from tests.support.gangs import priority
from tests.support.rules import pods_of, until_listed
from tests.support.stacks import QUEUES
from tests.support.waiting import until
from tests.support.world import HOLD

pytestmark = pytest.mark.stack(QUEUES)


@pytest.fixture
async def two_teams(world, teams):
    for _ in range(2):
        await world.add_node(cards=2)
    for name in "ab":
        await teams.add(name, guarantee=2)


@pytest.mark.usefixtures("two_teams")
async def test_a_gang_reclaims_from_a_higher_priority_and_loses_nothing_to_it(world, teams):
    await teams.run("a", 4, spec=await priority(world, 1000))

    await teams.run("b", 2, gang=True)

    await teams.until_status("a", use="2", waiting="2")
    waiting = (await pods_of(world, "a", "Pending"))[0]["metadata"]["name"]
    await until_listed(world, waiting, lambda work: work["state"] == "waiting")
    assert teams.evictions == ["a", "a"]
    events = await until(lambda: world.kubernetes_events("Preempted"))
    assert "of gang b and queue b, since queue a was above its share" in events[0]["message"]


@pytest.mark.usefixtures("two_teams")
async def test_a_gated_pod_preempts_within_its_queues_limit(world, teams):
    await teams.edit("a", cards=[{"limit": 2}])
    await teams.until_status("a", observedGeneration=2)
    await teams.run("a", 2)

    await teams.run("a", 1, app="urgent", spec=await priority(world, 1000))

    await teams.until_gated("a", 1)
    assert teams.evictions == ["a"]


@pytest.mark.usefixtures("two_teams")
async def test_reclaimed_room_is_kept_for_the_claimant_through_a_takeover(world, teams):
    await teams.run("a", 4)
    borrowers = [pod["metadata"]["name"] for pod in await world.pods()]
    for name in borrowers:
        await world.annotate(name, {HOLD: "terminating"})
    await teams.submit("b", 2, gang=True)
    await until(lambda: len(teams.evictions) == 2)

    await world.restart("accounting")
    await until_listed(world, "b", lambda work: work["state"] == "preempting")
    await world.until_ready("accounting")
    for name in borrowers:
        await world.annotate(name, {HOLD: None})

    await teams.until_running(a=2, b=2)
    assert teams.evictions == ["a", "a"]
    await world.until_ledger_equals_recount()


async def test_past_use_outlasts_a_takeover(world, teams):
    await world.add_node(cards=4)
    await teams.add("a")
    with world.paused("accounting"):
        past = {"version": 1, "cards": 4, "at": 2**32}
        await world.kube.patch("/apis/tonnage.io/v1/queues/a/status", {"status": {"pastUse": past}}, dict)
        await world.restart("accounting")
    await teams.add("b")

    await teams.submit("a", 4)
    await teams.submit("b", 4)

    await teams.until_status("a", share="1")
    assert (await teams.status("a"))["pastUse"]["cards"] == pytest.approx(4, abs=0.01)
