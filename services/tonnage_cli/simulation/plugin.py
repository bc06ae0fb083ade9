"""Simulates the Allocate call of HAMi's NVIDIA device plugin, for every vendor that has a node lock."""

import msgspec
import stamina

from tonnage.kube.client import Kube, Rejected, node_path, pod_path
from tonnage_cli.simulation import formats
from tonnage_cli.simulation.formats import AllocationError
from tonnage_cli.simulation.objects import Items, Node, Pod


class PluginSpec(msgspec.Struct):
    """The names in which one vendor's device plugin differs from another's."""

    resource: str
    vendor: str
    to_allocate: str
    lock: str
    allocated: str = ""


class DevicePlugin:
    """One vendor's simulated device plugin on one node."""

    def __init__(self, kube: Kube, node: str, spec: PluginSpec) -> None:
        self._spec = spec
        self._kube = kube
        self._node = node
        self._node_path = node_path(node)

    async def allocate(self, count: int) -> dict[str, str]:
        """Serve the next container that waits for `count` cards, and return its environment variables.

        Like the real call, this is not told whose container it is. After the pod's last container, or a
        failure, it sets the pod's bind phase and releases the node lock.
        """
        pod = await self._pending_pod()
        try:
            segment, more = await self._consume(pod, count)
            variables = formats.environment(segment, self._spec.vendor)
        except AllocationError:
            await self._finish(pod, "failed")
            raise
        if not more:
            await self._finish(pod, "success")
        return variables

    async def _pending_pod(self) -> Pod:
        """Return the pod to serve: the node lock's holder or, if none is named, the first that waits."""
        node = await self._kube.get(self._node_path, Node)
        if holder := formats.lock_holder(node.metadata.annotations.get(self._spec.lock)):
            return await self._kube.get(pod_path(*holder), Pod)
        pods_on_node = await self._kube.get(
            "/api/v1/pods", Items[Pod], {"fieldSelector": f"spec.nodeName={self._node}"}
        )
        for pod in pods_on_node.items:
            annotations = pod.metadata.annotations
            if (
                pod.status.phase == "Pending"
                and self._may_be_mine(annotations)
                and formats.BIND_TIME in annotations
                and annotations.get(formats.BIND_PHASE) in ("allocating", "success")
                and annotations.get(formats.ASSIGNED_NODE) == self._node
            ):
                return pod
        raise AllocationError(f"no pod is waiting for devices on node {self._node}")

    def _may_be_mine(self, annotations: dict[str, str]) -> bool:
        """Return whether the pod may still need this plugin.

        A plugin whose lock never names a pod has to tell for itself which pods it has served.
        """
        return self._spec.lock == formats.LOCK or bool(annotations.get(self._spec.to_allocate, "").strip(";"))

    async def _consume(self, pod: Pod, count: int) -> tuple[list[formats.Slice], bool]:
        """Take the first segment off the to-allocate annotation, and return it and whether more remain."""
        segments = formats.read_segments(pod.metadata.annotations.get(self._spec.to_allocate, ""))
        position = next((index for index, segment in enumerate(segments) if segment), None)
        if position is None:
            raise AllocationError(f"pod {pod.metadata.name} has no devices left to allocate")
        segment, segments[position] = segments[position], []
        containers = pod.spec.init_containers + pod.spec.containers
        if position >= len(containers):
            raise AllocationError(f"pod {pod.metadata.name} has no container for segment {position}")
        if len(segment) != count:
            raise AllocationError(f"the kubelet wants {count} devices, the annotation has {len(segment)}")
        await self._annotate(pod, self._spec.to_allocate, formats.write_segments(segments))
        return segment, any(segments)

    async def _finish(self, pod: Pod, phase: str) -> None:
        await self._annotate(pod, formats.BIND_PHASE, phase)
        await self._unlock(pod)

    @stamina.retry(on=lambda error: isinstance(error, Rejected) and error.status == 409, wait_jitter=0.05)
    async def _unlock(self, pod: Pod) -> None:
        node = (await self._kube.get(self._node_path, Node)).metadata
        lock = node.annotations.get(self._spec.lock)
        if lock and formats.lock_holder(lock) in (None, (pod.metadata.namespace, pod.metadata.name)):
            unlocked = {"resourceVersion": node.resource_version, "annotations": {self._spec.lock: None}}
            await self._kube.patch(self._node_path, {"metadata": unlocked}, Node)

    async def _annotate(self, pod: Pod, key: str, value: str) -> None:
        await self._kube.patch(pod.path, {"metadata": {"annotations": {key: value}}}, Pod)
