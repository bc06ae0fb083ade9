"""`tonnage defrag`, through the real kube-scheduler and the real controllers."""

import pytest

from tests.e2e.operate.cli import data, text
from tests.e2e.queues.scatter import kept_places, scatter, until_no_place_is_kept, until_packed
from tests.support.recount import recount
from tests.support.rules import CARD, run, until_count, until_listed, worker
from tests.support.stacks import QUEUES
from tests.support.waiting import until
from tests.support.world import HOLD

pytestmark = pytest.mark.stack(QUEUES)
HALF = worker(mem=CARD // 2)


async def add_whole(world):
    await world.add_pod("whole", worker())
    await world.waiting("whole", "CardInsufficientMemory")


async def until_planned(world, count):
    async def planned():
        plan = await data("defrag", "--dir", world.stack.root)
        assert (plan["waiting"], len(plan["work"])) == (1, count)
        return plan

    return await until(planned)


@pytest.mark.parametrize(("nodes", "queue"), [(1, False), (2, True)])
async def test_the_plan_is_shown_and_then_carried_out(world, teams, nodes, queue):
    if queue:
        await teams.add("a", guarantee=1)
    await scatter(world, nodes)
    await add_whole(world)
    there = "--dir", world.stack.root

    [work] = (await until_planned(world, 1))["work"]
    [move] = work["moves"]
    assert (work["name"], work["state"], move["cards"]) == ("whole", "planned", 0.5)
    assert (move["fromNode"] == move["toNode"], move["fromCards"] == move["toCards"]) == (nodes == 1, False)
    assert f"{world.namespace}/{move['name']}" in await text("defrag", *there)
    explained = await data("explain", "whole", "-n", world.namespace, *there)
    assert "Moving 1 pod would make room for it" in explained["message"]
    assert not world.heard("pod.preempted")

    assert "Moving 1 pod." in await text("defrag", "--apply", *there)

    await until_packed(world)
    assert list(recount(await until_count(world, "halves", 2))) == move["toCards"]
    [moved], [mover] = [await until(lambda r=r: world.kubernetes_events(r)) for r in ("Moved", "Moving")]
    assert (moved["involvedObject"]["name"], mover["involvedObject"]["name"]) == (move["name"], "whole")
    assert moved["message"].startswith(f"Moved to make room for {world.namespace}/whole")
    assert await text("defrag", *there) == "Nothing is waiting for room.\n"


async def test_a_disruption_budget_keeps_pods_out_of_the_plan(world):
    await scatter(world, 1)
    await add_whole(world)
    path = f"/apis/policy/v1/namespaces/{world.namespace}/poddisruptionbudgets"
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"app": "halves"}}}
    await until_planned(world, 1)

    await world.kube.post(path, {"metadata": {"name": "b"}, "spec": spec}, dict)
    await until_planned(world, 0)

    await world.kube.patch(f"{path}/b", {"spec": {"minAvailable": 1}}, dict)
    await until_planned(world, 1)


async def test_a_job_that_an_eviction_would_fail_is_not_in_the_plan(world):
    await world.add_node(cards=2)
    path = f"/apis/batch/v1/namespaces/{world.namespace}/jobs"
    template = world.manifest("", HALF, labels={"app": "job"}, spec={"restartPolicy": "Never"})
    spec = {"parallelism": 2, "completions": 2, "backoffLimit": 1, "template": template}
    await world.kube.post(path, {"metadata": {"name": "job"}, "spec": spec}, dict)
    world.controllers.append(f"{path}/job?propagationPolicy=Orphan")
    await until_count(world, "job", 2)
    await add_whole(world)
    await until_planned(world, 1)

    await world.kube.patch(f"{path}/job", {"spec": {"backoffLimit": 0}}, dict)

    await until_planned(world, 0)


async def test_a_place_is_kept_through_a_crash_of_the_scheduler(world):
    await world.add_node(cards=2)
    await run(world, "fixed", HALF)
    path = f"/apis/apps/v1/namespaces/{world.namespace}/statefulsets"
    template = world.manifest("", HALF, labels={"app": "db"})
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    await world.kube.post(path, {"metadata": {"name": "db"}, "spec": spec}, dict)
    world.controllers.append(f"{path}/db")
    await until_count(world, "db", 1)
    await world.annotate("db-0", {HOLD: "terminating"})
    await add_whole(world)
    await until_planned(world, 1)
    await text("defrag", "--apply", "--dir", world.stack.root)
    await until(lambda: world.heard("pod.preempted"))
    assert len(await kept_places(world)) == 1

    await world.restart("scheduler")
    await world.until_ready("scheduler")
    await world.add_pod("rival", HALF)
    kept = f"the free room is kept for the replacement of {world.namespace}/db-0"
    await until_listed(world, "rival", lambda work: work["obstacle"] == kept)
    await world.annotate("db-0", {HOLD: None})

    await world.running("whole")
    [again] = await until_count(world, "db", 1)
    assert len(recount([again, await world.pod("fixed")])) == 1
    await until_no_place_is_kept(world)
    assert "nodeName" not in (await world.pod("rival"))["spec"]
    assert len(world.heard("pod.preempted")) == 1
