"""Turns the waiting pods into the workloads that the cycle takes, in their turns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from tonnage.accounts import eviction
from tonnage.bus.replica import Replica
from tonnage.model.claims import ClaimKind
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Membership
from tonnage.model.steps import Steps
from tonnage.model.timestamps import unix_seconds
from tonnage.scheduling.kubernetes.requirements import PodRequirements, in_segments, requirements_of_pod
from tonnage.scheduling.kubernetes.residents import Resident, resident
from tonnage.scheduling.workload import Companion, Member, Turn, Workload, as_gang
from tonnage.vendors.registry import Vendors
from tonnage.workloads.pods import rank_of
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.groups import PodGroup, PodGroups, group_key, in_seating_order
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.backoff import recorded_preempt_after
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.offers import intern_nodes
from tonnage_scheduler.queue.pods import PendingPods

_PODS_A_STEP = 100
# How often a pod whose gang is not yet known is looked at again.
_UNDECIDED_SECONDS = 1.0


@dataclass
class Listing:
    """The waiting pods, sorted by what is to be done for them."""

    # In their turns. A gang that is incomplete, resting or being started is left out.
    workloads: list[Workload] = field(default_factory=list)
    # The pods that wait for their victims, with those of one gang together.
    preemptors: list[list[PendingPod]] = field(default_factory=list)
    # For each gang that holds cards and makes some members late: the members that it lacks.
    remainders: list[Workload] = field(default_factory=list)
    # In how many seconds time alone will change any of this.
    changes_in: float = inf


@dataclass(frozen=True)
class Workloads:
    """Builds workloads from the queue. A pod's is kept until the pod changes."""

    vendors: Vendors
    replica: Replica
    nodes: NodeWatch
    pending: PendingPods
    groups: PodGroups
    watch: ClusterWatch
    budgets: BudgetWatch
    # The nodes that may have gained a pod since the last listing.
    _filled: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.watch.on_pod(lambda pod: self._filled.add(pod.spec.node_name))

    def demand(self, entry: PendingPod) -> Demand | None:
        """Return what a pod asks for, or None if it asks for no device or can never be bound."""
        if entry.demand is None:
            try:
                entry.demand = self.pending.demand_of(entry)
            except Invalid:
                return None
        return entry.demand

    def is_waiting(self, key: str) -> bool:
        """Return whether a workload still has a pod that waits, even if it has no turn just now."""
        return key in self.pending.waiting or key in self.groups.by_key

    def listing(self, is_preempting: Callable[[str], bool]) -> Steps[Listing]:
        """Sort the waiting pods. `is_preempting` says whether this process is evicting pods for a UID."""
        listing, entries = Listing(), list(self.pending.waiting.values())
        if (yield from self.pending.gangs.review(entries, reports=self.pending.is_called)):
            listing.changes_in = _UNDECIDED_SECONDS
        now, filled = loop_time(), frozenset(self._filled)
        self._filled.clear()
        gangs = defaultdict[tuple[str, str], list[PendingPod]](list)
        for position, entry in enumerate(entries, 1):
            if position % _PODS_A_STEP == 0:
                yield
            if (demand := self.demand(entry)) is None:
                continue
            if entry.unexplained:
                self._drop_explained(entry, filled)
            namespace, claim = entry.pod.metadata.namespace, self.replica.accounts.claims.get(entry.uid)
            if demand.gang and not self.replica.accounts.joins(namespace, demand.gang):
                gangs[namespace, demand.gang.name].append(entry)
            elif claim is not None and claim.kind is ClaimKind.EARMARK:
                listing.preemptors.append([entry])
                if now >= entry.backoff.rests_until:
                    _list_preemptor(self.of_pod(entry), listing)
            elif claim is not None or is_preempting(entry.uid):
                continue
            elif (not_before := max(entry.placed_until, entry.backoff.rests_until)) > now:
                listing.changes_in = min(listing.changes_in, not_before - now)
            elif workload := self.of_pod(entry):
                listing.workloads.append(workload)
                listing.changes_in = min(listing.changes_in, _changes_in(entry))
        for group in self.groups.update(gangs):
            yield from self._list_gang(group, listing, is_preempting)
        listing.workloads.sort(key=lambda workload: workload.turn)
        listing.remainders = yield from self._remainders(listing.workloads)
        return listing

    def whole_gang(self, key: str, entries: Sequence[PendingPod]) -> Workload | None:
        """Return the first members of a gang, with those yet to be made; or None if one is of no use."""
        sizing = entries[0].sizing
        expected = [each.seat for each in sizing.expected if each.seat] if sizing else []
        alone = [workload for entry in (*entries, *expected) if (workload := self.of_pod(entry))]
        if len(alone) < len(entries) + len(expected):
            return None
        try:
            companions = [Companion(*self._in_kubernetes(pod)) for pod in sizing.companions] if sizing else []
        except Invalid:
            return None
        return as_gang(key, alone, companions)

    def _remainders(self, workloads: Sequence[Workload]) -> Steps[list[Workload]]:
        lacking = yield from self.pending.gangs.rosters.remainders()
        joining, remainders = defaultdict[tuple[str, str, str], list[Workload]](list), []
        for workload in workloads if lacking else ():
            if (gang := workload.gang) and not (workload.is_whole_gang or workload.is_preempting):
                joining[workload.namespace, gang.name, gang.owner].append(workload)
        for each in lacking:
            alone = joining[each.identity]
            for position, entry in enumerate(each.expected, 1):
                alone += filter(None, [self.of_pod(entry)])
                if position % _PODS_A_STEP == 0:
                    yield
            if alone:
                remainder = as_gang(group_key(*each.identity), alone[: each.missing])
                remainders.append(replace(remainder, anchors=each.anchors))
        return sorted(remainders, key=lambda workload: workload.turn)

    def of_pod(self, entry: PendingPod) -> Workload | None:
        """Return a pod as a workload of its own, or None if the cycle has nothing to do for it."""
        if (demand := self.demand(entry)) is None:
            return None
        if entry.workload is None:
            try:
                entry.workload = self._new_workload(entry, demand)
            except Invalid:
                return None
        if loop_time() >= entry.unexplained_until:
            entry.record_unexplained(frozenset(), 0)
        workload, [member] = entry.workload, entry.workload.members
        excluded, avoided = entry.unexplained, entry.backoff.avoided
        if slow := self.nodes.slow(demand):
            excluded, avoided = excluded | self.nodes.stuck(demand), avoided | slow
        if (excluded, avoided) != (member.excluded, member.avoided):
            workload = replace(workload, members=(replace(member, excluded=excluded, avoided=avoided),))
        pod, gang = entry.pod, demand.gang
        may_preempt = eviction.may_preempt(pod.spec) and unix_time() >= entry.preempt_after
        anchors = tuple(self.replica.accounts.anchors(workload.namespace, gang)) if gang else None
        turn = self.turn(entry) if gang else workload.turn
        ends_by, has_budget = self.watch.ends_by(pod), self.budgets.covers(pod.metadata)
        was = workload.may_preempt, workload.anchors, workload.turn, workload.ends_by, workload.has_budget
        if (may_preempt, anchors, turn, ends_by, has_budget) != was:
            workload = replace(
                workload,
                may_preempt=may_preempt,
                anchors=anchors,
                turn=turn,
                ends_by=ends_by,
                has_budget=has_budget,
            )
        entry.workload = workload
        return workload

    def turn(self, entry: PendingPod) -> Turn:
        """Return a pod's turn. A member that a running gang lacks is first in its priority: the rest idle."""
        gang = entry.demand.gang if entry.demand else None
        roll = self.replica.accounts.joined(entry.pod.metadata.namespace, gang) if gang else None
        if gang and roll and roll.bound and len(roll.bound) + len(roll.succeeded) < gang.size:
            return entry.turn[0], "", entry.first_version
        return entry.turn

    def _drop_explained(self, entry: PendingPod, nodes: frozenset[str]) -> None:
        """Stop excluding those of `nodes` that a known rule now keeps the pod off.

        kube-scheduler may have left one out only because it was ahead of the watch. It would not say so
        before the room came free again, and later work would then go first.
        """
        if (suspects := nodes & entry.unexplained) and (workload := self.of_pod(entry)):
            needs = workload.members[0].requirements
            explained = {node for node in suspects if self.watch.cluster.objection(needs, node)}
            entry.unexplained = intern_nodes(entry.unexplained - explained)

    def _new_workload(self, entry: PendingPod, demand: Demand) -> Workload:
        pod, membership = entry.pod, entry.membership
        meta, deadline = pod.metadata, pod.spec.active_deadline_seconds
        entry.preempt_after = max(entry.preempt_after, recorded_preempt_after(meta))
        needs, as_resident = self._in_kubernetes(pod, membership)
        segments = membership.segments_within_domain() if membership else {}
        member = Member(
            meta.uid,
            meta.name,
            demand,
            in_segments(needs, segments),
            as_resident,
            rank=rank_of(meta) if demand.gang else None,
            segment_size=[*segments.values()][-1].size if segments else 0,
            expected=entry.expected,
        )
        return Workload(
            meta.uid,
            meta.namespace,
            (member,),
            entry.turn,
            waiting_since=min(unix_seconds(meta.creation_timestamp) or inf, entry.first_seen),
            gang=demand.gang,
            max_seconds=None if deadline is None else deadline + pod.spec.termination_grace_period_seconds,
        )

    def _in_kubernetes(
        self, pod: FullPod, membership: Membership | None = None
    ) -> tuple[PodRequirements, Resident]:
        ignored = self.vendors.resource_names
        return requirements_of_pod(pod, ignored), resident(pod, ignored, membership)

    def _list_gang(
        self, group: PodGroup, listing: Listing, is_preempting: Callable[[str], bool]
    ) -> Steps[None]:
        sizing = group.members[0].sizing
        expected = (each.seat for each in (sizing.expected if sizing else ()) if each.seat)
        for position, entry in enumerate((*group.members, *expected), 1):
            if entry.workload is None:
                self.of_pod(entry)
                if position % _PODS_A_STEP in (0, 1):
                    yield
        claims, now = self.replica.accounts.claims, loop_time()
        if (until_quiet := group.quiet_at - unix_time()) > 0:
            listing.changes_in = min(listing.changes_in, until_quiet)
        held = [entry for entry in group.members if entry.uid in claims]
        if any(claims[entry.uid].kind is ClaimKind.EARMARK for entry in held):
            listing.preemptors.append(held)
            if group.attempt is None and now >= group.backoff.rests_until and group.blocker() is None:
                _list_preemptor(self._of_gang(group), listing)
        elif group.attempt is not None or any(is_preempting(entry.uid) for entry in group.members):
            return
        elif now < group.backoff.rests_until:
            listing.changes_in = min(listing.changes_in, group.backoff.rests_until - now)
        elif (gathering := group.gathers_until - unix_time()) > 0:
            listing.changes_in = min(listing.changes_in, gathering)
        elif group.blocker() is None and (workload := self._of_gang(group)):
            listing.workloads.append(workload)
            listing.changes_in = min(listing.changes_in, *map(_changes_in, group.members))

    def _of_gang(self, group: PodGroup) -> Workload | None:
        """Return the first members of a gang, as many as it needs to start. The rest will join it singly."""
        entries = in_seating_order(group.members, self.replica.accounts.claims)
        first = list(filter(self.of_pod, entries))[: group.size]
        if len(first) < group.size or (workload := self.whole_gang(group.key, first)) is None:
            return None
        if avoided := group.backoff.avoided:
            members = (replace(member, avoided=member.avoided | avoided) for member in workload.members)
            workload = replace(workload, members=tuple(members))
        return workload


def _list_preemptor(workload: Workload | None, listing: Listing) -> None:
    """Give work that waits for its victims a turn at the room that comes free meanwhile."""
    if workload is not None:
        listing.workloads.append(replace(workload, is_preempting=True))


def _changes_in(entry: PendingPod) -> float:
    """Return in how many seconds a pod may preempt again, or use the nodes that it was not offered."""
    until_preempting = entry.preempt_after - unix_time() if entry.preempt_after else 0
    return min(entry.unexplained_until - loop_time(), until_preempting if until_preempting > 0 else inf)
