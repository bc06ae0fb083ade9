"""The agent's reads and writes of its node and that node's pods."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import TypeVar

import stamina

from tonnage.deviceplugin.node_lock import Lock, read_lock
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, node_path, pod_path
from tonnage.kube.listing import Listed, list_all
from tonnage.kube.watch import Changed, Deleted, Rewound, follow
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Metadata, Node, Pod
from tonnage_agent.errors import Refused

T = TypeVar("T")


def is_retryable(error: BaseException) -> bool:
    """Whether reading afresh and trying again can help."""
    return error.status in (409, 429) if isinstance(error, Rejected) else isinstance(error, KubeError)


# Callers set the deadline.
_persistent = stamina.retry(
    on=is_retryable, attempts=12, timeout=None, wait_initial=0.02, wait_max=1, wait_jitter=0.02
)


class NodeClient:
    def __init__(self, kube: Kube, node: str) -> None:
        self._kube = kube
        self.node = node
        self._its_pods = {"fieldSelector": f"spec.nodeName={node}"}

    async def read_node(self) -> Metadata:
        return (await self._kube.get(node_path(self.node), KubeObject, accept=METADATA)).metadata

    async def read_whole_node(self) -> Node:
        return await self._kube.get(node_path(self.node), Node)

    async def publish(self, annotations: Mapping[str, str | None]) -> None:
        """In one write with the label, so that pods which opt out are kept off from the first moment."""
        await self._patch(node_path(self.node), {"annotations": annotations, "labels": {keys.SERVED: "true"}})

    async def change_node(self, annotations: Mapping[str, str | None], *, version: str) -> Metadata:
        """Only if the node is still at that version. Returns the node as it then is."""
        change = {"resourceVersion": version, "annotations": annotations}
        return await self._patch(node_path(self.node), change)

    async def confirm(self, lock: Lock) -> Metadata:
        """It needs no version, because a confirmation counts only for the lock that it repeats."""
        change = {"annotations": {keys.LOCK_CONFIRMED: lock.confirmation}}
        return await self._patch(node_path(self.node), change)

    def follow_node(self) -> AsyncIterator[Listed[KubeObject] | Changed[KubeObject] | Deleted[KubeObject]]:
        return self._follow("/api/v1/nodes", KubeObject, {"fieldSelector": f"metadata.name={self.node}"})

    def follow_pods(self) -> AsyncIterator[Listed[Pod] | Changed[Pod] | Deleted[Pod]]:
        return self._follow("/api/v1/pods", Pod, self._its_pods)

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
            await self.change_node({keys.LOCK: None}, version=node.resource_version)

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

    @_persistent
    async def pods(self) -> list[Pod]:
        return (await list_all(self._kube, "/api/v1/pods", Pod, self._its_pods)).items

    async def pod_uids(self) -> set[str]:
        listed = await list_all(self._kube, "/api/v1/pods", KubeObject, self._its_pods, metadata_only=True)
        return {pod.metadata.uid for pod in listed.items}

    async def _follow(
        self, path: str, kind: type[T], selector: Mapping[str, str]
    ) -> AsyncIterator[Listed[T] | Changed[T] | Deleted[T]]:
        while True:
            # After a restore from a backup, the next list is the truth.
            with suppress(Rewound):
                async for change in follow(
                    self._kube, path, kind, selector, metadata_only=kind is KubeObject
                ):
                    yield change

    async def _patch(self, path: str, metadata: Mapping[str, object]) -> Metadata:
        return (await self._kube.patch(path, {"metadata": metadata}, KubeObject, accept=METADATA)).metadata
