"""What an explanation says of the other pods that a pod depends on: its gang, and whom it might preempt."""

from contextlib import suppress

from tonnage.api.explain import GangReport
from tonnage.explain.diagnosis import NAMED
from tonnage.model.claims import State
from tonnage.model.errors import Invalid
from tonnage.model.gang import read_gang
from tonnage.model.objects import Pod
from tonnage_scheduler.gang.filter import GangFilter


def gang_report(gangs: GangFilter, pod: Pod) -> GangReport | None:
    gang, muster = None, gangs.muster
    with suppress(Invalid):
        gang = read_gang(pod.metadata)
    if gang is None:
        return None
    key = pod.metadata.namespace, gang.name
    claims = [claim for claim in muster.replica.planner.accounts.members(*key) if not claim.leaving]
    band = muster.pending.roster.bands.get(key)
    domains = {
        label: sorted({muster.topology.value(claim.node, label) for claim in claims} - {""})[:NAMED]
        for label in filter(None, (gang.required, gang.preferred))
    }
    bound = sum(claim.state in (State.BOUND, State.MOVING) for claim in claims)
    return GangReport(gang.name, gang.size, len(band.recruits) if band else 0, bound, domains)
