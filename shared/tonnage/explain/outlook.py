"""Asks the cycle's own searches what a whole workload waits for: earlier work, running pods, or nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tonnage.api.explain import Change, Suggestion
from tonnage.explain.diagnosis import NAMED, listed
from tonnage.model.claims import Claim
from tonnage.model.naming import Naming
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.model.steps import Steps
from tonnage.scheduling import victims
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import VictimSearch
from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Member, Workload

_ENDS_SOMETIME: victims.Tier = (1, 0)


@dataclass(frozen=True)
class Outlook:
    """One workload, in a cluster that is only imagined."""

    what_if: WhatIf
    topology: Topology
    workload: Workload

    def fits(self, beside: Iterable[Reservation] = ()) -> Steps[bool]:
        """Return whether the workload fits the free room, less what these reservations keep."""
        what_if = self.what_if.branch()
        for reservation in beside:
            yield from what_if.assume_all(reservation.kept(what_if))
        return isinstance((yield from place(what_if, self.topology, self.workload)), list)

    def suggest_waiting(self, naming: Naming) -> Steps[list[Suggestion]]:
        """Suggest waiting for pods whose end would make room of every kind, if there are such pods."""
        pods_on = self.what_if.cluster.pods_on
        running = yield from victims.find_candidates(self.what_if, pods_on, _tier, gangs_go_whole=False)
        choice = yield from VictimSearch(self.what_if, self.topology, running).choose(self.workload)
        if choice is None or not choice.victims:
            return []
        names = names_of(choice.victims, naming)
        change = Change("pods", f"wait for {listed(names)} to end", "", len(choice.victims), names[:NAMED])
        return [Suggestion(choice.placements[0].claim.node, [change])]

    def why_gang_never_fits(self) -> Steps[str]:
        """Return why the gang would not fit even an idle cluster, or "" if it might."""
        # The pods that a member must be near would be gone too, and a lock will not stay.
        if any(self._needs_outsider(member) or member.excluded for member in self.workload.kinds):
            return ""
        idle = self.what_if.branch()
        for node in list(idle.accounts.nodes):
            for uid in idle.cluster.pods_on(node):
                idle.forget(uid)
            idle.planner.refresh()
            yield
        for uid in list(idle.accounts.claims):
            idle.forget(uid)
            yield
        outcome = yield from place(idle, self.topology, self.workload)
        if outcome is None or isinstance(outcome, list):
            return ""
        return f"even on an idle cluster, the gang {describe_gang_refusal(outcome)}"

    def _needs_outsider(self, member: Member) -> bool:
        """Return whether a member must be near some pod that is not of its own workload."""
        affinity, own = member.requirements.shape.affinity, self.workload.members
        return affinity is not None and not any(
            all(term.selects(self.workload.namespace, each.resident.labels, {}) for term in affinity.terms)
            for each in own
        )


def names_of(pods: Sequence[victims.Candidate], naming: Naming) -> list[str]:
    """Return running pods as NAMESPACE/POD, in order."""
    return naming.pods((each.pod.namespace, each.pod.name) for each in pods)


def _tier(_: str, pod: Resident, claim: Claim | None) -> victims.Tier | None:
    """Rank the pods that are already leaving first. A DaemonSet's pod is there to stay."""
    if pod.leaving:
        return victims.FREE
    return _ENDS_SOMETIME if claim is not None or pod.preemptible else None
