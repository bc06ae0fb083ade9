"""Lets schedulers bind pods to the node only while the agent can serve them.

The kubelet fails a pod that reaches it while no plugin is connected. The node's lock prevents that:

- The scheduler binds only after the agent has confirmed its lock. An agent that has crashed confirms nothing.
- An agent that is about to stop takes the lock itself, as a pause. It is free only when no pod is on its way.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from math import inf

import structlog

from tonnage.deviceplugin.node_lock import Lock, read_lock
from tonnage.kube.client import KubeError, Rejected
from tonnage.kube.pause import PAUSE_SECONDS, pause_annotations
from tonnage.model import keys
from tonnage.model.objects import Metadata
from tonnage_agent.node.client import NodeClient
from tonnage_agent.node.node_watch import NodeWatch

log = structlog.get_logger()

# How often the agent's own state is checked. A change of the node is acted on at once.
_TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_RENEW_SECONDS = 0.75 * PAUSE_SECONDS


class BindingGate:
    """Confirms the node's lock while `serving` returns True, and pauses the node while that is wanted."""

    def __init__(self, client: NodeClient, node_watch: NodeWatch, serving: Callable[[], bool]) -> None:
        self._client = client
        self._node_watch = node_watch
        self._serving = serving
        # Set it to have the node paused as soon as its lock is free, and kept so.
        self.pause_wanted = False
        self._paused_at = -inf
        self._failure: str | None = None

    @property
    def paused(self) -> bool:
        """Whether this agent has paused the node, so that no pod is on its way to the kubelet."""
        lock = read_lock(self._node_watch.node.annotations) if self._node_watch.node else None
        return lock is not None and lock.is_pause and _now() < self._paused_at + _RENEW_SECONDS

    async def run(self) -> None:
        """Answer every change of the node's lock until cancelled."""
        while True:
            changed = self._node_watch.changed
            try:
                if (node := self._node_watch.node) is not None:
                    await self._reconcile(node, read_lock(node.annotations))
                self._failure = None
            except KubeError as error:
                # After a conflict, the watch brings the newer version.
                if not (isinstance(error, Rejected) and error.status == 409):
                    self._log_failure(str(error))
                    await asyncio.sleep(_RETRY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await changed.wait()

    async def _reconcile(self, node: Metadata, lock: Lock | None) -> None:
        version = node.resource_version
        if self.pause_wanted:
            # Another agent's pause is written afresh too, which proves that the pause still holds.
            if (lock is None or lock.is_pause) and not self.paused:
                self._node_watch.observe(
                    await self._client.annotate_node(pause_annotations(), version=version)
                )
                self._paused_at = _now()
                log.info("paused binding to the node")
        elif lock is not None and self._serving():
            if lock.is_pause:
                self._paused_at = -inf
                self._node_watch.observe(await self._client.annotate_node({keys.LOCK: None}, version=version))
                log.info("resumed binding to the node")
            elif lock.uid and node.annotations.get(keys.LOCK_CONFIRMED) != lock.confirmation:
                self._node_watch.observe(await self._client.confirm_lock(lock))

    def _log_failure(self, why: str) -> None:
        if why != self._failure:
            log.warning("cannot answer the node's lock", error=why)
        self._failure = why


def _now() -> float:
    return asyncio.get_running_loop().time()
