"""An MPIJob is a gang through the Volcano PodGroup that its operator makes."""

import pytest

from tests.operators import controllers
from tests.operators.scene import example, name_of, uids

EXAMPLE = "mpi.yaml"


@pytest.fixture(scope="module", autouse=True)
def controller(stack):
    with controllers.mpi_operator(stack):
        yield


async def test_it_starts_whole_and_a_lost_worker_is_replaced(scene, world):
    await scene.add_nodes("a")
    await scene.apply(EXAMPLE)
    await scene.until_waiting(4)
    (launcher,) = await scene.until_running(1)
    assert launcher["spec"]["schedulerName"] == "default-scheduler"
    await scene.assert_nothing_was_held()

    await scene.add_nodes("a")
    pods = await scene.until_running(5)
    await scene.record("mpi")

    # The operator makes a worker again only once the failed pod is gone.
    await world.delete(name_of(pods[-1]))
    await scene.until_running(5, without=pods[-1:])


async def test_the_workers_do_not_wait_for_a_launcher_that_waits_for_them(scene, world):
    manifest = example(EXAMPLE)
    manifest["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"
    await scene.add_nodes("a")
    await scene.apply(manifest)
    assert uids(await scene.until_waiting(4)) == uids(await world.pods())
    await scene.assert_nothing_was_held()
    await scene.record("mpi-launcher-last-waiting")

    await scene.add_nodes("a")
    await scene.until_running(5)
