"""The agent's side of the node's lock when it stops, and beside another agent."""

import asyncio
import fcntl
import os
import socket
from contextlib import closing

from tests.e2e.agent.rig import REGISTER, slice_of
from tests.support.waiting import until
from tests.support.world import BY_HAND
from tonnage.deviceplugin.node_lock import read_lock


async def paused(rig):
    lock = read_lock(await rig.node_annotations())
    return lock is not None and lock.is_pause


async def test_it_stops_only_after_the_bound_pod_is_served_and_leaves_the_node_paused(rig):
    await rig.start()
    await rig.bound("a", on=[1], mem=1000)

    rig.task.cancel()

    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[1], "1000m")
    await asyncio.wait([rig.task])
    assert await paused(rig)


async def test_it_stands_by_and_touches_nothing_while_another_agent_has_the_folder(rig):
    folder = os.open(rig.kubelet.folder, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)

    async def settled():
        """Kubernetes annotates a new node itself."""
        annotations = await rig.node_annotations()
        return "node.alpha.kubernetes.io/ttl" in annotations and annotations

    before = await until(settled)

    await rig.start(ready=False)
    await rig.until_readyz("OK")

    assert not rig.kubelet.registrations
    assert await rig.node_annotations() == before
    os.close(folder)
    await until(lambda: rig.kubelet.devices)


async def test_beside_an_agent_that_will_not_pause_it_is_ready_only_once_it_has_paused_the_node(rig):
    pod = await rig.bound("a", mem=1000)
    with closing(socket.socket(socket.AF_UNIX)) as old:
        old.bind(str(rig.kubelet.folder / "tonnage-nvidia.sock"))
        old.listen()
        await rig.start(ready=False)
        await rig.until_readyz("waiting for the node's lock")

        await rig.set_status(pod["metadata"]["name"], phase="Succeeded")
        await rig.until_readyz("OK")
        assert await paused(rig)
        assert not rig.kubelet.registrations

    await rig.world.until_unlocked(rig.node)
    assert rig.kubelet.devices


async def test_it_confirms_no_lock_while_no_kubelet_watches(rig):
    await rig.start()
    await rig.kubelet.stop()
    await rig.until_readyz("waiting for the kubelet")
    assert "confirmsLocks" in (await rig.node_annotations())[REGISTER]
    pod = await rig.world.add_pod("a", mem=1000, scheduler=BY_HAND)
    await rig.world.hold(pod, rig.node)

    binding = asyncio.create_task(rig.world.bind(pod, rig.node))
    await until(lambda: binding.done() or paused(rig))
    assert not binding.done()

    await rig.kubelet.start()
    assert await binding == ""
