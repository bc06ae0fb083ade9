"""The order in which unschedulable pods get the cards and quota that come free."""

import asyncio
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.bus.replica import Replica
from tonnage.model.claims import Claim
from tonnage.scheduling.planner import Plan, PlannerView, WhatIfPlanner
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.pods import PendingPods, QueuedPod

# The most pods that are activated at once.
BATCH = 64
# Thousands of pods may wait, no two alike, and no filter is answered while they are tried.
_TRIES_AT_ONCE = 64
_REST_SECONDS = 0.02
_TRIES_IN_A_FILTER = 256


@dataclass
class _Selection:
    """The pods found so far that fit together, out of those that are being tried in turn."""

    untried: Iterator[QueuedPod]
    # The first this many pods that fit are chosen without taking any cards from later ones.
    without_cards: int = 0
    chosen: list[QueuedPod] = field(default_factory=list)
    holds: list[Claim] = field(default_factory=list)  # what the chosen pods would take
    hopeless: set[Hashable] = field(default_factory=set)  # the shapes of pods that did not fit


@dataclass
class SchedulingQueue:
    """Decides which unschedulable pods to activate, and keeps other pods from taking their cards."""

    vendors: Vendors
    replica: Replica
    nodes: NodeWatch
    pending: PendingPods
    # Set whenever something has happened that could let an unschedulable pod fit.
    capacity_freed: asyncio.Event
    # Some pod that fits is being looked for, or has been activated and has not come back.
    activating: bool = False

    def plan(self, queued: QueuedPod, planner: PlannerView | None = None) -> Plan | None:
        """Return where the pod would fit now, or None after remembering that it fits nowhere."""
        meta, offered = queued.pod.metadata, queued.offered
        if offered is None:
            offered = self.pending.intern_nodes(self.replica.accounts.nodes)
        stuck = self.nodes.stuck(queued.demand)
        outcome = (planner or self.replica.planner).plan_again(
            meta.uid, meta.namespace, queued.demand, offered, stuck, queued.memo
        )
        if isinstance(outcome, Plan):
            return outcome
        queued.memo = outcome
        return None

    async def pods_to_activate(self) -> list[QueuedPod]:
        """Return as many pods as fit together, so that one free card does not activate a thousand.

        Those with the fewest unanswered activations go first, then higher priority, then the longest wait.
        """
        now, waiting = loop_time(), self.pending.unschedulable.values()
        due = [queued for queued in waiting if queued.backoff.is_due(now)]
        due.sort(key=lambda queued: (queued.backoff.activations, -queued.priority))
        # A pod that was activated and stays away may never come, so each such pod lets one more be tried.
        absent = sum(queued.backoff.activations > 0 for queued in waiting)
        self.activating = True
        selection = _Selection(iter(due), without_cards=absent)
        while True:
            what_if = self._assuming(selection.holds)
            if self._select(selection, what_if, _TRIES_AT_ONCE):
                break
            await asyncio.sleep(_REST_SECONDS)
        self.activating = bool(selection.chosen or absent)
        return selection.chosen

    def behind(self, priority: int) -> PlannerView:
        """Return a planner that lacks the cards which pods of higher priority are about to be offered.

        It is the replica's own planner if there are no such cards. kube-scheduler tries such a pod first, but
        often before the replica has heard that the cards are free.
        """
        if priority >= self.pending.top_priority or not (self.activating or self.capacity_freed.is_set()):
            return self.replica.planner
        now, waiting = loop_time(), self.pending.unschedulable.values()
        ahead = [queued for queued in waiting if queued.priority > priority and queued.is_expected(now)]
        ahead.sort(key=lambda queued: -queued.priority)
        selection, what_if = _Selection(iter(ahead)), self.replica.planner.what_if()
        self._select(selection, what_if, _TRIES_IN_A_FILTER)
        return what_if if selection.holds else self.replica.planner

    def _assuming(self, holds: Iterable[Claim]) -> WhatIfPlanner:
        """Return a what-if with these holds, on the replica's present planner, which a reload replaces."""
        what_if = self.replica.planner.what_if()
        for hold in holds:
            what_if.assume(hold)
        return what_if

    def _select(self, selection: _Selection, what_if: WhatIfPlanner, max_tries: int) -> bool:
        """Try up to `max_tries` more pods, each beside the earlier holds, and return whether that is all."""
        tries = 0
        for queued in selection.untried:
            meta = queued.pod.metadata
            shape = meta.namespace, queued.demand, queued.offered
            if shape in selection.hopeless or meta.uid not in self.pending.unschedulable:
                continue
            if (plan := self.plan(queued, what_if)) is None:
                selection.hopeless.add(shape)
            else:
                selection.chosen.append(queued)
                if len(selection.chosen) == BATCH:
                    break
                # Without its offer, there is no telling whether kube-scheduler would allow that node.
                if len(selection.chosen) > selection.without_cards and queued.offered is not None:
                    request = Reserve(meta.uid, meta.namespace, meta.name, plan.node, queued.demand)
                    hold = build_hold(what_if.accounts, self.vendors.quota_charges, request, plan.grants)
                    what_if.assume(hold)
                    selection.holds.append(hold)
            tries += 1
            if tries == max_tries:
                return False
        return True
