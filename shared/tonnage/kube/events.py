"""Kubernetes Events, for `kubectl describe`. They are sent in the background, and dropped under overload."""

import asyncio
import time
from functools import partial
from typing import Literal
from uuid import uuid4

import msgspec

from tonnage.kube.client import Kube, KubeError, segment
from tonnage.model.objects import Metadata
from tonnage.runtime.chores import Chores
from tonnage.runtime.clock import timestamp

_MAX_MESSAGE = 1024
# Sending an Event costs more than a filter does. While they keep coming, each sender of routine ones rests
# between any two, and the backlog goes out in the next lull.
_LULL_SECONDS = 0.05
_REST_SECONDS = 0.1


class Recorder:
    def __init__(self, kube: Kube, component: str) -> None:
        self._kube = kube
        self._component = component
        self._warnings = Chores("warnings", limit=2048, workers=2, expected=KubeError)
        self._routine = Chores("events", limit=16_384, workers=2, expected=KubeError)
        self._lull_at = 0.0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._warnings.run())
            group.create_task(self._routine.run())

    def record(
        self,
        kind: Literal["Pod", "Node"],
        about: Metadata,
        reason: str,
        message: str,
        *,
        warning: bool = False,
    ) -> None:
        now = timestamp()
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
            "message": message[:_MAX_MESSAGE],
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        namespace = about.namespace or "default"
        if warning:
            self._warnings.add(partial(self._post, namespace, event))
        else:
            self._lull_at = time.monotonic() + _LULL_SECONDS
            self._routine.add(partial(self._post_gently, namespace, event))

    async def _post_gently(self, namespace: str, event: object) -> None:
        if time.monotonic() < self._lull_at:
            await asyncio.sleep(_REST_SECONDS)
        await self._post(namespace, event)

    async def _post(self, namespace: str, event: object) -> None:
        await self._kube.post(
            f"/api/v1/namespaces/{segment(namespace)}/events", event, msgspec.Raw, background=True
        )
