"""The order in which waiting pods get the room that comes free."""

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
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.queue.pods import PendingPods, QueuedPod

BATCH = 64
# Thousands of pods may wait, no two alike, and no filter is answered while they are tried.
_TRIES_AT_ONCE = 64
_REST_SECONDS = 0.02
_TRIES_IN_A_FILTER = 256


@dataclass
class SchedulingQueue:
    vendors: Vendors
    replica: Replica
    locks: NodeLocks
    pending: PendingPods
    more_room: asyncio.Event
    # Some pod that fits is being looked for, or has been woken and has not come back.
    moving: bool = False

    def plan(self, entry: QueuedPod) -> Plan | None:
        planner, meta = self.replica.planner, entry.pod.metadata
        offered = self.pending.shared(planner.accounts.nodes) if entry.offered is None else entry.offered
        stuck = self.locks.stuck(entry.demand)
        found = planner.plan_again(meta.uid, meta.namespace, entry.demand, offered, stuck, entry.nowhere)
        if isinstance(found, Plan):
            return found
        entry.nowhere = found
        return None

    async def to_wake(self) -> list[QueuedPod]:
        """As many as fit together, so that room for one does not wake a thousand."""
        now = asyncio.get_running_loop().time()
        entries = self.pending.waiting.values()
        due = sorted((e for e in entries if now >= e.wake_after), key=lambda e: (e.wakes, -e.priority))
        # A pod that was woken and stays away may never come, so each such pod lets one more be tried.
        absent = sum(entry.wakes > 0 for entry in entries)
        self.moving = True
        chosen: list[QueuedPod] = []
        seats: list[Change] = []
        tries = self._tries(due, absent, chosen)
        while True:
            with self.replica.planner.accounts.what_if(seats) as suppose:
                tried = _seat(tries, _TRIES_AT_ONCE, suppose, seats)
            if tried < _TRIES_AT_ONCE:
                break
            await asyncio.sleep(_REST_SECONDS)
        self.moving = bool(chosen or absent)
        return chosen

    @contextmanager
    def behind(self, priority: int) -> Iterator[list[QueuedPod]]:
        """Within it, the replica has no room that a more important pod is about to be offered.

        kube-scheduler tries that pod first, but often before the replica has heard that the room is free.
        """
        ahead = []
        if priority < self.pending.top_priority and (self.moving or self.more_room.is_set()):
            now = asyncio.get_running_loop().time()
            ahead = [e for e in self.pending.waiting.values() if e.priority > priority and e.expected(now)]
        chosen: list[QueuedPod] = []
        with self.replica.planner.accounts.what_if() as suppose:
            if ahead:
                ahead.sort(key=lambda entry: -entry.priority)
                _seat(self._tries(ahead, 0, chosen), _TRIES_IN_A_FILTER, suppose, [])
            yield chosen

    def _tries(
        self, entries: Iterable[QueuedPod], standing: int, chosen: list[QueuedPod]
    ) -> Iterator[Change | None]:
        """Adds those that fit to `chosen`, and yields the cards that each would take, if any.

        The first `standing` of them take none.
        """
        hopeless = set()
        for entry in entries:
            meta = entry.pod.metadata
            shape = meta.namespace, entry.demand, entry.offered
            if shape in hopeless or meta.uid not in self.pending.waiting:
                continue
            seat = None
            if (plan := self.plan(entry)) is None:
                hopeless.add(shape)
            else:
                chosen.append(entry)
                if len(chosen) == BATCH:
                    return
                # Without its offer, there is no telling whether kube-scheduler would allow that node.
                if len(chosen) > standing and entry.offered is not None:
                    request = Reserve(meta.uid, meta.namespace, meta.name, plan.node, entry.demand)
                    accounts = self.replica.planner.accounts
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
