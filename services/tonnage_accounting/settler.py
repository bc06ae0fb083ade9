"""Finds out whether a Binding or a move landed, in the one way that also stops it from landing later.

Reading the pod proves nothing, since the Binding may be on its way. A write moves the pod past the
resourceVersion that the Binding carries, and the write's reply shows which of the two came first. That is
what it means to settle a pod.
"""

import asyncio
from functools import partial
from uuid import uuid4

from tonnage.kube.client import Absent, Kube, KubeError, Rejected, pod_path
from tonnage.ledger.observations import Expire, Gone, PodUnwritable, Seen
from tonnage.model import keys
from tonnage.model.objects import Metadata, Pod
from tonnage.runtime.work_queue import KeyedTasks
from tonnage_accounting.writer import Writer

_TICK_SECONDS = 0.1
_DENIED_STATUSES = (400, 403, 422)
# What the API server says of too many annotations, and what etcd and its client say of too large an object.
_TOO_LARGE_MESSAGES = (
    "metadata.annotations: Too long",
    "etcdserver: request is too large",
    "message larger than max",
)


class Settler:
    """Settles pods by writing to them, and tells the ledger what the replies show."""

    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube = kube
        self._writer = writer
        self._tasks = KeyedTasks("settle", limit=32, expected=KubeError)

    async def run(self) -> None:
        """Every tick, let the ledger expire its holds, and settle the pods whose outcome is overdue."""
        async with self._tasks:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self._writer.learn(Expire())
                self._settle_overdue()

    def _settle_overdue(self) -> None:
        """Start to settle each pod whose Binding or move is overdue. Nothing else may ever end its claim."""
        for pod in self._writer.ledger.overdue(asyncio.get_running_loop().time()):
            self._tasks.start(pod.uid, partial(self.settle, pod))

    async def settle(self, pod: Metadata) -> Pod | None:
        """Settle a pod, and return whichever pod has its name now, or None.

        The ledger learns of the returned pod, and of the deletion of `pod` if that is gone.
        """
        try:
            current = await self._write(pod_path(pod.namespace, pod.name))
        except Absent:
            current = None
        if pod.uid and _is_gone(pod, current):
            self._writer.learn(Gone(Pod(pod)))
        if current is not None:
            self._writer.learn(Seen(current))
        return current

    async def _write(self, path: str) -> Pod:
        """Give the pod a new resourceVersion with a harmless write, and return the pod as written."""
        patch = {"metadata": {"annotations": {keys.SETTLED: uuid4().hex}}}
        try:
            return await self._kube.patch(path, patch, Pod, background=True)
        except KubeError as error:
            if not (_too_large(error) or (isinstance(error, Rejected) and error.status in _DENIED_STATUSES)):
                raise
        return await self._write_status(path)

    async def _write_status(self, path: str) -> Pod:
        """Write to the status of a pod that takes no annotation, because of its size or of a policy.

        The pod's owner can bring that about, and while the pod is unsettled other tenants' pods may have to
        wait.
        """
        pod = await self._kube.get(path, Pod)
        if pod.ended:
            return pod
        patch = {
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"message": f"{keys.SETTLED} {uuid4().hex[:8]}"},
        }
        try:
            return await self._kube.patch(f"{path}/status", patch, Pod, background=True)
        except KubeError as error:
            if not _too_large(error):
                raise
        self._writer.learn(Seen(pod))
        self._writer.learn(PodUnwritable(pod.metadata.uid, pod.metadata.version))
        return pod


def _is_gone(pod: Metadata, current: Pod | None) -> bool:
    """Return whether `pod` is gone, given the pod that has its name now. A new pod may have taken it."""
    return current is None or current.metadata.uid != pod.uid


def _too_large(error: KubeError) -> bool:
    return any(message in str(error) for message in _TOO_LARGE_MESSAGES)
