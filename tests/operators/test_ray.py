"""A RayCluster is a gang through the scheduler-plugins PodGroup that KubeRay makes."""

import pytest

from tests.operators import controllers
from tests.operators.scene import example, has_cards

EXAMPLE = "ray.yaml"


@pytest.fixture(scope="module", autouse=True)
def controller(stack):
    with controllers.kuberay(stack):
        yield


async def test_it_starts_whole_and_a_failed_worker_is_replaced(scene):
    await scene.add_nodes("a")
    await scene.apply(EXAMPLE)
    await scene.until_waiting(4)
    (head,) = await scene.until_running(1)
    assert head["spec"]["schedulerName"] == "default-scheduler"
    await scene.assert_nothing_was_held()

    await scene.add_nodes("a")
    worker = next(filter(has_cards, await scene.until_running(5)))
    await scene.record("ray")

    await scene.fail(worker)
    await scene.until_running(5, without=[worker])


async def test_the_workers_hold_nothing_while_the_head_has_no_node(scene, world):
    manifest = example(EXAMPLE)
    manifest["spec"]["headGroupSpec"]["template"]["spec"]["nodeSelector"] = {"pool": "heads"}
    await scene.add_nodes("aa")
    await scene.apply(manifest)
    await scene.until_waiting(4, states=["incomplete"])
    await scene.assert_nothing_was_held()
    await scene.record("ray-head-waiting")

    await world.add_node(labels={"pool": "heads"})
    await scene.until_running(5)
