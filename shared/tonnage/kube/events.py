"""Kubernetes Events, for `kubectl describe`. They are sent in the background, and dropped under overload."""

import asyncio
import time
from datetime import datetime
from functools import partial
from typing import Literal
from uuid import uuid4

import msgspec

from tonnage.kube.client import Kube, KubeError, segment
from tonnage.model.objects import Metadata
from tonnage.runtime.clock import utc_now
from tonnage.runtime.work_queue import WorkQueue

Kind = Literal["Pod", "Node", "ResourceQuota"]

_MAX_MESSAGE = 1024
# Sending an Event costs more than a filter does. While they keep coming, each sender of routine ones rests
# between any two, and the backlog goes out in the next lull.
_LULL_SECONDS = 0.05
_REST_SECONDS = 0.1


class Recorder:
    """A sender of Kubernetes Events. Warnings have their own queue, so routine Events never delay them."""

    def __init__(self, kube: Kube, component: str) -> None:
        self._kube = kube
        self._component = component
        self._warnings = WorkQueue("warnings", limit=2048, workers=2, expected=KubeError)
        self._routine = WorkQueue("events", limit=16_384, workers=2, expected=KubeError)
        self._lull_at = 0.0

    async def run(self) -> None:
        """Send the queued Events until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._warnings.run())
            group.create_task(self._routine.run())

    def record(
        self,
        kind: Kind,
        about: Metadata,
        reason: str,
        message: str,
        *,
        warning: bool = False,
    ) -> None:
        """Queue an Event about an object. It never blocks, and drops the Event if the queue is full."""
        # Without its annotations, which a long backlog would keep alive.
        about, when = Metadata(about.name, about.namespace, about.uid), utc_now()
        post = partial(self._post, kind, about, reason, message[:_MAX_MESSAGE], when, warning)
        if warning:
            self._warnings.add(post)
        else:
            self._lull_at = time.monotonic() + _LULL_SECONDS
            self._routine.add(post)

    async def _post(
        self, kind: str, about: Metadata, reason: str, message: str, when: datetime, warning: bool
    ) -> None:
        if not warning and time.monotonic() < self._lull_at:
            await asyncio.sleep(_REST_SECONDS)
        event = {
            "metadata": {"name": f"{about.name[:200].rstrip('-.')}.{uuid4().hex[:16]}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": kind,
                "namespace": about.namespace,
                "name": about.name,
                # `kubectl describe node` looks for events under the node's name, as the kubelet sends them.
                "uid": about.uid or about.name,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": self._component},
            "firstTimestamp": when.isoformat(),
            "lastTimestamp": when.isoformat(),
            "count": 1,
        }
        path = f"/api/v1/namespaces/{segment(about.namespace or 'default')}/events"
        await self._kube.post(path, event, msgspec.Raw, background=True)
