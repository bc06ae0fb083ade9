"""Finds the pods to move so that one workload fits, and a place for each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from dataclasses import replace as copy_with
from functools import cached_property
from math import inf

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD, Demand, Role
from tonnage.model.steps import Steps
from tonnage.scheduling import victims
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.moves.places import Place
from tonnage.scheduling.preemption import Choice, VictimSearch
from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.victims import SOON_SECONDS, Candidate, Tier
from tonnage.scheduling.view import View
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member, Workload

MAX_MOVES = 64  # for one workload
_MAX_PLACES = 256  # at one time
# Choices of pods to try, until each pod of one has a place.
_TRIES = 12
_NODES_A_STEP = 100
# When to look again at a pod that is starting or ending, and at one that its Job or its budget protects.
_SOON_SECONDS, _LATER_SECONDS = 3, 60
_QUICK_TO_END, _SLOW_TO_END = (1, 0), (2, 0)
_ROUNDING = 1e-6


@dataclass(frozen=True)
class MovePlan:
    """Seats for a workload, the pods that must leave them, and a place for each of those."""

    choice: Choice
    places: Sequence[Place]


@dataclass
class MoveSearch:
    """The search for one workload that does not fit the view."""

    snapshot: Snapshot
    view: View
    workload: Workload
    now: float
    # The workload may backfill their room. The moved pods, which may run for longer, may not.
    also_kept: Sequence[Reservation] = ()
    # The controllers that have other pods waiting. One of those would take the place.
    busy: Set[str] = frozenset()
    # Whether it came to a look at all cards, and to a search for victims.
    looked: bool = False
    searched: bool = False
    retry_at: float = inf  # when a pod that it passed over may be moved after all
    _has_room: dict[Hashable, bool] = field(default_factory=dict)

    def plan(self) -> Steps[MovePlan | None]:
        """Return the moves of the fewest cards that were found, or None."""
        what_if, workload = self.view.what_if, self.workload
        self.looked = not what_if.over_quota(workload.namespace, workload.members)
        if not (self.looked and (yield from self._is_scattered())):
            return None
        pods_on = what_if.cluster.pods_on
        candidates = yield from victims.find_candidates(
            what_if, pods_on, self._tier_of, gangs_go_whole=False, idle_first=True
        )
        if not candidates:
            return None
        self.searched, stuck_kinds = True, Counter[Hashable]()
        if (yield from self._fits_once_leavers_end()):
            self._retry(self.now + _SOON_SECONDS)
            return None
        for _ in range(_TRIES):
            search = VictimSearch(what_if, self.snapshot.topology, candidates, self._may_all_go)
            if (choice := (yield from search.choose(workload))) is None or not choice.victims:
                break
            if not isinstance(stuck := (yield from self._with_places(choice)), Candidate):
                return stuck
            # Its like may have a place where it has none, such as in the rest of its own card. But if that
            # fails too, they would use up the tries.
            stuck_kinds[self._kind(stuck)] += 1
            candidates = [pod for pod in candidates if pod is not stuck and stuck_kinds[self._kind(pod)] < 3]
        return None

    def _is_scattered(self) -> Steps[bool]:
        """Return whether the free memory of all cards together could be enough for the workload."""
        accounts, free, largest = self.view.what_if.accounts, 0.0, 1
        for position, node in enumerate(accounts.nodes, 1):
            if position % _NODES_A_STEP == 0:
                yield
            loads = accounts.loads.get(node, {})
            for id_, card in accounts.cards(node).items():
                free += max(1 - loads.get(id_, NO_LOAD).memory / max(card.memory, 1), 0)
                largest = max(largest, card.memory)
        asks = (
            ask for each in self.workload.members for ask in each.demand.asks if ask.role is not Role.INIT
        )
        # A percentage is rounded down to whole MiB.
        least = sum(ask.count * (ask.memory / largest or max(ask.percent - 1, 0) / 100) for ask in asks)
        return least <= free + _ROUNDING

    def _fits_once_leavers_end(self) -> Steps[bool]:
        """Return whether pods that are about to end will leave enough room that is promised to nobody."""
        what_if, leaving = self.view.what_if, list[str]()
        for position, node in enumerate(what_if.accounts.nodes, 1):
            if position % _NODES_A_STEP == 0:
                yield
            leaving += (
                uid for uid, pod in what_if.cluster.pods_on(node).items() if self._ends_soon(uid, pod)
            )
        if not leaving:
            return False
        later = what_if.branch()
        yield from later.forget_all(leaving)
        return isinstance((yield from place(later, self.snapshot.topology, self.workload)), list)

    def _ends_soon(self, uid: str, pod: Resident) -> bool:
        if not pod.leaving or uid in self.snapshot.victims or uid in self.view.awaited:
            return False
        return (pod.ends_by or 0) <= self.now + SOON_SECONDS and not pod.is_overdue(self.now)

    def _tier_of(self, uid: str, pod: Resident, claim: Claim | None) -> Tier | None:
        if claim is None or claim.kept or claim.gang or claim.leaving or pod.leaving:
            return None
        if (movable_at := self._movable_at(uid, pod, claim)) > self.now:
            self._retry(movable_at)
            return None
        return _QUICK_TO_END if pod.grace_seconds <= SOON_SECONDS else _SLOW_TO_END

    def _movable_at(self, uid: str, pod: Resident, claim: Claim) -> float:
        """Return the earliest time at which a pod that is in no gang may be moved for the workload."""
        snapshot, queues, now = self.snapshot, self.snapshot.planner.accounts.queues, self.now
        if not victims.is_bound(claim):
            return now + _SOON_SECONDS
        movable, queue = snapshot.moves.movable(uid), queues.path_of(claim)
        outranks = queue == self.workload.queue and eviction.outranks(pod.priority, self.workload.priority)
        is_slow = pod.grace_seconds > max(snapshot.rules.wait_seconds, SOON_SECONDS)
        if movable is None or outranks or is_slow or not (pod.preemptible and claim.preemptible):
            return inf
        if (kind := (movable.demand, movable.shape)) not in self._has_room:
            what_if, member = self.view.what_if, movable.replacement(uid, pod)
            self._has_room[kind] = bool(
                what_if.planner.max_pods_by_node(member.cards, what_if.nodes_for(member))
            )
        if not self._has_room[kind]:
            return inf
        min_runtime = node.min_runtime if (node := queues.node(queue)) else snapshot.rules.min_runtime_seconds
        old_enough_at = claim.started + min_runtime if min_runtime else -inf
        if (at := max(old_enough_at, snapshot.moves.book.rests_until(uid))) > now:
            return at
        is_promised = uid in snapshot.victims or uid in self.view.awaited
        is_protected = (
            uid in snapshot.spared or movable.controller in self.busy or self._allowance(uid, pod) < 1
        )
        return now + _LATER_SECONDS if is_promised or is_protected else now

    def _allowance(self, uid: str, pod: Resident) -> float:
        moves = self.snapshot.moves
        movable = moves.movable(uid)
        return moves.allowance(movable, pod) - self._being_moved[movable.controller] if movable else 0

    @cached_property
    def _being_moved(self) -> Counter[str]:
        return self.snapshot.moves.book.by_controller()

    def _may_all_go(self, pods: Iterable[Candidate]) -> bool:
        counts = Counter[str]()
        for pod in pods:
            if (movable := self.snapshot.moves.movable(pod.uid)) is None:
                return False
            counts[movable.controller] += 1
            if counts[movable.controller] > self._allowance(pod.uid, pod.pod):
                return False
        return counts.total() <= min(MAX_MOVES, _MAX_PLACES - len(self.snapshot.moves.book.places))

    def _kind(self, pod: Candidate) -> Hashable:
        movable = self.snapshot.moves.movable(pod.uid)
        return movable and (movable.demand, movable.shape)

    def _with_places(self, choice: Choice) -> Steps[MovePlan | Candidate]:
        """Return the choice with a place for each of its victims, or else one that has no place."""
        what_if, places = self.view.what_if.branch(), list[Place]()
        for reservation in self.also_kept:
            yield from what_if.assume_all(reservation.kept(what_if))
        yield from what_if.forget_all(pod.uid for pod in choice.victims)
        yield from what_if.assume_all((each.claim, each.member.resident) for each in choice.placements)
        for pod in sorted(choice.victims, key=lambda pod: (-pod.cards, pod.uid)):
            if (movable := self.snapshot.moves.movable(pod.uid)) is None:
                return pod
            if (seat := (yield from _packed(what_if, movable.replacement(pod.uid, pod.pod)))) is None:
                return pod
            what_if.assume(seat.claim, pod.pod)
            if len(what_if.nodes_of_companions(self.workload, ())) < len(self.workload.companions):
                return pod
            keeps_name = movable.kind == "StatefulSet"
            places.append(Place(pod.uid, movable.controller, keeps_name, seat.claim, pod.pod, self.now))
        return MovePlan(choice, places)

    def _retry(self, at: float) -> None:
        self.retry_at = min(self.retry_at, at)


def _packed(what_if: WhatIf, member: Member) -> Steps[Placement | None]:
    """Return a moved pod's place on the fullest cards. To spread it would scatter the free room again."""
    policy = member.demand.policy
    gpu = tuple("binpack" if each == "spread" else each for each in policy.gpu)
    packing = replace(policy, node="binpack" if policy.node == "spread" else policy.node, gpu=gpu)
    demand: Demand = replace(member.demand, policy=packing)
    return what_if.best_placement(
        member.resident.namespace, copy_with(member, demand=demand), what_if.nodes_for(member)
    )
