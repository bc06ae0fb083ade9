"""Clears node locks that no device plugin will need, so that one lost pod does not close a node."""

import asyncio
from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from math import inf

import structlog

from tonnage.deviceplugin.node_lock import Lock, read_locks, why_spent
from tonnage.deviceplugin.pods import read_pod
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, node_path, pod_path
from tonnage.kube.pause import LOCK_EXPIRY
from tonnage.model import keys
from tonnage.model.claims import State
from tonnage.model.objects import KubeObject, Metadata, Pod
from tonnage.model.pod_info import PodInfo
from tonnage.runtime.clock import utc_now
from tonnage.runtime.work_queue import KeyedTasks
from tonnage.vendors.registry import Vendors
from tonnage_accounting.settler import Settler
from tonnage_accounting.writer import Writer

log = structlog.get_logger()

_TICK_SECONDS = 0.1
# Long enough for a live scheduler to follow its lock with a commit.
_GRACE_SECONDS = 3.0
_VANISHED_SECONDS = 2.0
# A plugin reports success and then unlocks. To clear the lock between the two would only race it.
_UNLOCK_SECONDS = 1.0
# Once one of a pod's plugins has unlocked, the others have this long to find the pod without a lock.
_STRAGGLER_SECONDS = 5.0
# HAMi's own rule for Cambricon's lock, kept for one that Tonnage did not take.
_FOREIGN_MLU_EXPIRY = timedelta(minutes=2)


@dataclass(slots=True)
class _TrackedLock:
    """A lock that a node has, and the times at which the reaper first noticed each sign of its end."""

    lock: Lock
    node_version: str
    first_seen: float
    ask_at: float  # when to put the question to the API server, if the ledger has no answer
    vanished_at: float = inf
    allocated_at: float = inf
    alone_since: float = inf  # when HAMi's lock was first seen to be gone from beside this one


class LockReaper:
    """Follows every node's locks, and clears each lock that is proved to be of no more use."""

    def __init__(self, kube: Kube, writer: Writer, settler: Settler, vendors: Vendors) -> None:
        self._kube = kube
        self._writer = writer
        self._settler = settler
        self._vendors = vendors
        # By node, then by the lock's key.
        self._tracked: dict[str, dict[str, _TrackedLock]] = {}
        self._tasks = KeyedTasks("unlock", limit=32, expected=KubeError)

    @property
    def locks(self) -> list[tuple[str, Lock]]:
        """Every lock that is known, each with the name of its node."""
        return [
            (node, tracked.lock)
            for node, node_locks in self._tracked.items()
            for tracked in node_locks.values()
        ]

    def node_seen(self, node: Metadata) -> None:
        """Track the locks in the node's annotations. A lock that has not changed keeps its times."""
        before, locks = self._tracked.pop(node.name, {}), read_locks(node.annotations)
        now = asyncio.get_running_loop().time()
        for key, lock in locks.items():
            tracked = before.get(key)
            if tracked is None or tracked.lock != lock:
                tracked = _TrackedLock(lock, "", now, ask_at=now + _GRACE_SECONDS if lock.uid else now)
            tracked.node_version = node.resource_version
            if key == keys.VENDORS_LOCK and keys.LOCK not in locks:
                tracked.alone_since = min(tracked.alone_since, now)
            self._tracked.setdefault(node.name, {})[key] = tracked

    def node_gone(self, node: str) -> None:
        """Stop tracking the locks of a node that was deleted."""
        self._tracked.pop(node, None)

    def keep_only(self, nodes: Set[str]) -> None:
        """Stop tracking the locks of all nodes but these, which a fresh list has shown."""
        self._tracked = {name: tracked for name, tracked in self._tracked.items() if name in nodes}

    async def run(self) -> None:
        """Check every tracked lock on each tick, until cancelled."""
        async with self._tasks:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                now = asyncio.get_running_loop().time()
                for node, node_locks in self._tracked.items():
                    for tracked in node_locks.values():
                        self._check(node, tracked, now)

    def _check(self, node: str, tracked: _TrackedLock, now: float) -> None:
        if why := self._why_known_spent(node, tracked, now):
            self._tasks.start(node, partial(self._clear, node, tracked, why))
        elif now >= tracked.ask_at and tracked.lock.name and not self._has_claim(node, tracked.lock):
            self._tasks.start(node, partial(self._investigate, node, tracked))

    def _why_known_spent(self, node: str, tracked: _TrackedLock, now: float) -> str | None:
        """Return why the lock can be cleared, if the ledger and the clock are enough to tell."""
        lock, ledger = tracked.lock, self._writer.ledger
        if not lock.uid:
            return _expired(lock, timedelta(seconds=now - tracked.first_seen))
        if ledger.saw_end(lock.uid):
            return "its pod has ended"
        if ledger.knows_gone(lock.uid):
            tracked.vanished_at, tracked.ask_at = min(tracked.vanished_at, now), inf
            return None if _kubelet_may_be_allocating(tracked, now) else "its pod is gone"
        pod = ledger.pod_info(lock.uid)
        if pod and pod.node and now >= tracked.alone_since + _STRAGGLER_SECONDS:
            return "its pod's other plugins have had their time"
        if pod and pod.node == node and pod.allocated and not pod.started:
            tracked.allocated_at = min(tracked.allocated_at, now)
            if now < tracked.allocated_at + _UNLOCK_SECONDS:
                return None
        return _why_spent_by_watch(lock, node, pod)

    def _has_claim(self, node: str, lock: Lock) -> bool:
        claim = self._writer.ledger.accounts.claims.get(lock.uid)
        return claim is not None and claim.node == node and claim.state is not State.HELD

    async def _investigate(self, node: str, tracked: _TrackedLock) -> None:
        """Ask the API server about a lock whose pod has no claim, and clear the lock if it is abandoned.

        A scheduler that died between lock and commit would otherwise keep the node closed.
        """
        lock, now = tracked.lock, asyncio.get_running_loop().time()
        tracked.ask_at = now + _GRACE_SECONDS
        named = Metadata(lock.name, lock.namespace, lock.uid)
        pod = await self._read_pod(named)
        why = self._why_spent(node, lock, pod)
        if not why and pod and not pod.spec.node_name and now >= tracked.first_seen + _GRACE_SECONDS:
            # Whoever took the lock has gone quiet.
            pod = await self._prevent_binding(named)
            why = "it was abandoned" if pod and not pod.spec.node_name else self._why_spent(node, lock, pod)
        if why:
            await self._clear(node, tracked, why)

    async def _prevent_binding(self, pod: Metadata) -> Pod | None:
        """Settle the pod of an abandoned lock, so that no Binding of ours can land after the unlock."""
        return await self._settler.settle(pod)

    def _why_spent(self, node: str, lock: Lock, pod: Pod | None) -> str | None:
        return "its pod is gone" if pod is None else why_spent(lock, node, read_pod(self._vendors, pod))

    async def _read_pod(self, pod: Metadata) -> Pod | None:
        try:
            return await self._kube.get(pod_path(pod.namespace, pod.name), Pod)
        except Absent:
            return None

    async def _clear(self, node: str, tracked: _TrackedLock, why: str) -> None:
        try:
            await self._kube.patch(node_path(node), _unlock_patch(tracked), KubeObject, accept=METADATA)
        except Rejected as error:
            if not isinstance(error, Absent) and error.status != 409:
                raise
            return
        log.info("lock cleared", node=node, pod=f"{tracked.lock.namespace}/{tracked.lock.name}", why=why)
        if self._tracked.get(node, {}).get(tracked.lock.key) is tracked:
            del self._tracked[node][tracked.lock.key]


def _unlock_patch(tracked: _TrackedLock) -> dict[str, object]:
    """Return the patch that clears a lock. It names the node's version, so it cannot clear a newer lock."""
    return {"metadata": {"resourceVersion": tracked.node_version, "annotations": {tracked.lock.key: None}}}


def _kubelet_may_be_allocating(tracked: _TrackedLock, now: float) -> bool:
    """Return whether a kubelet may still be allocating for the lock's pod, which was deleted by force.

    While the lock stands, that allocation fails. Under the next pod's lock it would take that pod's slice.
    """
    return now < tracked.vanished_at + _VANISHED_SECONDS


def _why_spent_by_watch(lock: Lock, node: str, pod: PodInfo | None) -> str | None:
    """Return why the ledger's newest view of the lock's pod proves the lock to be spent, if it does."""
    return why_spent(lock, node, pod) if pod else None


def _expired(lock: Lock, watched_for: timedelta) -> str | None:
    """Return why a lock that Tonnage did not take can be cleared: it is malformed, or too old."""
    try:
        age = utc_now() - datetime.fromisoformat(lock.time)
    except ValueError:
        return "it is malformed, and would fail every plugin that reads it"
    expiry = _FOREIGN_MLU_EXPIRY if lock.key == keys.MLU_LOCK else LOCK_EXPIRY
    return "it has expired" if max(age, watched_for) > expiry else None
