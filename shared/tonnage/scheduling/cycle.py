"""The scheduling cycle: a pure function from a snapshot, the waiting workloads and the time to proposals.

It first keeps room for the members that running gangs have yet to make (`later_members`), and gives moved
pods' replacements their places. It then takes the workloads in their turns (`fair_order`, if there are
queues), and for each one:

1. skips it if nothing has happened that could help it (`capacity`);
2. places it on free room (`gang_placement`);
3. or else, if that is wanted, moves other pods to free room so that it fits (`moves`);
4. or else chooses victims that make all of it fit (`room_making`), first from queues above their shares;
5. or else, if it has waited long, keeps room for it as that comes free (`room_keeping`).

Each proposal counts as carried out for the workloads that follow, so nothing later takes room that something
earlier could use. The ledger's writer checks every proposal, and kube-scheduler confirms it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import merge
from math import inf
from operator import attrgetter

from tonnage.model.refusal import GangRefusal
from tonnage.model.steps import Steps
from tonnage.scheduling.capacity import Capacity, Gain
from tonnage.scheduling.fair_order import FairOrder, Waiting, size_of
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.later_members import KeptForLater, seat_remainder
from tonnage.scheduling.moves.mover import Mover, Unmoved
from tonnage.scheduling.moves.places import Place
from tonnage.scheduling.preemption import Choice
from tonnage.scheduling.ranks import in_rank_order
from tonnage.scheduling.reservation import Patience, Reservation
from tonnage.scheduling.room_keeping import RoomKeeper
from tonnage.scheduling.room_making import RoomMaker
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.victims import Candidate
from tonnage.scheduling.view import View
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

# Once a cycle has proposed this many pods, it ends so that they can be started.
_PODS_A_CYCLE = 64
# Findings keep each `Capacity` alive. Past this many, they all move to the newest.
_MAX_CAPACITIES = 32
_MEMBERS_A_STEP = 100
_turn = attrgetter("turn")


@dataclass(frozen=True)
class Proposal:
    """Where a workload's members are to go, once its victims, if it has any, have been evicted."""

    workload: Workload
    placements: Sequence[Placement]
    victims: Sequence[Candidate] = ()
    # The UID of a less urgent preemptor. If set, nothing is to be done but to call that preemption off.
    displaces: str = ""
    # If there are any, the victims are only moved, each to one of these.
    places: Sequence[Place] = ()

    @property
    def takes_room(self) -> bool:
        """Whether other pods have, or are promised, the room that it names."""
        return bool(self.victims or self.displaces)


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of a search that found no room, and the conditions under which that still holds."""

    shape: Hashable
    rules: tuple[object, ...]  # the state of the rules between pods, for each kind of member
    capacity: Capacity  # the most room in which it is known not to fit
    # With the pods among which victims were last looked for, if they have been.
    occupied: Capacity | None = None
    may_lack_quota: bool = False
    refusal: GangRefusal | None = None
    # Time alone may bring victims, such as when their minimum runtime ends.
    retry_at: float = inf
    # What `RoomMaker.chances_to_reclaim` gave when it last failed to reclaim, and when to try again anyway.
    chances: object = None
    reclaim_at: float = inf


@dataclass(frozen=True)
class Memory:
    """What one cycle leaves for the next, by workload's key. None of it is needed for safety."""

    findings: Mapping[str, Finding] = field(default_factory=dict)
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    patience: Mapping[str, Patience] = field(default_factory=dict)
    # The workloads that would not fit even if every running pod ended, each with when that was found.
    hopeless: Mapping[str, float] = field(default_factory=dict)
    unmoved: Mapping[str, Unmoved] = field(default_factory=dict)

    def of_waiting(self, is_waiting: Callable[[str], bool]) -> "Memory":
        """Return this memory without the reservations and lapses of the work that no longer waits.

        Work that waits and only misses a cycle keeps both. Otherwise a gang could lose its room by asking
        for an offer, or keep room for ever by replacing a member now and then.
        """
        return replace(
            self,
            reservations={key: each for key, each in self.reservations.items() if is_waiting(key)},
            patience={key: each for key, each in self.patience.items() if is_waiting(key)},
        )


@dataclass(frozen=True)
class Outcome:
    """All that one cycle decided."""

    proposals: list[Proposal]
    memory: Memory
    # False if the cycle stopped early, so that later workloads have not had their turn.
    complete: bool
    # When to run again even if nothing changes.
    again_at: float
    # How many times it searched for room or for victims.
    searches: int
    # Those that bind later work. The memory also has those of work that holds cards for now.
    reservations: Sequence[Reservation] = ()


def run_cycle(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    memory: Memory,
    now: float,
    remainders: Sequence[Workload] = (),
) -> Steps[Outcome]:
    """Decide what to do for the workloads, which must be in the order of their turns.

    The snapshot must not change until the last step. `now` is in Unix seconds. `remainders` are the members
    that gangs which hold cards still lack, because those are made later.
    """
    return _Cycle(snapshot, memory, now, workloads).run(workloads, remainders)


class _Cycle:
    def __init__(self, snapshot: Snapshot, memory: Memory, now: float, workloads: Sequence[Workload]) -> None:
        self._snapshot, self._old_findings, self._now = snapshot, memory.findings, now
        self._room_maker = RoomMaker(snapshot, now)
        self._keeper = RoomKeeper(
            snapshot, self._room_maker, now, memory.reservations, memory.patience, memory.hopeless
        )
        self._mover = Mover(snapshot, self._room_maker, now, workloads, memory.unmoved)
        self._proposals: list[Proposal] = []
        self._for_later: dict[str, Reservation] = {}
        self._seats: dict[str, Placement] = {}  # by UID: those that are kept for later members
        self._findings: dict[str, Finding] = {}
        self._views: dict[tuple[str, ...], View] = {}  # by the keys of the reservations that bind
        # By shape and rules, so that like workloads share one search.
        self._failed = defaultdict[View, dict[Hashable, Finding]](dict)
        self._searches = self._members_seen = 0
        kept = {each for finding in memory.findings.values() for each in (finding.capacity, finding.occupied)}
        self._renews_findings = len(kept) > _MAX_CAPACITIES

    def run(self, workloads: Sequence[Workload], remainders: Sequence[Workload]) -> Steps[Outcome]:
        if seated := (yield from self._seat_replacements()):
            workloads = [each for each in workloads if each.key not in seated]
        for remainder in remainders:
            view = yield from self._view_for(remainder)
            seats = yield from seat_remainder(view.what_if, self._snapshot.topology, remainder)
            self._keep_for_later(remainder, seats, view.what_if)
        complete, pods, keeper = True, 0, self._keeper
        listed = {workload.key for workload in workloads}
        absent = [each.workload for key, each in keeper.old_reservations.items() if key not in listed]
        by_turn = merge(workloads, sorted(absent, key=_turn), key=_turn)
        for workload in (yield from self._in_order(by_turn)):
            if not complete:
                keeper.carry_over(workload.key)
                self._mover.carry_over(workload.key)
                if workload.key in self._old_findings:
                    self._findings[workload.key] = self._old_findings[workload.key]
            elif workload.key not in listed:
                yield from keeper.keep_for_absent(workload, (yield from self._view_for(workload)))
            elif proposal := (yield from self._take(self._mover.as_it_may_act(workload))):
                self._proposals.append(proposal := self._without_expected(proposal))
                pods += len(proposal.placements)
                # Until the ledger has earmarked the victims' room, later workloads could count on it too.
                complete = pods < _PODS_A_CYCLE and not proposal.takes_room
        patience = {key: each for key, each in keeper.old_patience.items() if key not in listed}
        memory = Memory(
            self._findings,
            keeper.reservations | keeper.set_aside,
            patience | keeper.patience,
            keeper.hopeless,
            self._mover.unmoved,
        )
        again_at = min(
            [
                keeper.again_at,
                self._mover.again_at,
                *(min(each.retry_at, each.reclaim_at) for each in self._findings.values()),
            ]
        )
        searches = self._searches + self._mover.searches
        return Outcome(self._proposals, memory, complete, again_at, searches, [*self._kept().values()])

    def _seat_replacements(self) -> Steps[set[str]]:
        """Propose their places for the replacements of moved pods, and return those workloads' keys."""
        for workload, seat in (yield from self._mover.seat_replacements()):
            self._proposals.append(Proposal(workload, [seat]))
        return {proposal.workload.key for proposal in self._proposals}

    def _in_order(self, by_turn: Iterable[Workload]) -> Steps[Iterable[Workload]]:
        """Return the workloads in the queues' fair order, which each proposal changes for the rest."""
        planner, waiting = self._snapshot.planner, []
        if (tree := planner.accounts.queues.in_use) is None:
            return by_turn
        for position, each in enumerate(by_turn, 1):
            if position % _MEMBERS_A_STEP == 0:
                yield
            size = size_of(tree, planner.vendors, (member.demand for member in each.members))
            waiting.append(Waiting(each, each.queue, each.turn, size))
        return self._following_proposals(FairOrder(planner.accounts.queues, tree, waiting))

    def _following_proposals(self, order: FairOrder[Workload]) -> Iterator[Workload]:
        for waiting in order:
            proposed = len(self._proposals)
            yield waiting.work
            if len(self._proposals) > proposed:
                order.started(waiting)

    def _without_expected(self, proposal: Proposal) -> Proposal:
        """Put a proposal's members in the order of their ranks, and keep the room of those yet to be made."""
        placements = in_rank_order(self._snapshot.topology, proposal.placements)
        if expected := [each for each in placements if each.member.expected]:
            what_if = WhatIf(self._snapshot.planner, self._snapshot.cluster)
            self._keep_for_later(replace(proposal.workload, companions=()), expected, what_if)
        return replace(proposal, placements=[each for each in placements if not each.member.expected])

    def _keep_for_later(self, workload: Workload, placements: Sequence[Placement], what_if: WhatIf) -> None:
        if placements or workload.companions:
            key = f"later members of {workload.key}"
            self._for_later[key] = KeptForLater.of(
                workload, placements, what_if, self._snapshot.rules, self._now
            )
            self._seats.update((each.member.uid, each) for each in placements)
            self._views = {keys: view for keys, view in self._views.items() if key not in keys}

    def _kept(self) -> dict[str, Reservation]:
        return self._for_later | self._mover.kept | self._keeper.reservations

    def _take(self, workload: Workload) -> Steps[Proposal | None]:
        """Give one workload its turn."""
        view, old = (yield from self._view_for(workload)), self._old_findings.get(workload.key)
        if workload.is_preempting:
            yield from self._keeper.keep_for_absent(workload, view)
            return (yield from self._try_free_room_instead(workload, view, old))
        if (seat := self._seats.get(workload.key)) and not view.what_if.cluster.objection(
            seat.member.requirements, seat.claim.node
        ):
            return Proposal(workload, [seat])
        if held := (yield from self._own_holds(workload, view)):
            view, old = View(view.what_if.branch(), view.awaited), None
            yield from view.what_if.forget_all(held)
        conditions = workload.shape, view.what_if.rules_state(workload)
        if old is not None and (old.shape, old.rules) != conditions:
            old = None
        gain = (yield from view.gain_since(old.capacity)) if old else None
        if (finding := self._failed[view].get(conditions)) is None:
            old = old or Finding(*conditions, view.capacity)
            outcome = yield from self._try_free_room(workload, view, old, gain)
            if isinstance(outcome, Finding) and (workload.queue or outcome.chances):
                outcome = yield from self._try_reclaiming(workload, view, outcome, gain)
            if isinstance(outcome, Finding) and self._room_maker.may_evict(workload):
                outcome = yield from self._try_evicting(workload, view, outcome, gain)
            elif isinstance(outcome, Finding) and outcome.retry_at < inf:
                outcome = replace(outcome, occupied=None, retry_at=inf)
            if isinstance(outcome, Proposal):
                return (yield from self._gentlest(outcome, view))
            if self._renews_findings:
                lacks_quota = view.what_if.may_lack_quota(workload)
                occupied = view.capacity if self._room_maker.may_evict(workload) else None
                outcome = replace(
                    outcome, capacity=view.capacity, occupied=occupied, may_lack_quota=lacks_quota
                )
            finding = self._failed[view][conditions] = outcome
        if moving := (yield from self._try_moving(workload, view, would_evict=False)):
            yield from self._keeper.keep_room(workload, view, None, preempts=True)
            return moving
        self._findings[workload.key] = finding
        yield from self._keeper.keep_room(workload, view, gain)
        return None

    def _gentlest(self, proposal: Proposal, view: View) -> Steps[Proposal]:
        """Return the proposal; or, if it takes room from other pods, moves that make that needless."""
        workload = proposal.workload
        if proposal.displaces or any(not victim.pod.leaving for victim in proposal.victims):
            proposal = (yield from self._try_moving(workload, view, would_evict=True)) or proposal
        if proposal.takes_room:
            # The preemption may come to nothing, and later work must not take the room meanwhile.
            yield from self._keeper.keep_room(workload, view, None, preempts=True)
        return proposal

    def _try_moving(self, workload: Workload, view: View, *, would_evict: bool) -> Steps[Proposal | None]:
        """Choose pods to move out of the workload's way, if that is wanted and could have become possible."""
        if not self._mover.may_move_for(workload):
            return None
        plan = yield from self._mover.plan(workload, view, self._kept().values(), would_evict=would_evict)
        if plan is None:
            return None
        return Proposal(workload, plan.choice.placements, plan.choice.victims, places=plan.places)

    def _try_free_room(
        self, workload: Workload, view: View, old: Finding, gain: Gain | None
    ) -> Steps[Proposal | Finding]:
        """Place the workload, unless no member could use the room that has come free since `old`."""
        what_if, nodes = view.what_if, None
        if gain is not None:
            has_more_quota = old.may_lack_quota and gain.frees_quota(workload.namespace)
            if not (gain.nodes or has_more_quota):
                return (
                    replace(old, capacity=view.raised(old.capacity, gain))
                    if gain.namespaces or gain.queues
                    else old
                )
            nodes = frozenset[str]()
            if not what_if.over_quota(workload.namespace, workload.members):
                nodes = yield from what_if.nodes_with_room(workload, None if has_more_quota else gain.nodes)
        lacks_quota, capacity, refusal = what_if.may_lack_quota(workload), view.capacity, old.refusal
        if nodes is None or nodes:
            self._searches += 1
            if isinstance(
                placed := (yield from place(what_if, self._snapshot.topology, workload, nodes)), list
            ):
                return Proposal(workload, placed)
            refusal = placed
        # Other nodes may be fuller than they were, and the end of those pods will be no news. But a gang
        # that was refused on each of two nodes at its emptiest may fit when both are.
        if gain is not None and not has_more_quota and not (nodes and workload.spans_nodes):
            capacity, lacks_quota = view.raised(old.capacity, gain), lacks_quota or old.may_lack_quota
        # Victims that could not have won enough quota may do, now that there is plenty.
        occupied = None if old.may_lack_quota and not lacks_quota else old.occupied
        return replace(old, capacity=capacity, occupied=occupied, may_lack_quota=lacks_quota, refusal=refusal)

    def _try_free_room_instead(
        self, workload: Workload, view: View, old: Finding | None
    ) -> Steps[Proposal | None]:
        """Place a preemptor on room that has come free, since its victims may be slow to end."""
        if old is None or (yield from view.gain_since(old.capacity)).helps(workload.namespace):
            self._searches += 1
            what_if = view.what_if.branch()
            yield from what_if.forget_all((yield from self._own_holds(workload, view)))
            if isinstance(placed := (yield from place(what_if, self._snapshot.topology, workload)), list):
                return Proposal(workload, placed)
        # With no shape, it says nothing about the workload once the earmark has gone.
        self._findings[workload.key] = Finding(None, (), view.capacity)
        return None

    def _try_reclaiming(
        self, workload: Workload, view: View, old: Finding, gain: Gain | None
    ) -> Steps[Proposal | Finding]:
        """Choose victims from the queues above their shares, unless nothing has changed since that failed."""
        if (chances := self._room_maker.chances_to_reclaim(workload)) is None:
            return replace(old, chances=None, reclaim_at=inf) if old.chances else old
        if gain is not None and not gain.nodes and chances == old.chances and self._now < old.reclaim_at:
            return old
        self._searches += 1
        if isinstance(outcome := (yield from self._room_maker.victims_to_reclaim(view, workload)), Choice):
            return Proposal(workload, outcome.placements, outcome.victims)
        return replace(old, chances=chances, reclaim_at=outcome)

    def _try_evicting(
        self, workload: Workload, view: View, old: Finding, gain: Gain | None
    ) -> Steps[Proposal | Finding]:
        """Choose victims, unless nothing has happened since `old` that could have brought enough."""
        room_maker, nodes, retry_at = self._room_maker, None, inf
        if gain is not None and old.occupied is not None and self._now < old.retry_at:
            vacated, retry_at = (yield from view.vacated_since(old.occupied)), old.retry_at
            nodes = gain.nodes | vacated.nodes_for(workload.priority)
            if old.may_lack_quota and (gain.frees_quota(workload.namespace) or vacated.frees_quota(workload)):
                nodes = view.what_if.nodes_for_any(workload)
            if not nodes:
                return old
            nodes = yield from room_maker.nodes_worth_clearing(workload, nodes)
        if nodes is None or nodes:
            self._searches += 1
            if (yield from room_maker.could_fit_by_evicting(workload, nodes)):
                if isinstance(outcome := (yield from room_maker.victims_for(view, workload)), Choice):
                    return Proposal(workload, outcome.placements, outcome.victims)
                if found := (yield from room_maker.earmark_to_displace(view, workload)):
                    return Proposal(workload, found[1], displaces=found[0])
                retry_at = outcome
        return replace(old, occupied=view.capacity, retry_at=retry_at)

    def _own_holds(self, workload: Workload, view: View) -> Steps[list[str]]:
        """Return the UIDs of the members that hold cards already, which are not in their own way."""
        claims, held = view.what_if.accounts.claims, []
        for member in workload.members:
            self._members_seen += 1
            if self._members_seen % _MEMBERS_A_STEP == 0:
                yield
            # The first look at a member's kind is slow, so a large gang's are taken here, between pauses.
            if member.kind and member.uid in claims:
                held.append(member.uid)
        return held

    def _catch_up(self, view: View) -> Steps[None]:
        """Count the new proposals as carried out. Most views are never used again, so this is put off."""
        new, view.proposals = self._proposals[view.proposals :], len(self._proposals)
        return view.assume(each for proposal in new for each in proposal.placements)

    def _view_for(self, workload: Workload) -> Steps[View]:
        """Return the cluster with the earlier proposals, and the kept room that the workload may not use."""
        binding = {key: each for key, each in self._kept().items() if each.binds(workload, self._now)}
        if (view := self._views.get(tuple(binding))) is None:
            awaited = {
                pod.uid for each in binding.values() if not each.dormant for pod in each.choice.victims
            }
            what_if = WhatIf(self._snapshot.planner, self._snapshot.cluster)
            view = self._views[tuple(binding)] = View(what_if, awaited)
            yield from self._catch_up(view)
            for reservation in binding.values():
                yield from what_if.assume_all(reservation.kept(what_if))
        elif view.proposals < len(self._proposals):
            yield from self._catch_up(view)
        return view
