"""How soon a pod that fits is bound, by a real kube-scheduler, while thousands wait that do not."""

import asyncio
import time
from statistics import median

from tests.support.waiting import until
from tests.support.world import waiting_reason, world_in
from tonnage_cli.stack.control import running_stack

_NODES = 20
_CARD = 16_000
_PROBES = 10
_TARGET_SECONDS = 1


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


async def _probe(world, label, spec=None):
    """Each one comes and goes, which makes kube-scheduler retry the whole crowd before the next."""
    times = []
    for number in range(_PROBES):
        name, began = f"{label}-{number}", time.monotonic()
        await world.add_pod(name, mem=1000, spec=spec)

        async def bound(name=name):
            return "nodeName" in (await world.pod(name))["spec"]

        await until(bound, 600)
        times.append(time.monotonic() - began)
        await world.running(name)
        await world.delete(name)
    print(f"{label}: bound in", *(f"{it:.2f}" for it in times), "s", flush=True)
    return median(times)


async def measure(folder, count):
    """Returns the misses."""
    with running_stack(folder / "stack", nodes=0) as stack:
        async with world_in(stack) as world:
            await asyncio.gather(*(world.add_node(memory=_CARD) for _ in range(_NODES)))
            urgent = {"metadata": {"name": "urgent"}, "value": 1000}
            await world.kube.post("/apis/scheduling.k8s.io/v1/priorityclasses", urgent, dict)
            await _probe(world, "alone")
            await _crowd(world, count)
            usual = {
                "higher": await _probe(world, "higher-priority", {"priorityClassName": "urgent"}),
                "equal": await _probe(world, "equal-priority"),
            }
            # The stack is thrown away, and deleting the crowd first would take minutes.
            world.pods_path = "/api/v1/namespaces/default/pods"
    return [
        f"the median pod of {kind} priority took {it:.1f} s"
        for kind, it in usual.items()
        if it > _TARGET_SECONDS
    ]
