"""Turns a waiting pod, or the first members of a gang, into a workload that the cycle can place."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf

from tonnage.accounts import eviction
from tonnage.accounts.queues.tree import Path
from tonnage.bus.replica import Replica
from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Membership
from tonnage.model.timestamps import unix_seconds
from tonnage.scheduling.kubernetes.requirements import PodRequirements, in_segments, requirements_of_pod
from tonnage.scheduling.kubernetes.residents import Resident, resident
from tonnage.scheduling.workload import Companion, Member, Turn, Workload, as_gang
from tonnage.vendors.registry import Vendors
from tonnage.workloads.pods import rank_of
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.groups import PodGroups
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.backoff import recorded_preempt_after
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.offers import intern_nodes
from tonnage_scheduler.queue.pods import PendingPods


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

    def whole_gang(self, key: str, entries: Sequence[PendingPod]) -> Workload | None:
        """Return the first members of a gang, with the expected ones; or None if one is of no use."""
        everyone, sizing = (*entries, *entries[0].expected_fellows), entries[0].sizing
        alone = [workload for entry in everyone if (workload := self.of_pod(entry))]
        companions = self.companions(sizing.companions if sizing else ())
        return None if len(alone) < len(everyone) or companions is None else as_gang(key, alone, companions)

    def companions(self, pods: Sequence[FullPod]) -> tuple[Companion, ...] | None:
        """Return pods with no card as companions, or None if the requests of one cannot be read."""
        try:
            return tuple(Companion(*self._in_kubernetes(pod)) for pod in pods)
        except Invalid:
            return None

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
        if (queue := self.queue_of(entry)) != workload.queue:
            workload = replace(workload, queue=queue)
        entry.workload = workload
        return workload

    def queue_of(self, entry: PendingPod) -> Path:
        """Return a pod's queue, or () if there are no queues."""
        meta = entry.pod.metadata
        return self.replica.accounts.queues.path(meta.namespace, meta.labels.get(keys.QUEUE, ""))

    def turn(self, entry: PendingPod) -> Turn:
        """Return a pod's turn. A member that a running gang lacks is first in its priority: the rest idle."""
        gang = entry.demand.gang if entry.demand else None
        roll = self.replica.accounts.joined(entry.pod.metadata.namespace, gang) if gang else None
        if gang and roll and roll.bound and len(roll.bound) + len(roll.succeeded) < gang.size:
            return entry.turn[0], "", entry.first_version
        return entry.turn

    def take_filled_nodes(self) -> frozenset[str]:
        """Return the nodes that may have gained a pod since the last call."""
        filled = frozenset(self._filled)
        self._filled.clear()
        return filled

    def drop_explained(self, entry: PendingPod, nodes: frozenset[str]) -> None:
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
            controller=meta.controller.uid if meta.controller else "",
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
