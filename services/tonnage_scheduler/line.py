"""The order in which waiting pods get the room that comes free."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tonnage.bus.replica import Replica
from tonnage.ledger.books import Claim, ClaimChange, State
from tonnage.model.charge import peak
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.locks import Locks
from tonnage_scheduler.pending import Pending, Waiting

BATCH = 64


@dataclass
class Line:
    vendors: Vendors
    replica: Replica
    locks: Locks
    pending: Pending
    more_room: asyncio.Event
    # Some pod that fits has been woken and has not come back.
    moving: bool = False

    def to_wake(self) -> list[Waiting]:
        """As many as fit together, so that room for one does not wake a thousand."""
        now = asyncio.get_running_loop().time()
        entries = self.pending.waiting.values()
        due = sorted((e for e in entries if now >= e.wake_after), key=lambda e: (e.wakes, -e.priority))
        # A pod that was woken and stays away may never come, so each such pod lets one more be tried.
        absent = sum(entry.wakes > 0 for entry in entries)
        with self._seated(due, standing=absent) as chosen:
            self.moving = bool(chosen or absent)
            return chosen

    @contextmanager
    def behind(self, priority: int) -> Iterator[list[Waiting]]:
        """Within it, the replica has no room that a more important pod is about to be offered.

        kube-scheduler tries that pod first, but often before the replica has heard that the room is free.
        """
        ahead = []
        if priority < self.pending.top_priority and (self.moving or self.more_room.is_set()):
            now = asyncio.get_running_loop().time()
            ahead = [e for e in self.pending.waiting.values() if e.priority > priority and e.expected(now)]
        with self._seated(sorted(ahead, key=lambda entry: -entry.priority), standing=0) as seated:
            yield seated

    @contextmanager
    def _seated(self, entries: Iterable[Waiting], standing: int) -> Iterator[list[Waiting]]:
        """Those that fit, in turn, each as if it held its cards. The first `standing` of them take none."""
        planner = self.replica.planner
        chosen: list[Waiting] = []
        hopeless = set()
        with planner.books.what_if() as suppose:
            for entry in entries:
                meta = entry.pod.metadata
                if (shape := (meta.namespace, entry.demand, entry.offered)) in hopeless:
                    continue
                offered: Collection[str] = planner.books.nodes if entry.offered is None else entry.offered
                stuck = self.locks.stuck(entry.demand)
                if (plan := planner.plan(meta.uid, meta.namespace, entry.demand, offered, stuck)) is None:
                    hopeless.add(shape)
                    continue
                chosen.append(entry)
                if len(chosen) == BATCH:
                    break
                # Without its offer, there is no telling whether kube-scheduler would allow that node.
                if len(chosen) > standing and entry.offered is not None:
                    charge = peak(plan.grants), self.vendors.tariff.charge(plan.grants)
                    claim = Claim(
                        meta.uid, meta.namespace, meta.name, plan.node, State.HELD, plan.grants, *charge
                    )
                    suppose(ClaimChange(meta.uid, claim))
            yield chosen
