"""Who may evict whom.

The scheduler chooses victims by these rules, and the writer checks the choice by the same rules:

1. A pod whose `preemptionPolicy` is `Never` evicts nobody.
2. A pod evicts only pods of lower priority. Any pod may wait for a pod that is already being deleted.
3. A gang is evicted whole or not at all, since the rest of it would run to no purpose.
"""

from collections.abc import Collection, Sequence

from tonnage.accounts.accounts import AccountsView
from tonnage.model.claims import Claim, State
from tonnage.model.objects import PodSpec


def may_preempt(spec: PodSpec) -> bool:
    """Return whether a pod's `preemptionPolicy` lets the pod evict others."""
    return spec.preemption_policy != "Never"


def outranks(priority: int, victim_priority: int) -> bool:
    """Return whether a pod of `priority` is important enough to evict a pod of `victim_priority`."""
    return priority > victim_priority


def may_evict(priority: int, victim: Claim) -> bool:
    """Return whether a pod of `priority` may take what `victim` holds."""
    return victim.leaving or outranks(priority, victim.priority)


def evicted_with_gang(victim: Claim) -> bool:
    """Return whether evicting `victim` means evicting the rest of its gang too."""
    return bool(victim.gang) and not victim.leaving


def broken_gang(accounts: AccountsView, victim_uids: Collection[str]) -> tuple[str, str] | None:
    """Return the namespace and name of a gang that would lose only some of its members, if there is one."""
    victims = (accounts.claims[uid] for uid in victim_uids if uid in accounts.claims)
    for gang in sorted({(victim.namespace, victim.gang) for victim in victims if evicted_with_gang(victim)}):
        if any(member.uid not in victim_uids and not member.leaving for member in accounts.members(*gang)):
            return gang
    return None


def why_protected(accounts: AccountsView, uid: str, priority: int, victims: Sequence[Claim]) -> str:
    """Return why the pod `uid` may not evict this set of victims, or an empty string if it may."""
    for victim in victims:
        name = f"{victim.namespace}/{victim.name}"
        if victim.state not in (State.BOUND, State.MOVING):
            return f"{name} is not bound"
        if accounts.victims.get(victim.uid, uid) != uid:
            return f"{name} is already another pod's victim"
        if not may_evict(priority, victim):
            return f"{name} is not of lower priority"
    if gang := broken_gang(accounts, {victim.uid for victim in victims}):
        return f"gang {'/'.join(gang)} can only be preempted whole"
    return ""
