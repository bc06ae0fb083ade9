"""Makes kube-scheduler retry the pods that now fit, by changing an annotation on each.

It cannot see a raised quota or a dropped hold, and its own retry may come before the replica has the news.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

import structlog

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Metadata
from tonnage_scheduler.queue.ordering import BATCH, SchedulingQueue
from tonnage_scheduler.queue.pods import QueuedPod

log = structlog.get_logger()

# Lets kube-scheduler's own retry go first, which makes most wakes unnecessary.
_PAUSE_SECONDS = 0.25
_RECHECK_SECONDS = 1.0
# A pod that never comes back to filter is being held up by something that is not ours.
MAX_WAKES = 6


@dataclass(frozen=True)
class Activator:
    kube: Kube
    line: SchedulingQueue

    async def run(self) -> None:
        line = self.line
        while True:
            # If those woken do not take the room, it goes to the next in line.
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS if line.moving else None):
                    await line.more_room.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            await line.replica.synced.wait()
            await self._wake_those_that_fit()

    async def _wake_those_that_fit(self) -> None:
        self.line.more_room.clear()
        chosen = await self.line.to_wake()
        if len(chosen) == BATCH:
            self.line.more_room.set()
        async with asyncio.TaskGroup() as group:
            for entry in chosen:
                group.create_task(self.wake(entry))

    async def wake(self, entry: QueuedPod) -> None:
        meta, pending = entry.pod.metadata, self.line.pending
        entry.wakes += 1
        entry.wake_after = asyncio.get_running_loop().time() + 2 ** min(entry.wakes + 1, MAX_WAKES)
        try:
            await nudge(self.kube, meta)
        except KubeError as error:
            if isinstance(error, Absent) or (isinstance(error, Rejected) and error.status in (409, 422)):
                pending.forget(meta.uid)
            else:
                log.warning("pod not woken", namespace=meta.namespace, pod=meta.name, error=str(error))
        else:
            if entry.wakes >= MAX_WAKES:
                pending.waiting.pop(meta.uid, None)


async def nudge(kube: Kube, pod: Metadata) -> None:
    patch = annotation_patch(pod.uid, {keys.WOKEN: uuid4().hex})
    await kube.patch(pod_path(pod.namespace, pod.name), patch, KubeObject, accept=METADATA, background=True)
