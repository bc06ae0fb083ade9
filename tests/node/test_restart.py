from tests.node.harness.node import reporter
from tests.support.waiting import until


async def test_the_agent_registers_again_when_the_kubelet_restarts(node, world, machine, agent):
    await node.add_pod("before", reporter(mem=1000))
    before = await node.agreed("before")
    registrations = machine.registrations()

    machine.restart_kubelet()
    await until(lambda: machine.registrations() > registrations)
    await until(machine.has_devices)
    await node.until_serving()

    await node.add_pod("after", reporter(mem=2000))
    assert (await node.agreed("after"))["app"][1] == 2000
    assert await node.agreed("before") == before
    assert not agent.child.ended()
