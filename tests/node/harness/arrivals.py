"""Bare pods that keep arriving at the node. Nothing makes one again, so every failure shows."""

import asyncio
from contextlib import asynccontextmanager

from tests.node.harness.node import reporter
from tests.support.waiting import until

# With these in the scheduler's queue, the node's lock is taken again as soon as it is free.
WAITING = 3


class Arrivals:
    def __init__(self, node):
        self._node = node
        self.sizes = {}
        self.stopped = False

    async def run(self):
        while not self.stopped:
            if sum("nodeName" not in pod["spec"] for pod in await self._node.world.pods()) < WAITING:
                name, size = f"pod-{len(self.sizes)}", 100 + len(self.sizes)
                self.sizes[name] = size
                await self._node.add_pod(name, reporter(mem=size, then="true"))
            await asyncio.sleep(0.05)

    async def flowing(self):
        """Returns once the kubelet has dealt with two more."""
        goal = await self._dealt_with() + 2

        async def reached():
            return await self._dealt_with() >= goal

        await until(reached)

    async def _dealt_with(self):
        return sum("startTime" in pod["status"] for pod in await self._node.world.pods())


@asynccontextmanager
async def pods_arriving(node):
    """At its end, every pod must have run with its own slice."""
    arrivals = Arrivals(node)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(arrivals.run())
        await arrivals.flowing()
        yield arrivals
        await arrivals.flowing()
        arrivals.stopped = True
    for name, size in arrivals.sizes.items():
        pod = await node.world.until_pod(name, lambda pod: pod["status"]["phase"] in ("Succeeded", "Failed"))
        assert pod["status"]["phase"] == "Succeeded", pod["status"].get("message")
        assert (await node.printed(pod))[1] == size
