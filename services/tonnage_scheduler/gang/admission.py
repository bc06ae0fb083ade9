"""Decides whether a gang may start, and on which nodes. It works on the replica, and holds nothing."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from tonnage.bus.replica import Replica
from tonnage.model.claims import Claim
from tonnage.model.gang import Gang
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import GangPlacer, Member
from tonnage.scheduling.planner import PlannerView
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.gang.groups import GroupMember, PodGroup
from tonnage_scheduler.gang.wait import GangWait, WaitReason
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.pods import PendingPods

# An older gang keeps its turn for this long while kube-scheduler has yet to bring its last members.
_GRACE_SECONDS = 5.0
_MAX_GROUPS_AHEAD = 32
# After a failed search, a gang rests this many times as long as the search took.
_REST_FACTOR = 20


@dataclass(frozen=True)
class GangAdmission:
    """Finds seats for whole gangs, and makes gangs take turns by priority and age."""

    replica: Replica
    nodes: NodeWatch
    pending: PendingPods
    topology: Topology

    @property
    def cluster_state(self) -> Hashable:
        """A value that changes with anything that could let a gang fit."""
        return self.replica.position, self.nodes.label_changes, self.nodes.stuck_count

    def has_begun(self, group: PodGroup) -> bool:
        """Return whether a member of the gang is bound, or has been allowed its Binding."""
        accounts, gangs = self.replica.accounts, {member.gang for member in group.members.values()}
        if not gangs:
            return accounts.begun(group.namespace, group.name)
        return any(accounts.joins(group.namespace, gang) for gang in gangs)

    def blocker(self, group: PodGroup) -> GangWait | None:
        """Return what the gang must wait for before it can look for seats, if anything."""
        members, size = group.members.values(), group.size
        if len({member.gang.declaration for member in members}) > 1:
            return GangWait(WaitReason.MEMBERS_DIFFER, "has members that differ in its size or its topology")
        if len(members) < size:
            return GangWait(WaitReason.TOO_FEW_MEMBERS, f"has {len(members)} of its {size} members")
        if len(group.offered_members()) < size:
            absent = next(member.pod.metadata.name for member in members if member.offered is None)
            return GangWait(
                WaitReason.NO_OFFER, f"waits for kube-scheduler to offer nodes to member {absent}"
            )
        return group.wait if loop_time() < group.backoff_until else None

    def current_wait(self, group: PodGroup) -> GangWait:
        """Return why the gang has not started, whatever stage it has reached."""
        if (attempt := group.attempt) is not None:
            arrived = f"{len(attempt.arrived)} of its {len(attempt.seats)} members are in bind"
            return GangWait(WaitReason.AWAITS_BINDS, f"holds its cards, and {arrived}")
        fits = GangWait(WaitReason.AWAITS_RETRY, "has room, and waits for kube-scheduler")
        return self.blocker(group) or group.wait or fits

    def find_seats(self, group: PodGroup) -> list[Claim] | None:
        """Return a hold for each member of a gang that may start now, or None if the gang must wait.

        The gangs ahead of this one are placed first, so that it takes only the cards that they leave.
        """
        if self.blocker(group):
            return None
        started = loop_time()
        if group.wait and started < group.search_after:
            return None
        what_if, ahead = self.replica.planner.what_if(), None
        for older in self._groups_ahead_of(group)[:_MAX_GROUPS_AHEAD]:
            claims = self._place(what_if, older, list(older.members.values()))
            if not isinstance(claims, GangRefusal):
                ahead = ahead or f"{older.namespace}/{older.name}"
                for claim in claims:
                    what_if.assume(claim)
        outcome = self._place(what_if if ahead else self.replica.planner, group, group.offered_members())
        if not isinstance(outcome, GangRefusal):
            group.record_placeable()
            return outcome
        message = describe_gang_refusal(outcome) + (f", behind gang {ahead}" if ahead else "")
        group.record_unplaceable(
            GangWait(WaitReason.NO_PLACEMENT, message, cause=(outcome.kind, ahead)),
            # A gang that waits behind another is tried again in any case, since the other may lose its turn.
            cluster_state=None if ahead else self.cluster_state,
            search_after=loop_time() + _REST_FACTOR * (loop_time() - started),
        )
        return None

    def find_other_seats(
        self, group: PodGroup, moving: list[GroupMember], anchors: Collection[str]
    ) -> list[Claim] | GangRefusal:
        """Return new holds for the `moving` members near the `anchors` nodes, or why there are none."""
        return self._placer(group, moving[0].gang).seat(
            [self._to_place(member) for member in moving], anchors
        )

    def nodes_for_late_member(self, group: PodGroup, member: GroupMember) -> frozenset[str]:
        """Return the nodes on which a pod may join a gang that has begun."""
        to_place, anchors = self._to_place(member), self._anchor_nodes(group)
        seat = self.replica.accounts.claims.get(to_place.uid)
        # A seat from an attempt that another has replaced may be in the wrong domain.
        if (
            seat is not None
            and seat.node in to_place.offered
            and not seat.victims
            and self.topology.domains(member.gang, "", (seat.node,), anchors)
        ):
            return frozenset((seat.node,))
        return self._placer(group, member.gang).nearby(to_place, anchors)

    def _anchor_nodes(self, group: PodGroup) -> list[str]:
        """Return the nodes of the bound members that are staying, whose domain a late member must join."""
        accounts, gangs = self.replica.accounts, {member.gang for member in group.members.values()}
        return sorted({node for gang in gangs for node in accounts.anchors(group.namespace, gang)})

    def _groups_ahead_of(self, group: PodGroup) -> list[PodGroup]:
        """Return the groups whose turn comes earlier and that might fit, first in turn first."""
        order, state = group.queue_order, self.cluster_state
        ahead = (
            other
            for other in self.pending.groups.all()
            if other.attempt is None
            and other.unplaceable_in != state
            and other.queue_order < order
            and self._is_expected(other)
        )
        return sorted(ahead, key=lambda other: other.queue_order)

    def _is_expected(self, group: PodGroup) -> bool:
        """Return whether the gang would soon come for cards that were left for it."""
        members, now = group.members.values(), loop_time()
        ignores_activation = any(member.backoff.activations > 1 for member in members)
        if self.has_begun(group) or ignores_activation or now < group.backoff_until:
            return False
        complete = all(len(members) >= member.gang.size for member in members)
        return not self.blocker(group) or (complete and now < group.last_joined_at + _GRACE_SECONDS)

    def _place(
        self, planner: PlannerView, group: PodGroup, members: list[GroupMember]
    ) -> list[Claim] | GangRefusal:
        """Place the gang, if possible away from slow nodes and from those on which it has failed."""
        gang = members[0].gang
        placer, members = GangPlacer(planner, self.topology, group.namespace, gang), members[: gang.size]
        avoid = group.avoided_nodes.union(*(self.nodes.slow(member.demand) for member in members))
        outcome = placer.seat([self._to_place(member, avoid) for member in members])
        if isinstance(outcome, GangRefusal) and avoid:
            return placer.seat([self._to_place(member) for member in members])
        return outcome

    def _to_place(self, member: GroupMember, avoid: Collection[str] = ()) -> Member:
        """Return the member as the placer takes it, with only the nodes that it may use."""
        nodes, meta = member.offered, member.pod.metadata
        if nodes is None:
            nodes = self.pending.intern_nodes(self.replica.accounts.nodes)
        if excluded := self.nodes.stuck(member.demand).union(avoid):
            nodes = self.pending.intern_nodes(nodes - excluded)
        return Member(meta.uid, meta.name, member.demand, nodes)

    def _placer(self, group: PodGroup, gang: Gang) -> GangPlacer:
        return GangPlacer(self.replica.planner, self.topology, group.namespace, gang)
