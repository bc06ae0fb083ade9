"""Clears node locks that no device plugin will need, so that one lost pod does not close a node."""

import asyncio
from collections.abc import Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from math import inf

import structlog

from tonnage.deviceplugin.node_lock import Lock, read_locks, spent
from tonnage.deviceplugin.pods import read_pod
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, node_path, pod_path
from tonnage.kube.pause import LOCK_EXPIRY
from tonnage.model import keys
from tonnage.model.claims import State
from tonnage.model.objects import KubeObject, Metadata, Pod
from tonnage.runtime.work_queue import KeyedTasks
from tonnage.vendors.registry import Vendors
from tonnage_accounting.settler import Settler
from tonnage_accounting.writer import Writer

log = structlog.get_logger()

_TICK_SECONDS = 0.1
# Long enough for a live scheduler to follow its lock with a commit.
_GRACE_SECONDS = 3.0
# A kubelet may be allocating for a pod that was deleted by force. While the lock stands, that fails;
# under the next pod's lock, it would take the next pod's slice.
_VANISHED_SECONDS = 2.0
# A plugin reports success and then unlocks. To clear the lock between the two would only race it.
_UNLOCK_SECONDS = 1.0
# Once one of a pod's plugins has unlocked, the others have this long to find the pod without a lock.
_STRAGGLER_SECONDS = 5.0
# HAMi's own rule for Cambricon's lock, kept for one that Tonnage did not take.
_FOREIGN_MLU_EXPIRY = timedelta(minutes=2)


@dataclass(slots=True)
class _Locked:
    lock: Lock
    node_version: str
    first_seen: float
    ask_at: float  # when to put the question to the API server, if the ledger has no answer
    vanished_at: float = inf
    allocated_at: float = inf
    alone_since: float = inf  # when HAMi's lock was first seen to be gone from beside it


class LockReaper:
    def __init__(self, kube: Kube, writer: Writer, settler: Settler, vendors: Vendors) -> None:
        self._kube = kube
        self._writer = writer
        self._settler = settler
        self._vendors = vendors
        # By node, then by the lock's key.
        self._locked: dict[str, dict[str, _Locked]] = {}
        self._jobs = KeyedTasks("unlock", limit=32, expected=KubeError)

    @property
    def locks(self) -> list[tuple[str, Lock]]:
        return [(node, locked.lock) for node, some in self._locked.items() for locked in some.values()]

    def seen(self, node: Metadata) -> None:
        before, locks = self._locked.pop(node.name, {}), read_locks(node.annotations)
        now = asyncio.get_running_loop().time()
        for key, lock in locks.items():
            locked = before.get(key)
            if locked is None or locked.lock != lock:
                locked = _Locked(lock, "", now, ask_at=now + _GRACE_SECONDS if lock.uid else now)
            locked.node_version = node.resource_version
            if key == keys.VENDORS_LOCK and keys.LOCK not in locks:
                locked.alone_since = min(locked.alone_since, now)
            self._locked.setdefault(node.name, {})[key] = locked

    def gone(self, node: str) -> None:
        self._locked.pop(node, None)

    def keep_only(self, nodes: Set[str]) -> None:
        self._locked = {name: locked for name, locked in self._locked.items() if name in nodes}

    async def run(self) -> None:
        async with self._jobs:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                now = asyncio.get_running_loop().time()
                for node, some in self._locked.items():
                    for locked in some.values():
                        self._look_at(node, locked, now)

    def _look_at(self, node: str, locked: _Locked, now: float) -> None:
        if why := self._known_spent(node, locked, now):
            self._jobs.start(node, partial(self._clear, node, locked, why))
        elif now >= locked.ask_at and locked.lock.name and not self._has_claim(node, locked.lock):
            self._jobs.start(node, partial(self._investigate, node, locked))

    def _known_spent(self, node: str, locked: _Locked, now: float) -> str | None:
        lock, ledger = locked.lock, self._writer.ledger
        if not lock.uid:
            return _expired(lock, timedelta(seconds=now - locked.first_seen))
        if ledger.saw_end(lock.uid):
            return "its pod has ended"
        if ledger.knows_gone(lock.uid):
            locked.vanished_at, locked.ask_at = min(locked.vanished_at, now), inf
            return "its pod is gone" if now >= locked.vanished_at + _VANISHED_SECONDS else None
        pod = ledger.pod_info(lock.uid)
        if pod and pod.node and now >= locked.alone_since + _STRAGGLER_SECONDS:
            return "its pod's other plugins have had their time"
        if pod and pod.node == node and pod.allocated and not pod.started:
            locked.allocated_at = min(locked.allocated_at, now)
            if now < locked.allocated_at + _UNLOCK_SECONDS:
                return None
        return spent(lock, node, pod) if pod else None

    def _has_claim(self, node: str, lock: Lock) -> bool:
        claim = self._writer.ledger.accounts.claims.get(lock.uid)
        return claim is not None and claim.node == node and claim.state is not State.HELD

    async def _investigate(self, node: str, locked: _Locked) -> None:
        lock, now = locked.lock, asyncio.get_running_loop().time()
        locked.ask_at = now + _GRACE_SECONDS
        named = Metadata(lock.name, lock.namespace, lock.uid)
        pod = await self._read(named)
        why = self._verdict(node, lock, pod)
        if not why and pod and not pod.spec.node_name and now >= locked.first_seen + _GRACE_SECONDS:
            # Whoever took the lock has gone quiet. Once settled, no Binding of ours can land under it.
            pod = await self._settler.settle(named)
            why = "it was abandoned" if pod and not pod.spec.node_name else self._verdict(node, lock, pod)
        if why:
            await self._clear(node, locked, why)

    def _verdict(self, node: str, lock: Lock, pod: Pod | None) -> str | None:
        return "its pod is gone" if pod is None else spent(lock, node, read_pod(self._vendors, pod))

    async def _read(self, pod: Metadata) -> Pod | None:
        try:
            return await self._kube.get(pod_path(pod.namespace, pod.name), Pod)
        except Absent:
            return None

    async def _clear(self, node: str, locked: _Locked, why: str) -> None:
        # With the version at which this very lock was seen, it cannot clear a lock taken since.
        patch = {"metadata": {"resourceVersion": locked.node_version, "annotations": {locked.lock.key: None}}}
        try:
            await self._kube.patch(node_path(node), patch, KubeObject, accept=METADATA)
        except Rejected as error:
            if not isinstance(error, Absent) and error.status != 409:
                raise
            return
        log.info("lock cleared", node=node, pod=f"{locked.lock.namespace}/{locked.lock.name}", why=why)
        if self._locked.get(node, {}).get(locked.lock.key) is locked:
            del self._locked[node][locked.lock.key]


def _expired(lock: Lock, watched_for: timedelta) -> str | None:
    try:
        age = datetime.now(UTC) - datetime.fromisoformat(lock.time)
    except ValueError:
        return "it is malformed, and would fail every plugin that reads it"
    expiry = _FOREIGN_MLU_EXPIRY if lock.key == keys.MLU_LOCK else LOCK_EXPIRY
    return "it has expired" if max(age, watched_for) > expiry else None
