"""Takes node locks, in turn. The device plugin unlocks, or else accounting does, on evidence.

A device plugin is not told which pod it is serving, so a node's lock names the one pod that is being bound.

On a node that Tonnage's agent serves, a pod with NVIDIA cards is bound only once the agent has confirmed its
lock. The kubelet takes up to 10 s to report that a plugin has gone, and fails such pods meanwhile.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from math import inf

import structlog
from opentelemetry.trace import SpanKind

from tonnage.deviceplugin.node_lock import Lock, required_locks, write_lock
from tonnage.kube.client import METADATA, Kube, Rejected, node_path
from tonnage.kube.pause import pause_annotations
from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.naming import ANOTHER_POD
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime import metrics
from tonnage.runtime.clock import timestamp
from tonnage.runtime.tracing import child_span
from tonnage.vendors.builtin.nvidia import REGISTER_KEY
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.nodes import LockState, NodeWatch, blocking_keys

log = structlog.get_logger()

# How often a waiter may look for another node.
_TICK_SECONDS = 1.0
# How long a waiter trusts the watch before it looks for itself.
_REREAD_SECONDS = 5.0
# How long the agent has to confirm a lock. After 3 s, accounting would clear the lock as abandoned.
_CONFIRM_SECONDS = 2.0


class LockStuck(Exception):
    """A bind has stopped waiting for its node's lock."""


@dataclass(frozen=True, slots=True, eq=False)
class _Waiter:
    """One bind in a node's queue."""

    while_waiting: Callable[[], Awaitable[None]]
    at_head: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for(self, event: asyncio.Event, deadline: float = inf) -> bool:
        """Wait for the event, and return False if the deadline comes first."""
        while not event.is_set() and (left := deadline - loop_time()) > 0:
            await self.while_waiting()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _TICK_SECONDS)):
                    await event.wait()
        return event.is_set()


@dataclass(slots=True)
class _NodeQueue:
    """The binds that want one node's lock, in the order in which they came."""

    waiters: dict[_Waiter, None] = field(default_factory=dict)
    lock_changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def head(self) -> _Waiter:
        return next(iter(self.waiters))

    async def wait_for_change(self, deadline: float) -> bool:
        """Have the head wait for the node's locks to change, and return False if the deadline comes first."""
        self.lock_changed.clear()
        return await self.head.wait_for(self.lock_changed, deadline)


class NodeLocks:
    """Queues this process's binds for each node, and takes the node's lock for the first in the queue."""

    def __init__(self, kube: Kube, vendors: Vendors, nodes: NodeWatch) -> None:
        self._kube = kube
        self._vendors = vendors
        self._nodes = nodes
        self._queues: dict[str, _NodeQueue] = {}
        nodes.add_lock_listener(self._on_lock_changed)

    def is_free(self, node: str) -> bool:
        """Return whether a bind could take the node's lock without waiting."""
        state = self._nodes.lock_state(node)
        return node not in self._queues and not (state and state.locks)

    @asynccontextmanager
    async def turn(self, node: str, while_waiting: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Run the block after the earlier binds to this node, so that binds do not race for its lock.

        `while_waiting` is called every second while the bind waits, here or in `take`, and may end the wait
        by raising.
        """
        queue, waiter = self._queues.setdefault(node, _NodeQueue()), _Waiter(while_waiting)
        queue.waiters[waiter] = None
        queue.head.at_head.set()
        try:
            with (
                metrics.timed(metrics.LOCK_WAIT, stage="queue"),
                child_span("queue for the node", kind=SpanKind.INTERNAL),
            ):
                await waiter.wait_for(waiter.at_head)
            yield
        finally:
            del queue.waiters[waiter]
            if queue.waiters:
                queue.head.at_head.set()
            else:
                del self._queues[node]

    async def take(self, node: str, pod: Metadata, demand: Demand) -> None:
        """Lock the node for a Binding that will carry the pod's version. Call this during a `turn`.

        All of the locks are taken in one patch, so no pod holds one while it waits for another.
        """
        wanted = required_locks(self._vendors, demand.asks)
        # Other vendors' plugins share the lock, and serve their pods whatever has become of the agent.
        for_agent = any(vendor.spec.register_key == REGISTER_KEY for vendor in self._vendors.of(demand.asks))
        while wanted:
            # Without a version to compare, the patch would overwrite whatever lock is there.
            if (state := self._nodes.lock_state(node)) is None:
                await self._reread(node)
                continue
            present = [state.locks[key] for key in blocking_keys(wanted) if key in state.locks]
            if other := next((lock for lock in present if lock.uid != pod.uid), None):
                with (
                    metrics.timed(metrics.LOCK_WAIT, stage="lock"),
                    child_span("wait for the lock", kind=SpanKind.INTERNAL),
                ):
                    await self._wait_for_unlock(node, other, pod.namespace)
            elif not all(key in state.locks and _covers_version(state.locks[key], pod) for key in wanted):
                taken = await self._compare_and_swap(node, state, _lock_annotations(pod, wanted))
                if taken and (state.confirmed is None or not for_agent):
                    return
            elif for_agent and state.unconfirmed:
                with (
                    metrics.timed(metrics.LOCK_WAIT, stage="agent"),
                    child_span("wait for the agent", kind=SpanKind.INTERNAL),
                ):
                    await self._wait_for_agent(node, state.locks[keys.LOCK])
            else:
                return

    async def _compare_and_swap(self, node: str, state: LockState, annotations: Mapping[str, str]) -> bool:
        """Write the annotations unless the node has changed since `state`, and return whether it had not."""
        patch = {"metadata": {**_unchanged_since(state), "annotations": annotations}}
        try:
            patched = await self._kube.patch(node_path(node), patch, KubeObject, accept=METADATA)
        except Rejected as error:
            if error.status != 409:
                raise
            if (self._nodes.lock_state(node) or state) is state:
                await self._reread(node)
            return False
        self._nodes.learn(patched.metadata)
        return True

    async def _wait_for_agent(self, node: str, ours: Lock) -> None:
        """Return once our lock is confirmed or gone. If the agent stays silent, a pause takes its place.

        No Binding has been sent under a lock that is not confirmed, so no plugin can need that lock.
        """
        deadline = loop_time() + _CONFIRM_SECONDS
        while (
            (state := self._nodes.lock_state(node)) and state.unconfirmed and state.locks[keys.LOCK] == ours
        ):
            if loop_time() < deadline:
                await self._queues[node].wait_for_change(deadline)
            elif await self._compare_and_swap(node, state, pause_annotations()):
                log.warning("the node's agent does not answer, so binding there is paused", node=node)

    async def _wait_for_unlock(self, node: str, lock: Lock, namespace: str) -> None:
        """Return once the node's locks may have changed. Raise `LockStuck` if `lock` is too old."""
        deadline = min(self._nodes.stuck_at(node, lock.key), loop_time() + _REREAD_SECONDS)
        if await self._queues[node].wait_for_change(deadline):
            return
        await self._reread(node)
        if self._nodes.is_stuck(node, lock.key):
            raise LockStuck(_stuck_message(node, lock, self._nodes.stuck_seconds, namespace))

    async def _reread(self, node: str) -> None:
        self._nodes.learn((await self._kube.get(node_path(node), KubeObject, accept=METADATA)).metadata)

    def _on_lock_changed(self, node: str) -> None:
        if node in self._queues:
            self._queues[node].lock_changed.set()


def _covers_version(lock: Lock, pod: Metadata) -> bool:
    """Return whether the pod's own lock is stamped with this version of the pod, or a later one.

    The stamp bounds the version of every Binding that may still land. So it must rise with the pod's version,
    and a bind that has an older version must never lower it.
    """
    return lock.version >= pod.version


def _unchanged_since(state: LockState) -> dict[str, str]:
    """Return the precondition that keeps a patch from overwriting a lock that was taken meanwhile."""
    return {"resourceVersion": str(state.version)}


def _lock_annotations(pod: Metadata, wanted: Sequence[str]) -> dict[str, str]:
    annotations: dict[str, str] = {}
    for key in wanted:
        annotations |= write_lock(timestamp(), pod.namespace, pod.name, pod.uid, pod.version, key)
    return annotations


def _stuck_message(node: str, lock: Lock, seconds: float, namespace: str) -> str:
    """Return why a pod of `namespace` was not bound. It ends up in that pod's status."""
    if lock.is_pause:
        return (
            f"binding to node {node} has been paused for over {seconds:g} s, "
            "because its agent is restarting or does not answer"
        )
    pod = f"pod {lock.namespace}/{lock.name}" if lock.namespace == namespace else ANOTHER_POD
    holder = f"for {pod}" if lock.name else f"by {lock.key}"
    return f"node {node} has been locked {holder} for over {seconds:g} s; check the node's device plugin"
