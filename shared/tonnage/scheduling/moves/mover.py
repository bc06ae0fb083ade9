"""The cycle's step that moves pods, and that decides when a search for moves could be worth its cost."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from tonnage.model.steps import Steps
from tonnage.scheduling.capacity import Capacity
from tonnage.scheduling.moves.places import KeptPlace
from tonnage.scheduling.moves.search import MovePlan, MoveSearch
from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.room_making import RoomMaker
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.view import View
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

# A search looks at every running pod, and in a busy cluster something has always changed. So the pause after
# a failed one doubles.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 1, 30
_SEARCHES_A_CYCLE = 4


@dataclass(frozen=True, slots=True)
class Unmoved:
    """The result of a search that found no moves, and when another may find some."""

    conditions: Hashable  # the workload's shape, and the rules between pods
    capacity: Capacity | None  # None once a pod has ended or room has come free
    pause: float
    not_before: float
    retry_at: float

    @property
    def due_at(self) -> float:
        """When to search again."""
        return max(self.not_before, self.retry_at if self.capacity else -inf)


@dataclass
class Mover:
    """Moves pods in one cycle. Its mappings are by workload's key."""

    snapshot: Snapshot
    room_maker: RoomMaker
    now: float
    workloads: Sequence[Workload]
    old_unmoved: Mapping[str, Unmoved]
    unmoved: dict[str, Unmoved] = field(default_factory=dict)
    searches: int = 0
    _again_at: float = inf
    _looks: int = 0
    _failed: dict[tuple[Capacity, Hashable], Unmoved] = field(default_factory=dict)

    @cached_property
    def kept(self) -> dict[str, KeptPlace]:
        """The places of the moves under way, by their own keys."""
        book, snapshot = self.snapshot.moves.book, self.snapshot
        if not book.places:
            return {}
        what_if = WhatIf(snapshot.planner, snapshot.cluster)
        return {
            key: KeptPlace.of(place, book.replacements.get(key, ""), what_if)
            for key, place in book.places.items()
        }

    @property
    def again_at(self) -> float:
        """When to run another cycle even if nothing changes."""
        return min(self._again_at, self.snapshot.moves.book.changes_at(self.now))

    def seat_replacements(self) -> Steps[list[tuple[Workload, Placement]]]:
        """Return the replacements whose places are free. They go first, and no reservation holds them up."""
        if not self._places:
            return []
        what_if, seated = WhatIf(self.snapshot.planner, self.snapshot.cluster), []
        yield from what_if.assume_all(pod for each in self.kept.values() for pod in each.kept(what_if))
        for workload in self.workloads:
            if (kept := self._places.get(workload.key)) and not (workload.gang or workload.is_preempting):
                free = what_if.branch(without=[kept.place.as_pod()[0].uid])
                if seat := (yield from kept.place.seat(free, workload.members[0])):
                    seated.append((workload, seat))
        return seated

    def as_it_may_act(self, workload: Workload) -> Workload:
        """Return the workload. A replacement evicts nobody for room that its forerunner has yet to leave."""
        if (kept := self._places.get(workload.key)) is None:
            return workload
        moved, snapshot = kept.place.uid, self.snapshot
        is_there = moved in snapshot.planner.accounts.claims or snapshot.cluster.pod(moved) is not None
        return replace(workload, may_preempt=False) if is_there else workload

    def may_move_for(self, workload: Workload) -> bool:
        """Return whether pods may be moved for a workload."""
        moves = self.snapshot.moves
        return workload.may_preempt and (moves.unasked or workload.key in moves.asked)

    def plan(
        self, workload: Workload, view: View, kept: Iterable[Reservation], *, would_evict: bool
    ) -> Steps[MovePlan | None]:
        """Return the moves that make room for a workload. If it `would_evict` others, it always looks."""
        moves, key = self.snapshot.moves, workload.key
        rests = (moves.book.rests_until(member.controller) for member in workload.members)
        if (rests_until := max(rests)) > self.now:
            self._again_at = min(self._again_at, rests_until)
            return None
        conditions = workload.shape, view.what_if.rules_state(workload)
        if alike := self._failed.get((view.capacity, conditions)):
            self._remember(key, alike)
            return None
        old = yield from self._brought_up_to_date(self.old_unmoved.get(key), view, conditions)
        if not (would_evict or key in moves.asked):
            if old is not None and self.now < old.due_at:
                self._remember(key, old)
                return None
            if self._looks >= _SEARCHES_A_CYCLE:
                self._remember(key, old or Unmoved(conditions, None, 0, 0, inf))
                return None
        also_kept = [each for each in kept if not each.binds(workload, self.now)]
        search = MoveSearch(self.snapshot, view, workload, self.now, also_kept, self._busy)
        if (yield from self.room_maker.fits_once_victims_end(view, workload)):
            plan, retry_at = None, self.now
        else:
            plan, retry_at = (yield from search.plan()), search.retry_at
        self._looks, self.searches = self._looks + search.looked, self.searches + search.searched
        if plan is None:
            pause = min(2 * old.pause, _MAX_PAUSE_SECONDS) if old and old.pause else _FIRST_PAUSE_SECONDS
            failed = Unmoved(conditions, view.capacity, pause, self.now + pause, retry_at)
            self._failed[view.capacity, conditions] = failed
            self._remember(key, failed)
            return None
        self.kept.update((place.key, KeptPlace.of(place, "", view.what_if)) for place in plan.places)
        return plan

    def carry_over(self, key: str) -> None:
        """Keep what is known of a workload whose turn this cycle has not reached."""
        if key in self.old_unmoved:
            self.unmoved[key] = self.old_unmoved[key]

    def _brought_up_to_date(
        self, old: Unmoved | None, view: View, conditions: Hashable
    ) -> Steps[Unmoved | None]:
        if old is None or old.capacity is None:
            return old
        gain, vacated = (
            (yield from view.gain_since(old.capacity)),
            (yield from view.vacated_since(old.capacity)),
        )
        has_changed = gain.nodes or gain.namespaces or gain.queues or vacated.nodes
        # With the newest capacity, all of these share one.
        return replace(old, capacity=None if has_changed or old.conditions != conditions else view.capacity)

    def _remember(self, key: str, unmoved: Unmoved) -> None:
        self.unmoved[key] = unmoved
        is_overdue = unmoved.due_at <= self.now
        self._again_at = min(
            self._again_at, self.now + _FIRST_PAUSE_SECONDS if is_overdue else unmoved.due_at
        )

    @cached_property
    def _places(self) -> Mapping[str, KeptPlace]:
        """By the UID of the replacement."""
        return {each.replacement: each for each in self.kept.values() if each.replacement}

    @cached_property
    def _busy(self) -> set[str]:
        waiting = (each for each in self.workloads if each.key not in self._places)
        return {member.controller for each in waiting for member in each.members}
