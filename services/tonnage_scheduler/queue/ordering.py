"""The order in which unschedulable pods get the cards and quota that come free."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from tonnage.accounts.changes import Change, ClaimChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.bus.replica import Replica
from tonnage.scheduling.planner import Plan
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

    def plan(self, queued: QueuedPod) -> Plan | None:
        """Return where the pod would fit now, or None after remembering that it fits nowhere."""
        meta, offered = queued.pod.metadata, queued.offered
        if offered is None:
            offered = self.pending.intern_nodes(self.replica.accounts.nodes)
        stuck = self.nodes.stuck(queued.demand)
        outcome = self.replica.planner.plan_again(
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
        chosen: list[QueuedPod] = []
        seats: list[Change] = []
        tries = self._tries(due, absent, chosen)
        while True:
            with self.replica.accounts.what_if(seats) as suppose:
                tried = _seat(tries, _TRIES_AT_ONCE, suppose, seats)
            if tried < _TRIES_AT_ONCE:
                break
            await asyncio.sleep(_REST_SECONDS)
        self.activating = bool(chosen or absent)
        return chosen

    @contextmanager
    def behind(self, priority: int) -> Iterator[list[QueuedPod]]:
        """Hide the cards that pods of higher priority are about to be offered, and yield those pods.

        kube-scheduler tries such a pod first, but often before the replica has heard that the cards are free.
        """
        ahead = []
        if priority < self.pending.top_priority and (self.activating or self.capacity_freed.is_set()):
            now, waiting = loop_time(), self.pending.unschedulable.values()
            ahead = [queued for queued in waiting if queued.priority > priority and queued.is_expected(now)]
        chosen: list[QueuedPod] = []
        with self.replica.accounts.what_if() as suppose:
            if ahead:
                ahead.sort(key=lambda queued: -queued.priority)
                _seat(self._tries(ahead, 0, chosen), _TRIES_IN_A_FILTER, suppose, [])
            yield chosen

    def _tries(
        self, entries: Iterable[QueuedPod], standing: int, chosen: list[QueuedPod]
    ) -> Iterator[Change | None]:
        """Adds those that fit to `chosen`, and yields the cards that each would take, if any.

        The first `standing` of them take none.
        """
        hopeless = set()
        for queued in entries:
            meta = queued.pod.metadata
            shape = meta.namespace, queued.demand, queued.offered
            if shape in hopeless or meta.uid not in self.pending.unschedulable:
                continue
            seat = None
            if (plan := self.plan(queued)) is None:
                hopeless.add(shape)
            else:
                chosen.append(queued)
                if len(chosen) == BATCH:
                    return
                # Without its offer, there is no telling whether kube-scheduler would allow that node.
                if len(chosen) > standing and queued.offered is not None:
                    request = Reserve(meta.uid, meta.namespace, meta.name, plan.node, queued.demand)
                    accounts = self.replica.accounts
                    seat = ClaimChange(
                        meta.uid, build_hold(accounts, self.vendors.quota_charges, request, plan.grants)
                    )
            yield seat


def _seat(
    tries: Iterator[Change | None], most: int, suppose: Callable[[Change], None], seats: list[Change]
) -> int:
    """Supposes each seat taken before the next pod is tried. Returns how many were tried."""
    count = 0
    for seat in islice(tries, most):
        count += 1
        if seat is not None:
            suppose(seat)
            seats.append(seat)
    return count
