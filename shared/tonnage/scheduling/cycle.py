"""The scheduling cycle: a pure function from a snapshot, the waiting workloads and the time to proposals.

It takes the workloads in their turns, and for each one:

1. skips it if nothing has happened that could help it (`capacity`);
2. places it on free room (`gang_placement`);
3. or else chooses victims that make all of it fit (`preemption`);
4. or else, if it has waited long, keeps room for it as that comes free (`reservation`).

Each proposal counts as carried out for the workloads that follow, so nothing later takes room that something
earlier could use. The ledger's writer checks every proposal, and kube-scheduler confirms it.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from tonnage.model.refusal import GangRefusal
from tonnage.model.steps import Steps
from tonnage.scheduling.capacity import Capacity, Gain
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.reservation import Patience, Reservation
from tonnage.scheduling.room_making import RoomMaker
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.victims import Candidate
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

# Once a cycle has proposed this many pods, it ends so that they can be started.
_PODS_A_CYCLE = 64
_MAX_RESERVATIONS = 8
# Choosing what to wait for looks at every running pod, so it is done sparingly.
_RESERVATION_SEARCHES_A_CYCLE = 4
_REPLAN_SECONDS = 2
_HOPELESS_SECONDS = 60
# Each finding keeps a `Capacity` alive. Past this many, findings move to the newest.
_MAX_CAPACITIES = 16
_WORKLOADS_A_STEP = 100


@dataclass(frozen=True)
class Proposal:
    """Where a workload's members are to go, once its victims, if it has any, have been evicted."""

    workload: Workload
    placements: Sequence[Placement]
    victims: Sequence[Candidate] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of a search that found no room, and the conditions under which that still holds."""

    shape: Hashable
    capacity: Capacity
    rules: tuple[object, ...]  # the state of the rules between pods, for each kind of member
    refusal: GangRefusal | None
    # Time alone may bring victims, such as when their minimum runtime ends.
    retry_at: float = inf


@dataclass(frozen=True)
class Memory:
    """What one cycle leaves for the next, by workload's key. None of it is needed for safety."""

    findings: Mapping[str, Finding] = field(default_factory=dict)
    reservations: Mapping[str, Reservation] = field(default_factory=dict)
    patience: Mapping[str, Patience] = field(default_factory=dict)
    # The workloads that would not fit even if every running pod ended, each with when that was found.
    hopeless: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """All that one cycle decided."""

    proposals: list[Proposal]
    memory: Memory
    # False if the cycle stopped early, so that later workloads have not had their turn.
    complete: bool
    # When to run again even if nothing changes.
    again_at: float
    searches: int


def run_cycle(
    snapshot: Snapshot, workloads: Sequence[Workload], memory: Memory, now: float
) -> Steps[Outcome]:
    """Decide what to do for the workloads, which must be in the order of their turns.

    The snapshot must not change until the last step. `now` is in Unix seconds.
    """
    return _Cycle(snapshot, memory, now).run(workloads)


class _View:
    """The cluster as it is for the workloads that the same reservations bind."""

    def __init__(self, what_if: WhatIf) -> None:
        self.what_if = what_if
        self.failed: dict[Hashable, Finding] = {}  # by shape
        self._gains: dict[Capacity, Gain] = {}

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity.of(self.what_if)

    def gain_since(self, earlier: Capacity) -> Gain:
        if earlier not in self._gains:
            self._gains[earlier] = self.capacity.gain_since(earlier)
        return self._gains[earlier]

    def assume(self, placements: Sequence[Placement]) -> None:
        for placement in placements:
            self.what_if.assume(placement.claim, placement.member.resident)
        self.__dict__.pop("capacity", None)
        self._gains.clear()


class _Cycle:
    def __init__(self, snapshot: Snapshot, memory: Memory, now: float) -> None:
        self._snapshot, self._old, self._now = snapshot, memory, now
        self._room_maker = RoomMaker(snapshot, now)
        self._proposals: list[Proposal] = []
        self._findings: dict[str, Finding] = {}
        self._reservations: dict[str, Reservation] = {}
        self._patience: dict[str, Patience] = {}
        self._hopeless: dict[str, float] = {}
        self._hopeless_shapes: set[Hashable] = set()
        self._reserved_pools: set[frozenset[str]] = set()
        self._views: dict[tuple[str, ...], _View] = {}
        self._again_at, self._searches, self._reservation_searches = inf, 0, 0
        capacities = {finding.capacity for finding in memory.findings.values()}
        self._renews_findings = len(capacities) > _MAX_CAPACITIES

    def run(self, workloads: Sequence[Workload]) -> Steps[Outcome]:
        complete, pods = True, 0
        for position, workload in enumerate(workloads):
            if position % _WORKLOADS_A_STEP == 0:
                yield
            if not complete:
                self._carry_over(workload.key)
            elif proposal := (yield from self._take(workload)):
                self._proposals.append(proposal)
                for view in self._views.values():
                    view.assume(proposal.placements)
                pods += len(proposal.placements)
                # Until the ledger has earmarked the victims' room, later workloads could count on it too.
                complete = pods < _PODS_A_CYCLE and not proposal.victims
        memory = Memory(self._findings, self._reservations, self._patience, self._hopeless)
        return Outcome(self._proposals, memory, complete, self._again_at, self._searches)

    def _take(self, workload: Workload) -> Steps[Proposal | None]:
        """Give one workload its turn."""
        view = self._view_for(workload)
        rules = tuple(view.what_if.cluster.rules_state(member.requirements) for member in workload.kinds)
        finding = self._old.findings.get(workload.key)
        nodes = self._nodes_worth_trying(workload, view, finding, rules)
        if finding is not None and nodes is not None and not nodes:
            finding = replace(finding, capacity=view.capacity) if self._renews_findings else finding
        elif (twin := view.failed.get(workload.shape)) is not None and twin.rules == rules:
            finding = twin
        else:
            self._searches += 1
            placed = yield from place(view.what_if, self._snapshot.topology, workload, nodes)
            if isinstance(placed, list):
                return Proposal(workload, placed)
            choice, retry_at = yield from self._room_maker.victims_for(view.what_if, workload)
            if choice is not None:
                return Proposal(workload, choice.placements, choice.victims)
            finding = view.failed[workload.shape] = Finding(
                workload.shape, view.capacity, rules, placed, retry_at
            )
        self._findings[workload.key], self._again_at = finding, min(self._again_at, finding.retry_at)
        yield from self._keep_room(workload, view, helped=nodes is None or bool(nodes))
        return None

    def _nodes_worth_trying(
        self, workload: Workload, view: _View, finding: Finding | None, rules: tuple[object, ...]
    ) -> Collection[str] | None:
        """Return the nodes on which something may have helped the workload, or None for all of them."""
        if finding is None or (finding.shape, finding.rules) != (workload.shape, rules):
            return None
        gain = view.gain_since(finding.capacity)
        if workload.namespace in gain.namespaces or self._now >= finding.retry_at:
            return None
        if not gain.nodes:
            return ()
        return frozenset().union(*(view.what_if.nodes_for(member) & gain.nodes for member in workload.kinds))

    def _view_for(self, workload: Workload) -> _View:
        """Return the cluster with the earlier proposals, and the kept room that the workload may not use."""
        binding = tuple(
            key for key, reservation in self._reservations.items() if reservation.binds(workload, self._now)
        )
        if binding not in self._views:
            view = self._views[binding] = _View(WhatIf(self._snapshot.planner, self._snapshot.cluster))
            for proposal in self._proposals:
                view.assume(proposal.placements)
            for key in binding:
                for claim, resident in list(self._reservations[key].kept(view.what_if)):
                    view.what_if.assume(claim, resident)
        return self._views[binding]

    def _keep_room(self, workload: Workload, view: _View, *, helped: bool) -> Steps[None]:
        """Make, renew or end the reservation of a workload that cannot start."""
        rules, key, now = self._snapshot.rules, workload.key, self._now
        patience = self._old.patience.get(key)
        if patience is not None:
            self._patience[key] = patience
        patience = patience or Patience(rules.lapse_seconds)
        if now < patience.nodes_rest_until:
            self._rest_nodes(workload, view, patience)
        if not self._may_reserve(workload, view, patience, helped=helped):
            return
        old = self._old.reservations.get(key)
        reservation = (
            old.advanced(view.what_if, now) if old and old.workload.shape == workload.shape else None
        )
        if reservation is not None and now >= reservation.lapses_at(patience):
            self._patience[key] = reservation.lapsed(patience, now)
            self._rest_nodes(workload, view, self._patience[key])
            return
        if reservation is None or self._is_outdated(reservation, view, helped=helped):
            if self._reservation_searches == _RESERVATION_SEARCHES_A_CYCLE:
                self._again_at = now
            else:
                self._reservation_searches += 1
                reservation = yield from self._room_maker.reserve(
                    view.what_if, workload, patience, reservation
                )
                if reservation is None:
                    self._hopeless[key] = now
                    self._hopeless_shapes.add(workload.shape)
        if reservation is not None:
            self._reservations[key] = replace(reservation, workload=workload)
            if not reservation.quota_only:
                self._reserved_pools.update(view.what_if.nodes_for(member) for member in workload.kinds)
            times = reservation.due_at, reservation.lapses_at(patience)
            self._again_at = min(self._again_at, *(time for time in times if time > now))

    def _rest_nodes(self, workload: Workload, view: _View, patience: Patience) -> None:
        """Let no later workload keep room on the nodes of one whose reservation has just lapsed."""
        self._reserved_pools.update(view.what_if.nodes_for(member) for member in workload.kinds)
        self._again_at = min(self._again_at, patience.nodes_rest_until)

    def _may_reserve(self, workload: Workload, view: _View, patience: Patience, *, helped: bool) -> bool:
        """Return whether the workload is the first, among those that want its nodes, to have waited long."""
        rules, now = self._snapshot.rules, self._now
        found_at = self._old.hopeless.get(workload.key)
        if workload.shape in self._hopeless_shapes or (
            found_at is not None and not (helped and now >= found_at + _HOPELESS_SECONDS)
        ):
            self._hopeless[workload.key] = found_at or now
            return False
        if not rules.reservations or len(self._reservations) == _MAX_RESERVATIONS:
            return False
        outranks_others = workload.priority > self._snapshot.lowest_priority
        not_before = max(
            0 if outranks_others else workload.waiting_since + rules.after_seconds, patience.rests_until
        )
        if now < not_before:
            self._again_at = min(self._again_at, not_before)
            return False
        if any(
            other.quota_only and other.workload.namespace == workload.namespace
            for other in self._reservations.values()
        ):
            return False
        pools = (view.what_if.nodes_for(member) for member in workload.kinds)
        return all(pool.isdisjoint(taken) for pool in pools for taken in self._reserved_pools)

    def _is_outdated(self, reservation: Reservation, view: _View, *, helped: bool) -> bool:
        """Return whether better seats may exist, or the reservation's own may no longer come free."""
        usable = frozenset().union(*(view.what_if.nodes_for(member) for member in reservation.workload.kinds))
        return (
            not reservation.choice.victims
            or not reservation.nodes <= usable
            # Work of its own priority could use the room until then.
            or reservation.planned_at < reservation.due_at <= self._now
            or (helped and self._now >= reservation.planned_at + _REPLAN_SECONDS)
        )

    def _carry_over(self, key: str) -> None:
        """Keep what is known of a workload whose turn this cycle has not reached."""
        old = self._old
        if key in old.findings:
            self._findings[key] = old.findings[key]
        if key in old.reservations:
            self._reservations[key] = old.reservations[key]
        if key in old.patience:
            self._patience[key] = old.patience[key]
        if key in old.hopeless:
            self._hopeless[key] = old.hopeless[key]
