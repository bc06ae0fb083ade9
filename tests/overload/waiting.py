"""How soon a pod that fits is bound, by a real kube-scheduler, while thousands wait that do not."""

import asyncio
import statistics
import time

from tests.support.waiting import until
from tests.support.world import waiting_reason, world_in
from tonnage_cli.stack.control import running_stack

_NODES = 20
_CARD = 16_000
_PROBES = 20
_TARGET_SECONDS = 5


async def _crowd(world, count):
    """No two ask alike, so that no cache of answers helps."""
    numbers = iter(range(count))

    async def create():
        for number in numbers:
            await world.add_pod(f"w{number}", mem=_CARD + 1 + number)

    async def all_refused():
        await asyncio.sleep(5)
        return all(waiting_reason(pod) for pod in await world.pods())

    await asyncio.gather(*(create() for _ in range(8)))
    await until(all_refused, 900)


async def _probe(world, label):
    """Each one comes and goes, which makes kube-scheduler retry the whole crowd before the next."""
    times = []
    for number in range(_PROBES):
        name, began = f"{label}{number}", time.monotonic()
        await world.add_pod(name, mem=1000)

        async def bound(name=name):
            return "nodeName" in (await world.pod(name))["spec"]

        await until(bound, 600)
        times.append(time.monotonic() - began)
        await world.running(name)
        await world.delete(name)
    print(f"{label}: bound in {statistics.median(times):.2f} s, at worst {max(times):.2f} s", flush=True)
    return max(times)


async def measure(folder, count):
    """Returns the misses."""
    with running_stack(folder / "stack", nodes=0) as stack:
        async with world_in(stack) as world:
            await asyncio.gather(*(world.add_node(memory=_CARD) for _ in range(_NODES)))
            await _probe(world, "alone")
            await _crowd(world, count)
            worst = await _probe(world, f"behind-{count}-")
    return [f"a pod that fits took {worst:.1f} s"] if worst > _TARGET_SECONDS else []
