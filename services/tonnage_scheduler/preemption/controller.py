"""Decides which waiting pods preempt, and whom. No filter waits for any of it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from tonnage.accounts import eviction
from tonnage.accounts.charging import Seat, build_hold
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.accounting import Reserve
from tonnage.runtime.clock import utc_now
from tonnage.scheduling.planner import PlannerView
from tonnage.scheduling.preemption import Choice, VictimSelector
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.preemption.executor import Preemptions
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.queue.pods import PendingPods, QueuedPod
from tonnage_scheduler.steps import run_steps

_TICK_SECONDS = 0.25
# How long it is before a pod for which nobody could be evicted is looked at again.
_RETRY_SECONDS = 5.0
# An older offer may name a node that has since been cordoned or tainted.
_FRESH_SECONDS = 2.0


@dataclass
class PreemptionController:
    """Looks through the unschedulable pods for preemptors, and starts a preemption for each."""

    queue: SchedulingQueue
    activator: Activator
    preemptions: Preemptions
    min_runtime: float

    async def run(self) -> None:
        """Start preemptions until cancelled."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self.queue.replica.synced.wait()
            hopeless = set()
            for queued in self._candidates():
                meta = queued.pod.metadata
                shape = meta.namespace, queued.demand, queued.offered, queued.priority
                if shape in hopeless:
                    queued.preempt_after = loop_time() + _RETRY_SECONDS
                elif not await self._try_to_preempt(queued):
                    hopeless.add(shape)

    def _candidates(self) -> list[QueuedPod]:
        """Return the pods that are due a look and might preempt, highest priority first.

        Every pod that was due is put off until its next look, whether or not it is returned.
        """
        now, waiting = loop_time(), self.queue.pending.unschedulable.values()
        due = [
            queued
            for queued in waiting
            if now >= queued.preempt_after and not self.preemptions.under_way(queued.pod.metadata.uid)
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

    async def _try_to_preempt(self, queued: QueuedPod) -> bool:
        """Start a preemption, or first fetch the pod a fresh offer. Return False if none would help."""
        meta, fresh = queued.pod.metadata, loop_time() <= queued.refused_at + _FRESH_SECONDS
        if (choice := await self._choose_victims(queued)) is None:
            return False
        if not fresh or queued.offered is None:
            queued.preempt_after, queued.awaits_offer_to_preempt = loop_time() + _RETRY_SECONDS, True
            if queued.backoff.is_due(loop_time()):
                await self.activator.activate(queued)
            return True
        planner, request = (
            self.queue.replica.planner,
            Reserve(meta.uid, meta.namespace, meta.name, choice.node, queued.demand),
        )
        # With no cards proposed, the writer chooses them.
        seat = Seat(build_hold(planner.accounts, planner.vendors.quota_charges, request, ()), queued.demand)
        victims = [eviction.Victim.of(claim) for claim in choice.victims]
        if not await self.preemptions.start([seat], [queued.pod], victims, whole_gang=False):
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
        spared = accounts.victims.keys() | self.preemptions.spared(loop_time())
        since = eviction.protected_since(utc_now().timestamp(), self.min_runtime)
        snapshot = ClusterSnapshot.of(accounts, planner.vendors, meta.namespace, queued.demand.traits)
        return await run_steps(
            VictimSelector(snapshot, queued.demand, queued.priority, since).choose(offered, spared)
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


def look_again(pending: PendingPods, uids: Sequence[str]) -> None:
    """Make the pods whose preemption has ended due for another look, if they still wait."""
    for queued in filter(None, map(pending.unschedulable.get, uids)):
        queued.preempt_after = 0
