"""One stand-in for every node's device plugin. It makes the stock plugin's requests, whoever bound a pod."""

import asyncio
from collections import defaultdict

from tests.benchmarks.speed import workload
from tonnage.kube.client import node_path, pod_path
from tonnage.model import keys
from tonnage_cli.simulation import formats
from tonnage_cli.simulation.objects import Node, Pod
from tonnage_cli.simulation.plugin import DevicePlugin, PluginSpec

_NVIDIA = PluginSpec("nvidia.com/gpu", "NVIDIA", workload.TO_ALLOCATE, keys.LOCK)


class _Told(DevicePlugin):
    """Is told its pod. With no lock, as under the floor, the stock plugin would list every pod to find it."""

    def __init__(self, kube, node, name):
        super().__init__(kube, node, _NVIDIA)
        self._pod = workload.NAMESPACE, name

    async def _pending_pod(self):
        node = await self._kube.get(node_path(self._node), Node)
        holder = formats.lock_holder(node.metadata.annotations.get(keys.LOCK))
        if holder not in (None, self._pod):
            raise formats.AllocationError(f"{self._pod} would have been given the slice of {holder}")
        return await self._kube.get(pod_path(*self._pod), Pod)


class Plugins:
    def __init__(self, kube):
        self._kube = kube
        self._turns = defaultdict(asyncio.Lock)

    async def allocate(self, pod):
        segment = formats.read_segments(pod.metadata.annotations[workload.TO_ALLOCATE])[0]
        # A kubelet admits one pod at a time.
        async with self._turns[pod.spec.node_name]:
            await _Told(self._kube, pod.spec.node_name, pod.metadata.name).allocate(len(segment))
