"""How many pods a second get bound through a real kube-scheduler."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass

from tests.benchmarks.speed import workload
from tests.benchmarks.speed.cluster import PODS
from tests.benchmarks.speed.plugin import Plugins
from tonnage.deviceplugin.node_lock import read_locks
from tonnage.kube.client import node_path
from tonnage.kube.listing import list_all
from tonnage.kube.watch import Changed, follow
from tonnage.model import keys
from tonnage.model.objects import KubeObject
from tonnage_cli.simulation.objects import Pod

_BURST = "bench.tonnage.io/burst"
_GANG_SECONDS = 600


@dataclass(frozen=True)
class Throughput:
    bound: int
    seconds: float
    allocated_seconds: float  # until the plugin had served them too
    refused: int  # of the unschedulable pods, those that had been tried when the burst began
    cpu: dict[str, float]  # seconds in all, by program

    @property
    def rate(self):
        return self.bound / self.seconds


async def bind_rate(cluster, contender, pods, waiting, seconds):
    """From the first pod's creation to the last one's Binding, or for `seconds` if that takes longer."""
    burst = [
        workload.pod(f"burst-{n}", workload.shape_of(-n - 2 * 10**6), labels={_BURST: ""})
        for n in range(pods)
    ]
    crowd = [_unschedulable(n) for n in range(waiting)]
    async with cluster.running(_kube_scheduler(cluster, contender)):
        await cluster.quiet()
        refused = await _gather_crowd(cluster, crowd, seconds) if crowd else 0
        result = await _time_burst(cluster, burst, seconds, refused)
    return result, [pod["metadata"]["name"] for pod in burst + crowd]


async def gang_start(cluster, contender, members):
    """From the first member's creation to the last one's Binding."""
    labels, notes = {_BURST: "", keys.POD_GROUP: "large"}, {keys.GANG_SIZE: str(members)}
    shape = workload.Shape(1, 25, 2, 8)
    gang = [workload.pod(f"member-{n}", shape, labels=labels, annotations=notes) for n in range(members)]
    async with cluster.running(_kube_scheduler(cluster, contender)):
        await cluster.quiet()
        result = await _time_burst(cluster, gang, _GANG_SECONDS, 0)
    return result, [pod["metadata"]["name"] for pod in gang]


def _kube_scheduler(cluster, contender):
    return cluster.commands.extended_kube_scheduler("kube-scheduler", [workload.SCHEDULER], contender.url)


async def clear(cluster, names):
    """Once the contender has stopped: a burst that was cut short leaves locks, as well as its pods."""
    await cluster.delete_pods(names)
    for node in (await list_all(cluster.kube, "/api/v1/nodes", KubeObject, metadata_only=True)).items:
        if read_locks(node.metadata.annotations):
            unlock = {"metadata": {"annotations": {keys.LOCK: None}}}
            await cluster.kube.patch(node_path(node.metadata.name), unlock, KubeObject)


def _unschedulable(number):
    """It wants more memory than a card has, which only the extender can know."""
    shape = workload.Shape(1, 105 + 5 * (number % 10), 1, 1)
    return workload.pod(f"waiting-{number}", shape, labels={workload.UNSCHEDULABLE: ""})


async def _changes(cluster, label):
    """Of the pods with that label, from now on."""
    page = await cluster.kube.get(PODS, KubeObject, {"limit": "1"})
    version = page.metadata.resource_version
    return aclosing(follow(cluster.kube, PODS, Pod, {"labelSelector": label}, version=version))


async def _gather_crowd(cluster, crowd, seconds):
    refused = set()
    async with await _changes(cluster, workload.UNSCHEDULABLE) as notices:
        await cluster.create(PODS, crowd, keep=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for notice in notices:
                    if isinstance(notice, Changed) and notice.item.status.conditions:
                        refused.add(notice.item.metadata.name)
                    if len(refused) == len(crowd):
                        break
    return len(refused)


async def _time_burst(cluster, burst, seconds, refused):
    plugins, bound = Plugins(cluster.kube), set()
    changes = await _changes(cluster, _BURST)
    before, began = cluster.cpu_seconds(), time.monotonic()
    async with asyncio.TaskGroup() as group, changes as notices:
        group.create_task(cluster.create(PODS, burst, keep=False))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for notice in notices:
                    pod = notice.item if isinstance(notice, Changed) else None
                    if pod and pod.spec.node_name and pod.metadata.name not in bound:
                        bound.add(pod.metadata.name)
                        group.create_task(plugins.allocate(pod))
                    if len(bound) == len(burst):
                        break
        took, cpu = time.monotonic() - began, cluster.cpu_since(before)
    return Throughput(len(bound), took, time.monotonic() - began, refused, cpu)
