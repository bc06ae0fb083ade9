"""Kueue decides when work may start, and Tonnage then starts all of it or none."""

import json

import pytest

from tests.operators import controllers
from tests.operators.scene import name_of
from tests.support.waiting import until


@pytest.fixture(scope="module", autouse=True)
def controller(stack):
    with controllers.kueue(stack):
        yield


@pytest.fixture(autouse=True)
async def queues(scene):
    await scene.apply("kueue-queues.yaml")
    yield
    await scene.kubectl("delete", "jobs,workloads", "--all", "--wait=false")


async def reserved(scene):
    """What the ClusterQueue counts as used."""
    queue = json.loads(await scene.kubectl("get", "clusterqueue", "research", "-o=json"))
    flavors = queue["status"].get("flavorsUsage", ())
    return {each["name"]: each["total"] for flavor in flavors for each in flavor["resources"]}


async def test_an_admitted_job_starts_whole_and_a_failed_pod_is_replaced(scene):
    await scene.add_nodes("a", cards=2)
    await scene.apply("kueue-job.yaml")
    await scene.until_waiting(4)
    await scene.assert_nothing_was_held()

    await scene.add_nodes("a", cards=2)
    pods = await scene.until_running(4)
    await scene.record("kueue-job")

    await scene.fail(pods[0])
    await scene.until_running(4, without=pods[:1])


async def test_an_admitted_pod_group_starts_whole_and_kueue_counts_what_tonnage_charges(scene, world):
    await scene.add_nodes("a", cards=2)
    await scene.apply("kueue-pod-group.yaml")
    await scene.until_waiting(2)
    await scene.assert_nothing_was_held()

    await scene.add_nodes("a", cards=2)
    await scene.until_running(2)
    await scene.record("kueue-pod-group")

    async def counted():
        used = await reserved(scene)
        return (used.get("nvidia.com/total-gpumem"), used.get("nvidia.com/total-gpucores")) == ("64k", "200")

    await until(counted)
    assert (await world.accounts())[1] == (64_000, 200)


async def test_gated_pods_hold_nothing_until_kueue_admits_them(scene, world):
    async def refused_by_kueue():
        return "insufficient unused quota" in await scene.kubectl(
            "get", "workload", "evaluate", "--ignore-not-found", "-o=json"
        )

    await scene.add_nodes("aa")
    await scene.apply("kueue-job.yaml")
    job = await scene.until_running(4)
    await scene.apply("kueue-pod-group.yaml")
    await until(refused_by_kueue)
    assert (await world.pod("evaluate-0"))["spec"]["schedulingGates"]
    assert set(await world.claims()) == set(map(name_of, job))
    await scene.record("kueue-gated")

    # Nor is room kept for them: a later pod gets all the cards that they would fit on.
    await world.add_pod("later", gpu=4, mem=24576)
    await scene.until_running(5)

    await scene.kubectl("delete", "job", "finetune")
    assert [name_of(pod) for pod in await scene.until_running(3)] == ["evaluate-0", "evaluate-1", "later"]
