"""Makes kube-scheduler retry the pods that now fit, by changing an annotation on each.

kube-scheduler cannot see a raised quota or a dropped hold, and its own retry may come before the replica has
the news.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

import structlog

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Metadata
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.queue.ordering import BATCH, SchedulingQueue
from tonnage_scheduler.queue.pods import QueuedPod

log = structlog.get_logger()

# Lets kube-scheduler's own retry go first, which makes most activations unnecessary.
_PAUSE_SECONDS = 0.25
_RECHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Activator:
    """Activates unschedulable single pods, in the queue's order, whenever capacity comes free."""

    kube: Kube
    queue: SchedulingQueue

    async def run(self) -> None:
        """Activate pods until cancelled."""
        queue = self.queue
        while True:
            # If the activated pods do not take the free cards, the next pods in the queue get their turn.
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS if queue.activating else None):
                    await queue.capacity_freed.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            await queue.replica.synced.wait()
            await self._activate_pods_that_fit()

    async def activate(self, queued: QueuedPod) -> None:
        """Activate one pod, and drop it from the queue if it has gone or has ignored too many activations."""
        meta, pending = queued.pod.metadata, self.queue.pending
        queued.backoff.record(loop_time())
        try:
            await activate_pod(self.kube, meta)
        except KubeError as error:
            if isinstance(error, Absent) or (isinstance(error, Rejected) and error.status in (409, 422)):
                pending.forget(meta.uid)
            else:
                log.warning("pod not woken", namespace=meta.namespace, pod=meta.name, error=str(error))
        else:
            if queued.backoff.exhausted:
                pending.dequeue(meta.uid)

    async def _activate_pods_that_fit(self) -> None:
        self.queue.capacity_freed.clear()
        chosen = await self.queue.pods_to_activate()
        if len(chosen) == BATCH:
            self.queue.capacity_freed.set()
        async with asyncio.TaskGroup() as tasks:
            for queued in chosen:
                tasks.create_task(self.activate(queued))


async def activate_pod(kube: Kube, pod: Metadata) -> None:
    """Change the pod, which makes kube-scheduler move it from its unschedulable pods to its active queue."""
    patch = annotation_patch(pod.uid, _activation_annotation())
    await kube.patch(pod_path(pod.namespace, pod.name), patch, KubeObject, accept=METADATA, background=True)


def _activation_annotation() -> dict[str, str]:
    """Return an annotation with a value that is new each time, since an unchanged pod is not retried."""
    return {keys.WOKEN: uuid4().hex}
