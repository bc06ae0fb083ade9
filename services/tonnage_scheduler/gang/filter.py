"""What filter answers for a member of a gang."""

from collections.abc import Sequence
from dataclasses import dataclass

from tonnage.kube.events import Recorder
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.objects import Pod
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.groups import GroupMember, PodGroup
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.gang.wait import GangWait, WaitReason
from tonnage_scheduler.queue.pods import PendingPods


@dataclass(frozen=True, slots=True)
class Seated:
    """The whole gang holds cards, and this member's are on `node`."""

    node: str


@dataclass(frozen=True, slots=True)
class Joins:
    """The gang has begun, so this member is placed like a single pod, on one of `nodes`."""

    nodes: frozenset[str]


@dataclass(frozen=True, slots=True)
class Waits:
    """The member is refused for now."""

    message: str


@dataclass(frozen=True)
class GangFilter:
    """Filters the members of gangs. The member that completes a gang starts an attempt for all of them."""

    pending: PendingPods
    admission: GangAdmission
    permit: GangPermit
    recorder: Recorder

    async def filter(
        self, pod: Pod, demand: Demand, gang: Gang, offered: Sequence[str]
    ) -> Seated | Joins | Waits:
        """Record a member's offer of nodes, advance its gang if possible, and answer for the member."""
        uid, group = pod.metadata.uid, self.pending.add_member(pod, demand)
        if group is None or (member := group.members.get(uid)) is None:
            return Waits(f"gang {gang.name} cannot take this member now")
        nodes = self.pending.intern_nodes(offered)
        group.record_offer(member, nodes)
        if (attempt := group.open_attempt) is not None:
            self.permit.abandon_if_hopeless(group, attempt)
            if attempt.is_open and uid in attempt.seats and attempt.seats[uid] not in nodes:
                await self.permit.reseat(group, attempt, uid)
        elif self.admission.has_begun(group):
            return Joins(self.admission.nodes_for_late_member(group, member))
        elif group.attempt is None and (seats := self.admission.find_seats(group)):
            await self.permit.start_attempt(group, seats)
        return self._answer(group, member, nodes)

    def record_refused(self, pod: Pod, demand: Demand) -> None:
        """Queue a member that was refused without a look at its gang, to be activated for a new offer."""
        group = self.pending.add_member(pod, demand)
        if group is not None and (member := group.members.get(pod.metadata.uid)) is not None:
            member.require_new_offer()

    def _answer(self, group: PodGroup, member: GroupMember, offered: frozenset[str]) -> Seated | Waits:
        meta, attempt = member.pod.metadata, group.open_attempt
        if attempt is not None and attempt.seats.get(meta.uid) in offered:
            self.pending.record_placed(member.pod)
            return Seated(attempt.record_filtered(meta.uid))
        member.mark_unschedulable()
        self.pending.dequeue(meta.uid)
        being_placed = GangWait(WaitReason.BEING_PLACED, "is being placed")
        wait = being_placed if group.attempt else self.admission.current_wait(group)
        message = f"gang {group.name} {wait.message}"
        # Members are filtered again at every change in the cluster, so only a new kind of wait gets an Event.
        if group.record_reported(wait):
            self.recorder.record("Pod", meta, "FilteringFailed", message, warning=True)
        return Waits(message)
