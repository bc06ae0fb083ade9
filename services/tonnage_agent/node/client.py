"""The agent's reads and writes of its node and that node's pods."""

from collections.abc import Mapping

import stamina

from tonnage.deviceplugin.node_lock import Lock, read_lock
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, node_path, pod_path
from tonnage.kube.informer import Informer, by_name
from tonnage.kube.listing import list_all
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Metadata, Node, Pod
from tonnage_agent.errors import Refused


def is_retryable(error: BaseException) -> bool:
    """Return whether reading afresh and trying again can help after this error."""
    return error.status in (409, 429) if isinstance(error, Rejected) else isinstance(error, KubeError)


# Callers set the deadline.
_with_retries = stamina.retry(
    on=is_retryable, attempts=12, timeout=None, wait_initial=0.02, wait_max=1, wait_jitter=0.02
)


class NodeClient:
    """A Kubernetes client for one node and its pods."""

    def __init__(self, kube: Kube, node: str) -> None:
        self._kube = kube
        self.node = node
        self._pod_selector = {"fieldSelector": f"spec.nodeName={node}"}

    async def get_node_metadata(self) -> Metadata:
        """Return the node's metadata, which is much smaller than the whole node."""
        return (await self._kube.get(node_path(self.node), KubeObject, accept=METADATA)).metadata

    async def get_node(self) -> Node:
        """Return the node with its status."""
        return await self._kube.get(node_path(self.node), Node)

    async def publish(self, annotations: Mapping[str, str | None]) -> None:
        """Write the node's annotations, and label it as served.

        Both go in one write, so that pods which opt out are kept off the node from the first moment.
        """
        await self._patch(node_path(self.node), {"annotations": annotations, "labels": {keys.SERVED: "true"}})

    async def annotate_node(self, annotations: Mapping[str, str | None], *, version: str) -> Metadata:
        """Write annotations if the node is still at `version`, and return its new metadata."""
        change = {"resourceVersion": version, "annotations": annotations}
        return await self._patch(node_path(self.node), change)

    async def confirm_lock(self, lock: Lock) -> Metadata:
        """Tell the scheduler that the agent can serve the lock's pod, and return the node's new metadata.

        The write needs no version, because a confirmation counts only for the lock that it repeats.
        """
        change = {"annotations": {keys.LOCK_CONFIRMED: lock.confirmation}}
        return await self._patch(node_path(self.node), change)

    def node_informer(self) -> Informer[KubeObject]:
        """Return a new informer for this node's metadata."""
        selector = {"fieldSelector": f"metadata.name={self.node}"}
        return Informer(
            self._kube,
            "/api/v1/nodes",
            KubeObject,
            selector,
            key=by_name,
            metadata_only=True,
            survive_restore=True,
        )

    def pod_informer(self) -> Informer[Pod]:
        """Return a new informer for the pods that are bound to this node."""
        return Informer(self._kube, "/api/v1/pods", Pod, self._pod_selector, survive_restore=True)

    @_with_retries
    async def get_lock(self) -> Lock:
        """Return the node's lock. Raises `Refused` if no lock names a pod."""
        lock = read_lock((await self.get_node_metadata()).annotations)
        if lock is None or not lock.name:
            raise Refused(
                f"no lock on node {self.node} names a pod, so no slice is reserved for this one; "
                "pods that ask for cards must be placed by the GPU scheduler"
            )
        return lock

    @_with_retries
    async def unlock(self, ours: Lock) -> None:
        """Remove the node's lock if it is still `ours`."""
        node = await self.get_node_metadata()
        now = read_lock(node.annotations)
        # The stamp's version may rise while one pod holds the lock.
        if now is not None and (now.value, now.uid) == (ours.value, ours.uid):
            await self.annotate_node({keys.LOCK: None}, version=node.resource_version)

    @_with_retries
    async def get_locked_pod(self, lock: Lock) -> Pod:
        """Return the pod that the lock names. Raises `Refused` if it is gone."""
        try:
            return await self._kube.get(pod_path(lock.namespace, lock.name), Pod)
        except Absent as error:
            raise Refused(
                "the node's lock names a pod which is gone", f"{lock.namespace}/{lock.name}"
            ) from error

    async def annotate_pod(self, read: Metadata, annotations: Mapping[str, str]) -> None:
        """Write annotations on a pod, if the pod is still exactly as it was `read`."""
        change = {"uid": read.uid, "resourceVersion": read.resource_version, "annotations": annotations}
        await self._patch(pod_path(read.namespace, read.name), change)

    @_with_retries
    async def mark_failed(self, pod: Metadata) -> None:
        """Set the pod's bind phase to `failed`."""
        change = {"uid": pod.uid, "annotations": {keys.BIND_PHASE: "failed"}}
        await self._patch(pod_path(pod.namespace, pod.name), change)

    @_with_retries
    async def list_pods(self) -> list[Pod]:
        """Return the node's pods from the API server, which may be ahead of the watch."""
        return (await list_all(self._kube, "/api/v1/pods", Pod, self._pod_selector)).items

    async def list_pod_uids(self) -> set[str]:
        """Return the UIDs of the node's pods from the API server."""
        listed = await list_all(
            self._kube, "/api/v1/pods", KubeObject, self._pod_selector, metadata_only=True
        )
        return {pod.metadata.uid for pod in listed.items}

    async def _patch(self, path: str, metadata: Mapping[str, object]) -> Metadata:
        return (await self._kube.patch(path, {"metadata": metadata}, KubeObject, accept=METADATA)).metadata
