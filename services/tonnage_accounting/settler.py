"""Finds out whether a Binding landed, in the one way that also stops it from landing later.

Reading the pod proves nothing, since the Binding may be on its way. A write moves the pod past the
resourceVersion that the Binding carries, and its reply shows which of the two came first.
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
_DENIED = (400, 403, 422)
# What the API server says of too many annotations, and what etcd and its client say of too large an object.
_TOO_LARGE = ("metadata.annotations: Too long", "etcdserver: request is too large", "message larger than max")


class Settler:
    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube = kube
        self._writer = writer
        self._jobs = KeyedTasks("settle", limit=32, expected=KubeError)

    async def run(self) -> None:
        """Expires holds, and settles the Bindings that are overdue."""
        async with self._jobs:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self._writer.learn(Expire())
                for pod in self._writer.ledger.overdue(asyncio.get_running_loop().time()):
                    self._jobs.start(pod.uid, partial(self.settle, pod))

    async def settle(self, pod: Metadata) -> Pod | None:
        """Returns whichever pod has that name now. The ledger learns of it, and of `pod` if that is gone."""
        try:
            current = await self._write(pod_path(pod.namespace, pod.name))
        except Absent:
            current = None
        if pod.uid and (current is None or current.metadata.uid != pod.uid):
            self._writer.learn(Gone(Pod(pod)))
        if current is not None:
            self._writer.learn(Seen(current))
        return current

    async def _write(self, path: str) -> Pod:
        patch = {"metadata": {"annotations": {keys.SETTLED: uuid4().hex}}}
        try:
            return await self._kube.patch(path, patch, Pod, background=True)
        except KubeError as error:
            if not (_too_large(error) or (isinstance(error, Rejected) and error.status in _DENIED)):
                raise
        return await self._write_status(path)

    async def _write_status(self, path: str) -> Pod:
        """For a pod that takes no annotation, because it has no room for one or a policy forbids it.

        Its owner can bring that about, and while it is unsettled other tenants' pods may have to wait.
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


def _too_large(error: KubeError) -> bool:
    return any(words in str(error) for words in _TOO_LARGE)
