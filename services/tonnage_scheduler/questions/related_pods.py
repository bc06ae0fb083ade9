"""What an explanation says of the other pods that a pod depends on: its gang, and whom it might preempt."""

from contextlib import suppress

from msgspec import Struct

from tonnage.accounts.accounts import Accounts, Claim, State
from tonnage.explain.diagnosis import NAMED
from tonnage.model.errors import Invalid
from tonnage.model.gang import read_gang
from tonnage.model.objects import Pod
from tonnage_scheduler.gang.filter import GangFilter


class GangReport(Struct, frozen=True):
    name: str
    size: int
    pending: int
    bound: int
    # By each topology key that it names: the values that its members' nodes have.
    domains: dict[str, list[str]]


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
        label: sorted({muster.fabric.value(claim.node, label) for claim in claims} - {""})[:NAMED]
        for label in filter(None, (gang.required, gang.preferred))
    }
    bound = sum(claim.state in (State.BOUND, State.MOVING) for claim in claims)
    return GangReport(gang.name, gang.size, len(band.recruits) if band else 0, bound, domains)


def victim_names(accounts: Accounts, claim: Claim | None) -> list[str]:
    victims = (accounts.claims.get(uid) for uid in (claim.victims if claim else ()))
    return sorted(f"{victim.namespace}/{victim.name}" for victim in victims if victim)[:NAMED]


def preemption_note(pod: Pod, accounts: Accounts, *, enabled: bool) -> str:
    """For a refused pod. Empty if no pod with cards has a lower priority."""
    if not any(
        claim.state is State.BOUND and claim.priority < pod.spec.priority
        for claim in accounts.claims.values()
    ):
        return ""
    if not enabled:
        return "Pods of lower priority hold cards, but preemption.enabled is not set."
    if pod.spec.preemption_policy == "Never":
        return "Pods of lower priority hold cards, but its preemptionPolicy is Never."
    return (
        "No pods of lower priority have been found that would leave it room, "
        "and that their disruption budgets and gangs let go."
    )
