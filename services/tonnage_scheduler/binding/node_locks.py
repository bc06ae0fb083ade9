"""Takes node locks, in turn. The device plugin unlocks, or else accounting does, on evidence.

On a node that Tonnage's agent serves, a pod with NVIDIA cards is bound only once the agent has confirmed its
lock. The kubelet takes up to 10 s to report that a plugin has gone, and fails such pods meanwhile.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from math import inf
from typing import TypeVar

import structlog
from opentelemetry.trace import SpanKind

from tonnage.deviceplugin.node_lock import Lock, read_locks, required_locks, write_lock
from tonnage.kube.client import METADATA, Kube, Rejected, node_path
from tonnage.kube.listing import Listed
from tonnage.kube.pause import pause_annotations
from tonnage.kube.watch import Changed, Deleted, follow
from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime import metrics
from tonnage.runtime.clock import timestamp
from tonnage.runtime.tracing import child_span
from tonnage.vendors.builtin.nvidia import REGISTER_KEY
from tonnage.vendors.formats.registration import confirms_locks
from tonnage.vendors.registry import Vendors

T = TypeVar("T")
log = structlog.get_logger()

# A working plugin unlocks well within this, so only a node in trouble loses pods that it would pack best.
_SLOW_SECONDS = 2.0
# How often a waiter may look for another node.
_TICK_SECONDS = 1.0
# How long a waiter trusts the watch before it looks for itself.
_REREAD_SECONDS = 5.0
# How long the agent has to confirm a lock. After 3 s, accounting would clear the lock as abandoned.
_CONFIRM_SECONDS = 2.0


class LockStuck(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _View:
    version: int
    locks: dict[str, Lock]
    # The agent's last confirmation, or None if the node's plugin gives none.
    confirmed: str | None

    @property
    def unconfirmed(self) -> bool:
        lock = self.locks.get(keys.LOCK)
        return lock is not None and self.confirmed not in (None, lock.confirmation)


@dataclass(frozen=True, slots=True, eq=False)
class _Waiter:
    meanwhile: Callable[[], Awaitable[None]]
    first: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for(self, event: asyncio.Event, deadline: float = inf) -> bool:
        """False if the deadline came first."""
        while not event.is_set() and (left := deadline - asyncio.get_running_loop().time()) > 0:
            await self.meanwhile()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, _TICK_SECONDS)):
                    await event.wait()
        return event.is_set()


@dataclass(slots=True)
class _Queue:
    waiters: dict[_Waiter, None] = field(default_factory=dict)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def head(self) -> _Waiter:
        return next(iter(self.waiters))


class NodeLocks:
    def __init__(
        self, kube: Kube, vendors: Vendors, wait_seconds: float, on_unstuck: Callable[[], None]
    ) -> None:
        self.listed = False
        # By node. Gangs need them, and this is the one watch of nodes.
        self.labels: dict[str, dict[str, str]] = {}
        self.relabelled = 0
        self._kube = kube
        self._vendors = vendors
        self._wait_seconds = wait_seconds
        self._on_unstuck = on_unstuck
        self._views: dict[str, _View] = {}
        self._deleted_at = 0  # the version of the last deletion that the watch can have shown
        self._queues: dict[str, _Queue] = {}
        # By node and key: when each present lock was first seen, oldest first.
        self._since: dict[tuple[str, str], float] = {}

    def is_free(self, node: str) -> bool:
        return node not in self._queues and not (node in self._views and self._views[node].locks)

    @property
    def paused_nodes(self) -> list[str]:
        """Those whose agent is restarting or does not answer."""
        return sorted(node for node, key in self._since if self._views[node].locks[key].is_pause)

    @property
    def stuck_nodes(self) -> int:
        return len({node for node, _ in self._overdue()})

    def stuck(self, demand: Demand) -> set[str]:
        """The nodes where a lock in its way has stood for so long that no pod is sent there."""
        return self._barring(demand, self._overdue())

    def slow(self, demand: Demand) -> set[str]:
        """The nodes that a pod goes to only if it fits no other. They include the stuck ones."""
        return self._barring(demand, self._older_than(min(_SLOW_SECONDS, self._wait_seconds)))

    def avoiding(self, demand: Demand, find: Callable[[set[str]], T]) -> T:
        """What `find` finds without the slow nodes or, failing that, without only the stuck ones."""
        found = find(slow := self.slow(demand))
        return found if found or slow == (stuck := self.stuck(demand)) else find(stuck)

    @asynccontextmanager
    async def turn(self, node: str, meanwhile: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """First come, first served, so that this process's binds do not race each other for the lock.

        `meanwhile` is called every second while the bind waits, here or in `take`. It may end it by raising.
        """
        queue, waiter = self._queues.setdefault(node, _Queue()), _Waiter(meanwhile)
        queue.waiters[waiter] = None
        queue.head.first.set()
        try:
            with (
                metrics.timed(metrics.LOCK_WAIT, stage="queue"),
                child_span("queue for the node", kind=SpanKind.INTERNAL),
            ):
                await waiter.wait_for(waiter.first)
            yield
        finally:
            del queue.waiters[waiter]
            if queue.waiters:
                queue.head.first.set()
            else:
                del self._queues[node]

    async def take(self, node: str, pod: Metadata, demand: Demand) -> None:
        """Locks the node for a Binding that will carry the pod's version. Call it during a `turn`.

        All of the locks are taken in one patch, so no pod holds one while it waits for another.
        """
        wanted = required_locks(self._vendors, demand.asks)
        # Other vendors' plugins share the lock, and serve their pods whatever has become of the agent.
        for_agent = any(vendor.spec.register_key == REGISTER_KEY for vendor in self._vendors.of(demand.asks))
        while wanted:
            # Without a version to compare, the patch would overwrite whatever lock is there.
            if (view := self._views.get(node)) is None:
                await self._read(node)
                continue
            present = [view.locks[key] for key in _in_the_way(wanted) if key in view.locks]
            if other := next((lock for lock in present if lock.uid != pod.uid), None):
                with (
                    metrics.timed(metrics.LOCK_WAIT, stage="lock"),
                    child_span("wait for the lock", kind=SpanKind.INTERNAL),
                ):
                    await self._wait(node, other)
            elif not all(key in view.locks and view.locks[key].version >= pod.version for key in wanted):
                taken = await self._swap(node, view, _locks_for(pod, wanted))
                if taken and (view.confirmed is None or not for_agent):
                    return
            elif for_agent and view.unconfirmed:
                with (
                    metrics.timed(metrics.LOCK_WAIT, stage="agent"),
                    child_span("wait for the agent", kind=SpanKind.INTERNAL),
                ):
                    await self._wait_for_agent(node, view.locks[keys.LOCK])
            else:
                return

    async def run(self) -> None:
        async with aclosing(follow(self._kube, "/api/v1/nodes", KubeObject, metadata_only=True)) as notices:
            async for notice in notices:
                match notice:
                    case Listed(nodes, version):
                        for name in self._views.keys() - {node.metadata.name for node in nodes}:
                            self._set(name, None)
                        for node in nodes:
                            self._seen(node.metadata)
                        self.listed, self._deleted_at = True, int(version)
                    case Changed(node):
                        self._seen(node.metadata)
                    case Deleted(node):
                        self._deleted_at = node.metadata.version
                        self._set(node.metadata.name, None)

    async def _swap(self, node: str, view: _View, annotations: Mapping[str, str]) -> bool:
        """Writes the annotations, unless the node has changed since `view`."""
        patch = {"metadata": {"resourceVersion": str(view.version), "annotations": annotations}}
        try:
            self._told((await self._kube.patch(node_path(node), patch, KubeObject, accept=METADATA)).metadata)
        except Rejected as error:
            if error.status != 409:
                raise
            if self._views.get(node, view) is view:
                await self._read(node)
            return False
        return True

    async def _wait_for_agent(self, node: str, ours: Lock) -> None:
        """Returns once the lock is confirmed or gone. If the agent stays silent, a pause takes its place.

        No Binding has been sent under a lock that is not confirmed, so no plugin can need it.
        """
        clock, queue = asyncio.get_running_loop().time, self._queues[node]
        deadline = clock() + _CONFIRM_SECONDS
        while (view := self._views.get(node)) and view.locks.get(keys.LOCK) == ours and view.unconfirmed:
            if clock() < deadline:
                queue.changed.clear()
                await queue.head.wait_for(queue.changed, deadline)
            elif await self._swap(node, view, pause_annotations()):
                log.warning("the node's agent does not answer, so binding there is paused", node=node)

    async def _wait(self, node: str, lock: Lock) -> None:
        stuck_at = self._since[node, lock.key] + self._wait_seconds
        reread_at = asyncio.get_running_loop().time() + _REREAD_SECONDS
        queue = self._queues[node]
        queue.changed.clear()
        if await queue.head.wait_for(queue.changed, min(stuck_at, reread_at)):
            return
        await self._read(node)
        if (node, lock.key) in self._overdue():
            if lock.is_pause:
                raise LockStuck(
                    f"binding to node {node} has been paused for over {self._wait_seconds:g} s, "
                    "because its agent is restarting or does not answer"
                )
            holder = f"for pod {lock.namespace}/{lock.name}" if lock.name else f"by {lock.key}"
            raise LockStuck(
                f"node {node} has been locked {holder} for over "
                f"{self._wait_seconds:g} s; check the node's device plugin"
            )

    async def _read(self, node: str) -> None:
        self._told((await self._kube.get(node_path(node), KubeObject, accept=METADATA)).metadata)

    def _told(self, node: Metadata) -> None:
        """A reply that the node's deletion overtook would otherwise be kept for ever, with its lock."""
        if node.name in self._views or node.version > self._deleted_at:
            self._seen(node)

    def _seen(self, node: Metadata) -> None:
        known = self._views.get(node.name)
        if known is None or known.version < node.version:
            self._set(node.name, _View(node.version, read_locks(node.annotations), _confirmed(node)))
            if self.labels.get(node.name) != node.labels:
                self.labels[node.name] = node.labels
                self.relabelled += 1

    def _set(self, node: str, view: _View | None) -> None:
        old = self._views.pop(node, None)
        if view is not None:
            self._views[node] = view
        else:
            self.labels.pop(node, None)
        if old and view and old.confirmed != view.confirmed and node in self._queues:
            self._queues[node].changed.set()
        before, after = old.locks if old else {}, view.locks if view else {}
        for key in [key for key in before | after if before.get(key) != after.get(key)]:
            if (node, key) in self._overdue():
                self._on_unstuck()
            self._since.pop((node, key), None)
            if key in after:
                self._since[node, key] = asyncio.get_running_loop().time()
            if node in self._queues:
                self._queues[node].changed.set()

    def _overdue(self) -> list[tuple[str, str]]:
        return self._older_than(self._wait_seconds)

    def _older_than(self, seconds: float) -> list[tuple[str, str]]:
        limit = asyncio.get_running_loop().time() - seconds
        return list(takewhile(lambda lock: self._since[lock] <= limit, self._since))

    def _barring(self, demand: Demand, locks: Sequence[tuple[str, str]]) -> set[str]:
        if not locks:
            return set()
        in_the_way = _in_the_way(required_locks(self._vendors, demand.asks))
        return {node for node, key in locks if key in in_the_way}


def _locks_for(pod: Metadata, wanted: Sequence[str]) -> dict[str, str]:
    annotations: dict[str, str] = {}
    for key in wanted:
        annotations |= write_lock(timestamp(), pod.namespace, pod.name, pod.uid, pod.version, key)
    return annotations


def _confirmed(node: Metadata) -> str | None:
    if not confirms_locks(node.annotations.get(REGISTER_KEY, "")):
        return None
    return node.annotations.get(keys.LOCK_CONFIRMED, "")


def _in_the_way(wanted: Sequence[str]) -> Sequence[str]:
    """A plugin that has yet to serve the last pod would take the next pod's lock for its own."""
    return (*wanted, keys.VENDORS_LOCK) if keys.LOCK in wanted else wanted
