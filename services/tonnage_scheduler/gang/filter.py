"""What filter answers for a member of a gang that has not begun: its seat, once all have one."""

from dataclasses import dataclass, replace

from tonnage.bus.replica import Replica
from tonnage.kube.events import Recorder
from tonnage.model.gang import Gang
from tonnage.model.steps import complete
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.groups import Attempt, PodGroup, PodGroups
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.gang.wait import BEING_PLACED
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.workloads import Workloads

_SMALL_GANG = 8


@dataclass(frozen=True)
class GangFilter:
    """Answers from the gang's attempt, and mends the attempt if kube-scheduler does not allow a seat."""

    replica: Replica
    watch: ClusterWatch
    workloads: Workloads
    groups: PodGroups
    permit: GangPermit
    topology: Topology
    recorder: Recorder

    def has_seat(self, entry: PendingPod, gang: Gang) -> bool:
        """Return whether a pod has a seat in an attempt that is still open."""
        group = self.groups.of(entry.pod.metadata.namespace, gang)
        return group is not None and group.open_attempt is not None and entry.uid in group.open_attempt.seats

    def may_be_complete(self, entry: PendingPod, gang: Gang) -> bool:
        """Return whether the next cycle may seat a member's gang, or is quick to say why not."""
        group = self.groups.of(entry.pod.metadata.namespace, gang)
        is_last = group is not None and len(group.members) + 1 >= gang.first_members and group.wait is None
        return is_last or gang.first_members <= _SMALL_GANG

    async def node_for(self, entry: PendingPod, gang: Gang) -> str | None:
        """Return the offered node on which a member has its seat, or None if it must wait."""
        group, offered = self.groups.of(entry.pod.metadata.namespace, gang), entry.offered or ()
        if group is None or (attempt := group.open_attempt) is None or entry.uid not in attempt.seats:
            return None
        if attempt.node_of(entry.uid) not in offered:
            await self._reseat(group, attempt, entry)
        if not attempt.is_open or (node := attempt.node_of(entry.uid)) not in offered:
            return None
        attempt.filtered.add(entry.uid)
        return node

    def why_waiting(self, entry: PendingPod, gang: Gang) -> str:
        """Return what a refused member is told."""
        group = self.groups.of(entry.pod.metadata.namespace, gang)
        wait = BEING_PLACED if group is None or group.attempt else group.current_wait()
        message = f"gang {gang.name} {wait.message}"
        is_counted = group is not None and (gang.first_members > _SMALL_GANG or entry in group.members)
        entry.awaits_reason = wait is BEING_PLACED or not is_counted
        # Members are filtered again at every change in the cluster, so only a new kind of wait gets an Event.
        if group is not None and wait is not BEING_PLACED and group.record_reported(wait):
            self.recorder.record("Pod", entry.pod.metadata, "FilteringFailed", message, warning=True)
        return message

    async def _reseat(self, group: PodGroup, attempt: Attempt, entry: PendingPod) -> None:
        """Find another seat for a member that was not offered its own, or else fail the attempt."""
        attempt.filtered.discard(entry.uid)
        if self._will_be_offered(attempt.seats[entry.uid]):
            return
        if seats := _exchanged(attempt, entry):
            await self.permit.move_seats(group, attempt, seats)
        elif not self._awaits_another_member(attempt, entry):
            if seats := self._moved(attempt, entry):
                await self.permit.move_seats(group, attempt, seats)
            else:
                self.permit.lose_node(group, attempt, entry.uid)

    def _will_be_offered(self, seat: Placement) -> bool:
        """Return whether a seat's node has only just come to allow it. A move would upset the ranks."""
        member, node = seat.member, seat.claim.node
        return self.watch.has_just_changed(node) and bool(
            self.watch.allowing(member.uid, member.requirements, {node}, self.replica.accounts.claims)
        )

    def _awaits_another_member(self, attempt: Attempt, entry: PendingPod) -> bool:
        """Return whether a member's rules allow its seat only once others have passed filter."""
        seat = attempt.seats[entry.uid]
        if not seat.member.requirements.has_pod_rules:
            return False
        so_far = self.watch.cluster.what_if()
        for uid in attempt.filtered:
            so_far.put(uid, attempt.seats[uid].claim.node, attempt.seats[uid].member.resident)
        is_last = len(attempt.filtered) == len(attempt.seats) - 1
        return not is_last and so_far.objection(seat.member.requirements, seat.claim.node) is not None

    def _moved(self, attempt: Attempt, entry: PendingPod) -> list[Placement]:
        """Return a seat for a member on an offered node, near the others."""
        if (workload := self.workloads.of_pod(entry)) is None:
            return []
        what_if = WhatIf(self.replica.planner, self.watch.with_holders(self.replica.accounts.claims))
        what_if.forget(entry.uid)
        anchors = tuple(seat.claim.node for uid, seat in attempt.seats.items() if uid != entry.uid)
        alone = replace(workload, anchors=anchors, members=(replace(workload.members[0], segment_size=0),))
        placed = complete(place(what_if, self.topology, alone, entry.offered))
        return placed if isinstance(placed, list) else []


def _exchanged(attempt: Attempt, entry: PendingPod) -> list[Placement]:
    """Return the seats of a member and of a like one that has not passed filter, exchanged, if that helps.

    Which nodes kube-scheduler offers to members that must be spread depends on the order in which they come.
    """
    own = attempt.seats[entry.uid]
    for uid, other in attempt.seats.items() if own.member.requirements.has_pod_rules else ():
        is_offered = other.claim.node in (entry.offered or ())
        alike = (other.member.cards, other.member.requirements.shape) == (
            own.member.cards,
            own.member.requirements.shape,
        )
        if is_offered and alike and uid not in attempt.filtered:
            return [own.on_seat_of(other), other.on_seat_of(own)]
    return []
