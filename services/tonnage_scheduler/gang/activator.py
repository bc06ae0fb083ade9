"""Makes kube-scheduler retry the members of a gang, once they would get further than last time."""

import asyncio
from dataclasses import dataclass
from functools import partial

from tonnage.kube.client import Kube, KubeError
from tonnage.runtime.work_queue import KeyedTasks
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.groups import GroupMember, PodGroup, PodGroups
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.queue.activator import activate_pod

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class GangActivator:
    """Looks at every pod group ten times a second, to end hopeless attempts and to activate members."""

    kube: Kube
    groups: PodGroups
    admission: GangAdmission
    permit: GangPermit

    async def run(self) -> None:
        """Look after the pod groups until cancelled."""
        activations = KeyedTasks("gang wakes", limit=32, expected=KubeError)
        async with activations:
            while True:
                await self.groups.wait_for_any()
                await asyncio.sleep(_TICK_SECONDS)
                for group in self.groups.all():
                    if (attempt := group.open_attempt) is not None:
                        self.permit.abandon_if_hopeless(group, attempt)
                    for member in self._members_to_activate(group):
                        activations.start(member.pod.metadata.uid, partial(self._activate, member))
                    await asyncio.sleep(0)

    def _members_to_activate(self, group: PodGroup) -> list[GroupMember]:
        """Return the unschedulable members that would get further if they came to filter now."""
        admission, now = self.admission, loop_time()
        due = [member for member in group.members.values() if member.needs_activation(now)]
        if not due or not admission.replica.synced.is_set():
            return []
        if (attempt := group.open_attempt) is not None:
            return [member for member in due if member.pod.metadata.uid in attempt.seats]
        if admission.has_begun(group):
            return due
        worth_a_search = group.attempt is None and group.unplaceable_in != admission.cluster_state
        if worth_a_search and admission.find_seats(group):
            return due
        return [member for member in due if member.offered is None]

    async def _activate(self, member: GroupMember) -> None:
        member.backoff.record(loop_time())
        try:
            await activate_pod(self.kube, member.pod.metadata)
        except KubeError:
            member.backoff.refund()
            raise
