"""The kubelet calls for one pod while the node's lock names another. The agent is stalled to arrange it."""

from tests.node.harness.machine import NODE
from tests.node.harness.node import reporter
from tests.support.tenant import exempt
from tests.support.world import BY_HAND

LARGE = 15000


async def add_stranger(node):
    """It has no grant, and asks for as many cards. Only an exempt namespace can have such a pod here."""
    return await node.add_pod("stranger", reporter(mem=100), spec={"nodeName": NODE})


async def assert_only_the_rightful_pod_is_served(node, stranger):
    assert "must be placed by the GPU scheduler" in await node.rejected("stranger")
    assert (await node.agreed("rightful"))["app"][1] == LARGE
    assert node.machine.output(stranger, "app") == []


async def test_a_pod_that_is_admitted_first_does_not_get_the_locked_pods_slice(node, world, agent):
    async with exempt(world.kube, world.namespace):
        rightful = await node.add_pod("rightful", reporter(mem=LARGE), spec={"schedulerName": BY_HAND})
        await world.hold(rightful, NODE)
        async with agent.stalled(world):
            stranger = await add_stranger(node)
            assert await world.bind(rightful, NODE) == ""

    await assert_only_the_rightful_pod_is_served(node, stranger)


async def test_a_pod_that_waits_behind_the_locked_one_does_not_cost_it_its_slice(node, world, agent):
    async with agent.stalled(world):
        await node.add_pod("rightful", reporter(mem=LARGE))
        await node.bound("rightful")
        async with exempt(world.kube, world.namespace):
            stranger = await add_stranger(node)

    await assert_only_the_rightful_pod_is_served(node, stranger)


async def test_a_pod_that_is_deleted_during_its_admission_does_not_get_the_next_pods_slice(
    node, world, agent
):
    async with agent.stalled(world):
        deleted = await node.add_pod("deleted", reporter(mem=100))
        await node.bound("deleted")
        await world.delete_by_force("deleted")
        await node.add_pod("rightful", reporter(mem=LARGE))
        await node.bound("rightful")

    assert (await node.agreed("rightful"))["app"][1] == LARGE
    assert node.machine.output(deleted, "app") == []
