"""Makes kube-scheduler retry the pods that have been given room, by changing each.

kube-scheduler cannot see a hold, and its own retry may have come before the cycle had made one.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from tonnage.api.accounting import Release
from tonnage.bus.replica import Replica
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.claims import ClaimKind, State
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime.work_queue import KeyedTasks
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.queue.entry import Activations, PendingPod
from tonnage_scheduler.queue.pods import PendingPods

_TICK_SECONDS = 0.25
_REST_SECONDS = 0.02
_AT_ONCE = 64
# A replica that kube-scheduler may not be calling lets the other replica go first for this long.
STANDBY_SECONDS = 1.0
# kube-scheduler brings a new pod by itself.
_NEW_SECONDS = 2.0
_OTHERS_BIND_SECONDS = 10.0
# A pod that has stayed away for this long, with kube-scheduler idle, is held up by something that Tonnage
# cannot see.
ABSENT_SECONDS = 4.0
_IDLE_SECONDS = 1.0
_ABSENT_WHILE_BUSY_SECONDS = 60.0
_BUSY_SECONDS = 40.0


@dataclass
class Activator:
    """Looks after the waiting pods that hold cards, until each has come to filter or has given them up."""

    kube: Kube
    replica: Replica
    ledger_client: LedgerClient
    pending: PendingPods
    is_preempting: Callable[[str], bool]
    # The nodes on which such pods will take CPU and memory that kube-scheduler still believes to be free.
    planned_nodes: set[str] = field(default_factory=set)
    _wake: asyncio.Event = field(default_factory=asyncio.Event)
    _tasks: KeyedTasks = field(
        default_factory=partial(KeyedTasks, "activations", limit=_AT_ONCE, expected=KubeError)
    )

    def wake(self) -> None:
        """Have the waiting pods looked at now, since some may have been given cards."""
        self._wake.set()

    async def run(self) -> None:
        """Activate pods until cancelled."""
        async with self._tasks:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS if self.planned_nodes else None):
                        await self._wake.wait()
                self._wake.clear()
                self._look_after_holders()
                await asyncio.sleep(_REST_SECONDS)

    def activate(self, entry: PendingPod) -> None:
        """Make kube-scheduler retry a pod, unless that was done only just now."""
        if loop_time() >= entry.activations.not_before:
            self._tasks.start(entry.uid, partial(self._activate, entry))

    def reconsider(self, entry: PendingPod) -> None:
        """Release the hold that the cycle made for a pod, if the pod was not offered that node."""
        claim = self.replica.accounts.claims.get(entry.uid)
        if claim is not None and entry.attempt and claim.node not in (entry.offered or ()):
            self.ledger_client.release_later(Release(entry.uid, claim.node, entry.attempt))
            entry.expected_since, entry.attempt = None, ""
        elif claim is not None:
            # It holds cards that it cannot take yet, such as on a node whose lock is stuck.
            entry.activations.not_before = loop_time() + _TICK_SECONDS
            self.wake()

    def _look_after_holders(self) -> None:
        claims, now, nodes = self.replica.accounts.claims, loop_time(), set()
        for entry in list(self.pending.waiting.values()):
            claim = claims.get(entry.uid)
            if claim is None or claim.state is not State.HELD or now < entry.placed_until:
                continue
            nodes.add(claim.node)
            if claim.kind is ClaimKind.EARMARK or self.is_preempting(entry.uid):
                entry.expected_since = None
                continue
            if entry.expected_since is None:
                entry.expected_since, entry.activations.count = now, 0
            if self._is_absent(entry, now):
                self.ledger_client.release_later(Release(entry.uid, claim.node, entry.attempt))
                self._give_up_on(entry, claim.node)
            elif self._needs_activation(entry, now):
                self.activate(entry)
        self.planned_nodes = nodes

    def _give_up_on(self, entry: PendingPod, node: str) -> None:
        """Have a pod that did not come for its room rest, so that the next in turn gets the room."""
        if self.pending.called_at < (entry.expected_since or 0):
            self.pending.is_called = False
        entry.expected_since, entry.attempt, entry.activations = None, "", Activations()
        entry.backoff.fail([node], loop_time())
        if entry.pod.unschedulable and not entry.refused:
            # kube-scheduler has ruled the node out without a call, for a reason of its own.
            entry.record_unexplained(entry.unexplained | {node}, loop_time())
        # Its like may be held up too, and each would keep the room in turn. Any that comes ends its own rest.
        namespace, claims = entry.pod.metadata.namespace, self.replica.accounts.claims
        for other in self.pending.waiting.values():
            is_like = (other.pod.metadata.namespace, other.turn[0], other.demand) == (
                namespace,
                entry.turn[0],
                entry.demand,
            )
            if is_like and other is not entry and other.refused and other.uid not in claims:
                other.backoff.rests_until = max(
                    other.backoff.rests_until, entry.backoff.rests_until + ABSENT_SECONDS
                )
                self.activate(other)

    def _is_absent(self, entry: PendingPod, now: float) -> bool:
        waited, is_idle = now - (entry.expected_since or now), now >= self.pending.called_at + _IDLE_SECONDS
        return bool(entry.attempt) and waited >= (ABSENT_SECONDS if is_idle else _ABSENT_WHILE_BUSY_SECONDS)

    def _needs_activation(self, entry: PendingPod, now: float) -> bool:
        # While kube-scheduler is busy, a pod that is new or was activated is most likely in its queue.
        patience = _BUSY_SECONDS if now < self.pending.called_at + _IDLE_SECONDS else 0
        is_new = not (entry.refused or entry.pod.unschedulable or entry.is_gated)
        if is_new and unix_time() < entry.first_seen + _NEW_SECONDS + patience:
            return False
        if entry.activations.count and not entry.is_gated and now < entry.activations.not_before + patience:
            return False
        # Otherwise the pod is most likely in another replica's bind, which a change would disturb.
        return self.pending.is_called or now >= (entry.expected_since or now) + _OTHERS_BIND_SECONDS

    async def _activate(self, entry: PendingPod) -> None:
        entry.activations.record(loop_time())
        try:
            await (_lift_gate if entry.is_gated else activate_pod)(self.kube, entry.pod.metadata)
        except Absent:
            self.pending.forget(entry.uid)
        except KubeError:
            entry.activations.count = 0
            raise
        # The next in a large gang need not wait for a tick.
        self.wake()


async def activate_pod(kube: Kube, pod: Metadata) -> None:
    """Change the pod, which makes kube-scheduler move it from its unschedulable pods to its active queue."""
    patch = annotation_patch(pod.uid, _activation_annotation())
    await kube.patch(pod_path(pod.namespace, pod.name), patch, KubeObject, accept=METADATA, background=True)


async def _lift_gate(kube: Kube, pod: Metadata) -> None:
    """Remove the gates of a pod that has only Tonnage's. Kubernetes lets nobody add another meanwhile."""
    patch = {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": None}}
    await kube.patch(pod_path(pod.namespace, pod.name), patch, KubeObject, accept=METADATA, background=True)


def _activation_annotation() -> dict[str, str]:
    """Return an annotation with a value that is new each time, since an unchanged pod is not retried."""
    return {keys.WOKEN: uuid4().hex}
