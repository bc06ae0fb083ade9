"""Decides which waiting pods preempt, and whom. No filter waits for any of it."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from tonnage.accounts import eviction
from tonnage.accounts.charging import build_hold
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.accounting import Earmark, Reserve
from tonnage.kube.client import Kube, KubeError
from tonnage.kube.events import Recorder
from tonnage.model.bounded_dict import BoundedDict
from tonnage.runtime.work_queue import KeyedTasks
from tonnage.scheduling.planner import PlannerView
from tonnage.scheduling.preemption import Choice, VictimSelector
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.preemption.executor import PreemptionExecutor
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.queue.pods import QueuedPod
from tonnage_scheduler.steps import run_steps

_TICK_SECONDS = 0.25
# How long it is before a pod for which nobody could be evicted is looked at again.
_RETRY_SECONDS = 5.0
# An older offer may name a node that has since been cordoned or tainted.
_FRESH_SECONDS = 2.0
_AT_ONCE = 256


@dataclass
class PreemptionController:
    """Looks through the unschedulable pods for preemptors, and starts an executor for each."""

    kube: Kube
    queue: SchedulingQueue
    activator: Activator
    ledger_client: LedgerClient
    recorder: Recorder
    hold_seconds: float
    wait_seconds: float
    # By UID: until when a pod is not to be chosen as a victim again.
    _spared: BoundedDict[str, float] = field(default_factory=partial(BoundedDict, 65_536))
    _under_way: set[str] = field(default_factory=set)

    async def run(self) -> None:
        """Start preemptions until cancelled."""
        tasks = KeyedTasks("preemption", limit=_AT_ONCE, expected=KubeError)
        async with tasks:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                await self.queue.replica.synced.wait()
                hopeless = set()
                for queued in self._candidates():
                    meta = queued.pod.metadata
                    shape = meta.namespace, queued.demand, queued.offered, queued.priority
                    if shape in hopeless:
                        queued.preempt_after = loop_time() + _RETRY_SECONDS
                    elif not await self._try_to_preempt(queued, tasks):
                        hopeless.add(shape)

    def _candidates(self) -> list[QueuedPod]:
        """Return the pods that are due a look and might preempt, highest priority first.

        Every pod that was due is put off until its next look, whether or not it is returned.
        """
        now, waiting = loop_time(), self.queue.pending.unschedulable.values()
        due = [
            queued
            for queued in waiting
            if now >= queued.preempt_after and queued.pod.metadata.uid not in self._under_way
        ]
        claims = self.queue.replica.accounts.claims.values()
        lowest = min((claim.priority for claim in claims if claim.grants), default=0) if due else 0
        for queued in due:
            queued.preempt_after = now + _RETRY_SECONDS
        able = (
            queued
            for queued in due
            if eviction.outranks(queued.priority, lowest) and eviction.may_preempt(queued.pod.spec)
        )
        return sorted(able, key=lambda queued: -queued.priority)

    async def _try_to_preempt(self, queued: QueuedPod, tasks: KeyedTasks) -> bool:
        """Start a preemption, or first fetch the pod a fresh offer. Return False if none would help."""
        meta, fresh = queued.pod.metadata, loop_time() <= queued.refused_at + _FRESH_SECONDS
        if len(self._under_way) >= _AT_ONCE or (choice := await self._choose_victims(queued)) is None:
            return False
        if not fresh or queued.offered is None:
            queued.preempt_after, queued.awaits_offer_to_preempt = loop_time() + _RETRY_SECONDS, True
            if queued.backoff.is_due(loop_time()):
                await self.activator.activate(queued)
            return True
        seconds, attempt = self.hold_seconds, self.ledger_client.new_attempt()
        reservation = Reserve(
            meta.uid, meta.namespace, meta.name, choice.node, queued.demand, seconds, attempt
        )
        request = Earmark(reservation, tuple(victim.uid for victim in choice.victims))
        executor = PreemptionExecutor(
            self.kube,
            self.queue.replica,
            self.ledger_client,
            self.recorder,
            self._spared,
            self.wait_seconds,
            queued.pod,
            request,
        )
        if await executor.earmark():
            tasks.start(meta.uid, partial(self._execute, queued, executor, tasks))
        else:
            queued.preempt_after = loop_time() + 4 * _TICK_SECONDS
        return True

    async def _choose_victims(self, queued: QueuedPod) -> Choice | None:
        """Return a node and the pods to evict for the pod, or None if evicting is useless or needless."""
        planner, meta = self.queue.replica.planner, queued.pod.metadata
        accounts = planner.accounts
        offered = frozenset(accounts.nodes) if queued.offered is None else queued.offered
        offered -= self.queue.nodes.stuck(queued.demand)
        if (earmark := accounts.claims.get(meta.uid)) is not None:
            # An earlier process, or an earlier writer, began this preemption.
            victims = [accounts.claims[uid] for uid in earmark.victims if uid in accounts.claims]
            return Choice(earmark.node, victims) if victims and earmark.node in offered else None
        if self._once_victims_end().plan(meta.uid, meta.namespace, queued.demand, offered):
            return None
        now = loop_time()
        spared = accounts.victims.keys() | {uid for uid, until in self._spared.items() if until > now}
        snapshot = ClusterSnapshot.of(accounts, planner.vendors, meta.namespace, queued.demand.traits)
        return await run_steps(
            VictimSelector(snapshot, queued.demand, queued.priority).choose(offered, spared)
        )

    def _once_victims_end(self) -> PlannerView:
        """Return a planner for when the preemptions under way have ended. What they leave may be enough."""
        planner, waiting = self.queue.replica.planner, self.queue.pending.unschedulable
        accounts = planner.accounts
        what_if = planner.what_if(without=accounts.victims)
        for uid in sorted(set(accounts.victims.values()) & waiting.keys()):
            earmark = accounts.claims[uid]
            request = Reserve(uid, earmark.namespace, earmark.name, earmark.node, waiting[uid].demand)
            what_if.assume(build_hold(accounts, planner.vendors.quota_charges, request, earmark.grants))
        return what_if

    async def _execute(self, queued: QueuedPod, executor: PreemptionExecutor, tasks: KeyedTasks) -> None:
        uid = queued.pod.metadata.uid
        self._under_way.add(uid)
        try:
            await executor.evict_and_wait()
        finally:
            self._under_way.discard(uid)
            queued.preempt_after = 0
        if rest := executor.gang_members_left():
            tasks.start(f"{uid}/{rest[0].uid}", executor.evict_gang_members_left)
