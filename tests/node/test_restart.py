"""No pod fails because the agent or the kubelet is replaced."""

from tests.e2e.operate.cli import text
from tests.node.harness.agent import released_python_path
from tests.node.harness.arrivals import pods_arriving
from tests.node.harness.machine import NODE
from tests.node.harness.node import reporter
from tests.support.waiting import until
from tonnage.deviceplugin.node_lock import read_lock
from tonnage.model import keys


async def until_paused(world, waiting):
    """Fails at once if the pod is bound instead."""

    async def paused_or_bound():
        lock = read_lock({keys.LOCK: await world.lock(NODE) or ""})
        return lock.is_pause or "nodeName" in (await world.pod(waiting))["spec"]

    await until(paused_or_bound)
    assert "nodeName" not in (await world.pod(waiting))["spec"]


async def test_a_pod_waits_for_an_agent_that_was_killed_and_says_why(node, world, machine, agent):
    async def explained():
        told = await text("explain", f"{world.namespace}/a", "--dir", world.stack.root)
        assert "agent there is restarting or does not answer" in " ".join(told.split())
        return True

    # The kubelet is kept from reporting the loss, which otherwise takes it up to 10 s.
    with machine.kubelet_paused():
        agent.kill()
        try:
            await node.add_pod("a", reporter(mem=1000))
            await until_paused(world, waiting="a")
            await until(explained)
        finally:
            agent.start()

    assert (await node.agreed("a"))["app"][1] == 1000


async def test_an_agent_that_is_stopped_first_serves_the_pod_on_its_way(node, world, machine, agent):
    stops = agent.logged("stopping once")
    try:
        with machine.kubelet_paused():
            await node.add_pod("a", reporter("one", mem=1000), reporter("two", mem=2000))
            await node.bound("a")
            agent.child.process.terminate()
            await until(lambda: agent.logged("stopping once") > stops or agent.child.ended())
            await node.add_pod("b", reporter(mem=3000))
        await until(agent.child.ended)
        await until_paused(world, waiting="b")
        assert [memory for _, memory in (await node.agreed("a")).values()] == [1000, 2000]
    finally:
        await agent.restart()

    assert (await node.agreed("b"))["app"][1] == 3000


async def test_no_pod_fails_from_the_released_agent_through_two_rollouts(node, world, agent):
    await agent.restart(released_python_path())
    await until(agent.child.ready)
    # The released agent does not end the pause that ours has left.
    await world.annotate_node(NODE, {keys.LOCK: None})
    await node.until_serving()

    async with pods_arriving(node) as arrivals:
        await agent.surge()
        await arrivals.flowing()
        await agent.surge()
        await arrivals.flowing()
        await agent.restart()


async def test_no_pod_fails_when_the_kubelet_restarts(node, world, machine, agent):
    await node.add_pod("before", reporter(mem=1000))
    before = await node.agreed("before")
    registrations = machine.registrations()

    machine.restart_kubelet()
    await until(lambda: not agent.child.ready() or machine.registrations() > registrations)
    await node.add_pod("meanwhile", reporter(mem=2000))

    assert (await node.agreed("meanwhile"))["app"][1] == 2000
    assert machine.registrations() > registrations
    assert await node.agreed("before") == before
    assert not agent.child.ended()
