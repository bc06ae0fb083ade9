"""A JobSet is a gang if its annotation says so."""

import copy

import pytest

from tests.operators import controllers
from tests.operators.scene import example
from tests.support.gangs import LEAF
from tests.support.waiting import until

EXAMPLE = "pytorch.yaml"
KEY = "jobset.sigs.k8s.io/"


@pytest.fixture(scope="module", autouse=True)
def controller(stack):
    with controllers.jobset(stack):
        yield


async def test_it_starts_whole_and_starts_again_after_a_failure(scene):
    await scene.add_nodes("a")
    await scene.apply(EXAMPLE)
    await scene.until_waiting(4)
    await scene.assert_nothing_was_held()

    await scene.add_nodes("a")
    pods = await scene.until_running(4)
    await scene.record("jobset")

    await scene.fail(pods[2])
    await scene.until_running(4, without=pods)


async def test_exclusive_topology_gives_each_job_a_domain_with_room_for_all_its_pods(scene):
    manifest = example(EXAMPLE)
    manifest["metadata"]["annotations"]["alpha.jobset.sigs.k8s.io/exclusive-topology"] = LEAF
    manifest["spec"]["replicatedJobs"][0]["replicas"] = 2
    await scene.add_nodes("aabc")
    await scene.apply(manifest)
    await scene.until_waiting(2)
    await scene.assert_nothing_was_held()
    await scene.record("jobset-exclusive-waiting")

    await scene.add_nodes("c")
    assert scene.leaves_by(KEY + "job-index", await scene.until_running(8)) == ["aaaa", "cccc"]
    await scene.record("jobset-exclusive")


async def test_in_order_startup_begins_only_with_room_for_the_later_jobs(scene):
    manifest = example(EXAMPLE)
    manifest["spec"]["startupPolicy"] = {"startupPolicyOrder": "InOrder"}
    jobs = manifest["spec"]["replicatedJobs"]
    jobs.insert(0, copy.deepcopy(jobs[0]) | {"name": "server"})
    jobs[0]["template"]["spec"] |= {"parallelism": 1, "completions": 1}
    await scene.add_nodes("aa")
    await scene.apply(manifest)
    await scene.until_waiting(1)
    await scene.assert_nothing_was_held()
    await scene.record("jobset-in-order-waiting")

    await scene.add_nodes("a")
    assert scene.leaves_by(KEY + "replicatedjob-name", await scene.until_running(5)) == ["a", "aaaa"]


async def test_a_faulty_declaration_is_reported_and_starts_nothing(scene, world):
    manifest = example(EXAMPLE)
    manifest["metadata"]["annotations"]["tonnage.io/gang"] = "ture"
    await scene.add_nodes("a")
    await scene.apply(manifest)

    event = (await until(lambda: world.kubernetes_events("GangInvalid")))[0]
    assert event["type"] == "Warning"
    assert "tonnage.io/gang" in event["message"]
    await scene.until_waiting(4, states=["invalid"], reason="tonnage.io/gang must be true or false")
    await scene.assert_nothing_was_held()
