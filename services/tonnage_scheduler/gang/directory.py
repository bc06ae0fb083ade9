"""Puts waiting pods in the gangs that their operators and owners declare.

A pod that needs no more than Tonnage's own annotations never comes here.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from tonnage.bus.replica import Replica
from tonnage.kube.events import Recorder
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Membership
from tonnage.model.steps import Steps
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.objects import Undecided
from tonnage.workloads.pods import rank_of, task_of
from tonnage.workloads.reading import needs_reading
from tonnage.workloads.sizing import Sizing, size_gang
from tonnage.workloads.topology import shared_topology
from tonnage_scheduler.clock import unix_time
from tonnage_scheduler.gang.groups import quiet_at
from tonnage_scheduler.gang.reading import POD_GROUP_SECONDS, Reading
from tonnage_scheduler.gang.rosters import Rosters
from tonnage_scheduler.queue.entry import PendingPod

_PODS_A_STEP = 100

_Declared = tuple[PendingPod, Declaration]


class GangDirectory:
    """Gives each such pod its `membership`: at once a provisional one, and in each cycle the exact one."""

    def __init__(self, rosters: Rosters, replica: Replica, recorder: Recorder) -> None:
        self.rosters = rosters
        self._replica, self._recorder = replica, recorder

    def new_reading(self, pod: FullPod) -> Reading | None:
        """Return a reading for a pod that has no node, or None if it needs none."""
        return self.rosters.reading(pod) if needs_reading(pod) and self.rosters.asks_for_cards(pod) else None

    def refresh(self, entry: PendingPod) -> Declaration | None:
        """Read a pod again if need be, and return its declaration. It has none while it has a problem."""
        if (reading := entry.reading) is None:
            return None
        before, had_problem = reading.declaration, reading.problem is not None
        reading.refresh(entry.pod)
        if (declared := reading.declaration) != before:
            self._assign(entry, self._as_joiner(entry, declared) if declared else None)
        if had_problem != (reading.problem is not None):
            entry.demand = entry.workload = None
        return declared

    async def settle(
        self, entries: Sequence[PendingPod], seconds: float, *, running_too: bool = False
    ) -> None:
        """Wait up to `seconds` until it is known what these pods, and perhaps running gangs, declare."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    entries = list(filter(self._is_being_looked_up, entries))
                    if not ((running_too and self.rosters.is_being_looked_up()) or entries):
                        return
                    await self.rosters.objects.next_answer()

    def report(self, entry: PendingPod) -> None:
        """Record an Event, once, if a pod's declaration is faulty or its PodGroup never came."""
        if (reading := entry.reading) is None:
            return
        if reading.problem is not None and not isinstance(reading.problem, Undecided):
            self._warn(entry, "GangInvalid", str(reading.problem))
        elif reading.missing:
            message = (
                f"{reading.missing} was not made within {POD_GROUP_SECONDS} s, so the pod runs without it"
            )
            self._warn(entry, "PodGroupMissing", message)

    def review(self, entries: Sequence[PendingPod], *, reports: bool) -> Steps[bool]:
        """Size the gangs of the waiting pods. Return whether time alone may decide some pod's gang."""
        gangs, is_undecided = defaultdict[Hashable, list[_Declared]](list), False
        for position, entry in enumerate((entry for entry in entries if entry.reading), 1):
            if position % _PODS_A_STEP == 0:
                yield
            if declared := self.refresh(entry):
                owner = declared.owner if declared.sole_owner else ""
                begun = self._size_if_begun(entry, declared)
                gangs[entry.pod.metadata.namespace, declared.group, owner, begun].append((entry, declared))
            is_undecided |= entry.reading is not None and isinstance(entry.reading.problem, Undecided)
            if reports:
                self.report(entry)
        for members in gangs.values():
            if self._size_if_begun(*members[0]):
                for entry, declared in members:
                    self._assign(entry, self._as_joiner(entry, declared))
            else:
                yield from self._size(members, reports=reports)
            yield
        self.rosters.forget_unused({_identity(*member) for members in gangs.values() for member in members})
        return is_undecided

    def _size(self, members: list[_Declared], *, reports: bool) -> Steps[None]:
        """Work out what a gang that has not begun needs, and tell its members."""
        members.sort(key=lambda member: (rank_of(member[0].pod.metadata) or (0, 0), member[0].turn))
        (first, declared), entries = members[0], [entry for entry, _ in members]
        try:
            sizing = yield from self._sizing(first, declared, entries)
        except Invalid as error:
            sizing = Sizing(declared.size, (), (), Counter(), f"cannot start: {error}")
            if reports and not isinstance(error, Undecided):
                self._warn(first, "GangInvalid", str(error))
        everyone = members + [(each.entry, each.declared) for each in sizing.expected if each.entry]
        shared, needs = shared_topology([each for _, each in everyone]), sizing.task_needs.copy()
        for position, (entry, own) in enumerate(everyone):
            # A size that differs from the first member's must still show.
            size = sizing.size if own.size == declared.size else own.size
            gang = replace(
                own.as_gang(size),
                required=own.required or shared.required,
                preferred=shared.preferred,
                later=min(len(sizing.expected), size - 1),
            )
            self._assign(entry, Membership(1, gang, own.segments))
            needs[task := task_of(entry.pod.metadata)] -= 1
            entry.sizing, entry.seating_order = sizing, (needs[task] < 0, position)
        self.rosters.keep(first, declared).membership = first.membership

    def _sizing(
        self, first: PendingPod, declared: Declaration, entries: Sequence[PendingPod]
    ) -> Steps[Sizing[PendingPod]]:
        rosters, namespace = self.rosters, first.pod.metadata.namespace
        later = yield from rosters.later_members(rosters.keep(first, declared))
        known = rosters.census.unfinished(namespace, declared.group)
        # Filter may bring a pod before the watch does.
        waiting = {entry.uid: known.get(entry.uid) or rosters.census.fellow(entry.pod) for entry in entries}
        fellows = {**known, **waiting}
        sizing = size_gang(declared, waiting.values(), fellows.values(), later)
        # One that has succeeded may be of an earlier run, so it counts only once no more pods are coming.
        if sizing.shortage and declared.counts_cardless and unix_time() >= quiet_at(entries):
            succeeded = rosters.census.succeeded(namespace, declared.group).values()
            return size_gang(declared, waiting.values(), fellows.values(), later, succeeded)
        return sizing

    def _as_joiner(self, entry: PendingPod, declared: Declaration) -> Membership:
        """Return a pod's membership of its running gang, or else the provisional one that it declares."""
        size = self._size_if_begun(entry, declared) or declared.size
        return self.rosters.joining(entry.pod.metadata.namespace, declared, size)

    def _size_if_begun(self, entry: PendingPod, declared: Declaration) -> int:
        """Return the size with which a pod's gang began, or 0 if it has not."""
        roll = self._replica.accounts.joined(entry.pod.metadata.namespace, declared.as_gang(declared.size))
        return 0 if roll is None else next((claim.gang_size for claim in roll.claims()), 0) or declared.size

    def _is_being_looked_up(self, entry: PendingPod) -> bool:
        self.refresh(entry)
        return entry.reading is not None and entry.reading.is_being_looked_up

    def _assign(self, entry: PendingPod, membership: Membership | None) -> None:
        if membership != entry.membership:
            entry.membership, entry.sizing, entry.demand, entry.workload = membership, None, None, None
        # The watch may have seen the pod only after filter did.
        self.rosters.watch.set_membership(entry.pod, membership)

    def _warn(self, entry: PendingPod, reason: str, message: str) -> None:
        if entry.warning != message:
            entry.warning = message
            self._recorder.record("Pod", entry.pod.metadata, reason, message, warning=True)


def _identity(entry: PendingPod, declared: Declaration) -> tuple[str, str, str]:
    return entry.pod.metadata.namespace, declared.name, declared.owner
