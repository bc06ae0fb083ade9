"""Finds out whether a Binding landed, in the one way that also stops it from landing later.

Reading the pod proves nothing, since the Binding may be on its way. A write moves the pod past the
resourceVersion that the Binding carries, and its reply shows which of the two came first.
"""

import asyncio
from functools import partial
from uuid import uuid4

from tonnage.kube.client import Absent, Kube, KubeError, pod_path
from tonnage.ledger.commands import Expire, Gone, Seen
from tonnage.model import keys
from tonnage.model.objects import Metadata, Pod
from tonnage.runtime.chores import Jobs
from tonnage_accounting.writer import Writer

_TICK_SECONDS = 0.1


class Settler:
    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube = kube
        self._writer = writer
        self._jobs = Jobs("settle", limit=32, expected=KubeError)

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
        patch = {"metadata": {"annotations": {keys.SETTLED: uuid4().hex}}}
        try:
            current = await self._kube.patch(pod_path(pod.namespace, pod.name), patch, Pod, background=True)
        except Absent:
            current = None
        if pod.uid and (current is None or current.metadata.uid != pod.uid):
            self._writer.learn(Gone(Pod(pod)))
        if current is not None:
            self._writer.learn(Seen(current))
        return current
