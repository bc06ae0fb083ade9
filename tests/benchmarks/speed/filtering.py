"""How long filter takes, with whatever the extender does to reserve."""

import math
import statistics
import time
from dataclasses import dataclass

import msgspec

from tests.benchmarks.speed import workload
from tests.benchmarks.speed.cluster import PODS
from tests.benchmarks.speed.contenders import Caller

_WARM_UP = 5


@dataclass(frozen=True)
class Latency:
    median: float
    p99: float
    calls: int
    cpu: dict[str, float]  # seconds a call, by program


async def create_probes(cluster, count, policy=""):
    """Pending pods that no kube-scheduler serves. A peer may write its choice on them, so they are real."""
    notes = {"hami.io/node-scheduler-policy": policy} if policy else {}
    pods = (
        workload.pod(f"probe-{policy}{n}", workload.shape_of(-n - 10**6), scheduler="none", annotations=notes)
        for n in range(count + _WARM_UP)
    )
    return await cluster.create(PODS, pods)


async def filter_latency(cluster, caller, probes, seconds):
    """Each pod once, back to back and offered every node, until the pods or the time run out."""
    names = msgspec.Raw(msgspec.json.encode(cluster.nodes))

    async def timed(pod):
        request = Caller.request(pod, names)
        began = time.perf_counter()
        reply = await caller.filter(request)
        took = time.perf_counter() - began
        if len(msgspec.json.decode(reply).get("NodeNames") or ()) != 1:
            raise RuntimeError(f"filter did not choose a node: {reply[:300]}")
        return took

    for pod in probes[:_WARM_UP]:
        await timed(pod)
    times, before, deadline = [], cluster.cpu_seconds(), time.monotonic() + seconds
    for pod in probes[_WARM_UP:]:
        times.append(await timed(pod))
        if time.monotonic() > deadline:
            break
    cpu = {name: spent / len(times) for name, spent in cluster.cpu_since(before).items()}
    return Latency(statistics.median(times), sorted(times)[math.ceil(0.99 * len(times)) - 1], len(times), cpu)
