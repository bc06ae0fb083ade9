"""The agent's reads and writes of its node and that node's pods."""

from collections.abc import Mapping

import stamina

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, node_path, pod_path
from tonnage.kube.watch import list_all
from tonnage.ledger.locks import Lock, read_lock
from tonnage.model import keys
from tonnage.model.objects import Metadata, Node, Pod, Stub
from tonnage_agent.errors import Refused


def passing(error: BaseException) -> bool:
    """Whether reading afresh and trying again can help."""
    return error.status in (409, 429) if isinstance(error, Rejected) else isinstance(error, KubeError)


# Callers set the deadline.
_persistent = stamina.retry(
    on=passing, attempts=12, timeout=None, wait_initial=0.02, wait_max=1, wait_jitter=0.02
)


class Cluster:
    def __init__(self, kube: Kube, node: str) -> None:
        self._kube = kube
        self.node = node

    async def read_node(self) -> Metadata:
        return (await self._kube.get(node_path(self.node), Stub, accept=METADATA)).metadata

    async def read_whole_node(self) -> Node:
        return await self._kube.get(node_path(self.node), Node)

    async def annotate_node(self, annotations: Mapping[str, str | None]) -> None:
        await self._patch(node_path(self.node), {"annotations": annotations})

    @_persistent
    async def lock(self) -> Lock:
        lock = read_lock((await self.read_node()).annotations)
        if lock is None or not lock.name:
            raise Refused(
                f"no lock on node {self.node} names a pod, so no slice is reserved for this one; "
                "pods that ask for cards must be placed by the GPU scheduler"
            )
        return lock

    @_persistent
    async def unlock(self, ours: Lock) -> None:
        node = await self.read_node()
        now = read_lock(node.annotations)
        # The stamp's version may rise while one pod holds the lock.
        if now is not None and (now.value, now.uid) == (ours.value, ours.uid):
            change = {"resourceVersion": node.resource_version, "annotations": {keys.LOCK: None}}
            await self._patch(node_path(self.node), change)

    @_persistent
    async def pod(self, lock: Lock) -> Pod:
        try:
            return await self._kube.get(pod_path(lock.namespace, lock.name), Pod)
        except Absent as error:
            raise Refused(f"the node's lock names pod {lock.namespace}/{lock.name}, which is gone") from error

    async def annotate_pod(self, read: Metadata, annotations: Mapping[str, str]) -> None:
        """Only if the pod is still as it was read."""
        change = {"uid": read.uid, "resourceVersion": read.resource_version, "annotations": annotations}
        await self._patch(pod_path(read.namespace, read.name), change)

    @_persistent
    async def mark_failed(self, pod: Metadata) -> None:
        change = {"uid": pod.uid, "annotations": {keys.BIND_PHASE: "failed"}}
        await self._patch(pod_path(pod.namespace, pod.name), change)

    async def pod_uids(self) -> set[str]:
        selector = {"fieldSelector": f"spec.nodeName={self.node}"}
        listed = await list_all(self._kube, "/api/v1/pods", Stub, selector, metadata_only=True)
        return {pod.metadata.uid for pod in listed.items}

    async def _patch(self, path: str, metadata: Mapping[str, object]) -> None:
        await self._kube.patch(path, {"metadata": metadata}, Stub, accept=METADATA)
