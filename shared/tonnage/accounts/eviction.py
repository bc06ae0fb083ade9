"""Who may evict whom.

The scheduler chooses victims by these rules, and the writer checks the choice by the same rules:

1. A pod whose `preemptionPolicy` is `Never` evicts nobody.
2. A pod evicts only pods of lower priority. Any pod may wait for a pod that is already being deleted.
3. Nobody evicts a pod that says `tonnage.io/preemptible: "false"`, or has yet to run for the minimum runtime.
4. A gang's members beyond its size may go singly. Otherwise it goes whole, since the rest would run to no
   purpose.
5. With queues, priority counts only within a queue. For other queues' pods, `queues.reclaim` has the rule.
   The minimum runtime is that of the victim's queue.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Protocol

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.queues.tree import Path
from tonnage.accounts.queues.use import QueueAccounts
from tonnage.model import keys
from tonnage.model.claims import Claim, State
from tonnage.model.gang import NO_OWNER
from tonnage.model.objects import Pod, PodSpec
from tonnage.model.timestamps import unix_seconds


class Evictable(Protocol):
    """What decides whether a pod may be evicted. A `Claim` is one, and so is a record of a pod with none."""

    @property
    def priority(self) -> int:
        """The pod's priority."""

    @property
    def leaving(self) -> bool:
        """Whether the pod is already being deleted."""

    @property
    def preemptible(self) -> bool:
        """What `tonnage.model.queue.is_preemptible` says of the pod."""

    @property
    def started(self) -> float:
        """What `started_at` says of the pod."""


@dataclass(frozen=True, slots=True)
class Victim:
    """A pod that is to be evicted, whether or not it holds cards."""

    uid: str
    namespace: str
    name: str
    priority: int
    leaving: bool = False  # the pod is already being deleted, so it is only waited for

    @classmethod
    def of(cls, claim: Claim) -> "Victim":
        """Return the pod that has this claim."""
        return cls(claim.uid, claim.namespace, claim.name, claim.priority, claim.leaving)


@dataclass(frozen=True, slots=True)
class Preemptor:
    """A pod or a gang that wants victims, at one moment. Times are Unix seconds."""

    priority: float
    queue: Path  # empty if there are no queues
    protected_since: float  # while there are no queues
    now: float

    def terms_for(self, queues: QueueAccounts, victims_queue: Path) -> tuple[float, float]:
        """Return the priority that a queue's pod must be below, and when it must have started by."""
        if (queue := queues.node(victims_queue)) is None:
            return self.priority, self.protected_since
        since = protected_since(self.now, queue.min_runtime)
        return self.priority if victims_queue == self.queue else inf, since


def may_preempt(spec: PodSpec) -> bool:
    """Return whether a pod's `preemptionPolicy` lets the pod evict others."""
    return spec.preemption_policy != "Never"


def started_at(pod: Pod) -> int:
    """Return when a bound pod began to run, in Unix seconds; or, until it does, when it was bound or made."""
    if started := unix_seconds(pod.status.start_time):
        return started
    bound = pod.metadata.annotations.get(keys.BIND_TIME, "")
    if bound.isdecimal() and len(bound) <= 10:
        return int(bound)
    return unix_seconds(pod.metadata.creation_timestamp) or 0


def protected_since(now: float, min_runtime: float) -> float:
    """Return the Unix time after which a pod must have started to be too young to evict.

    With no minimum there is none, even if a node's clock is ahead.
    """
    return now - min_runtime if min_runtime else inf


def outranks(priority: float, victim_priority: int) -> bool:
    """Return whether a pod of `priority` is important enough to evict a pod of `victim_priority`."""
    return priority > victim_priority


def may_evict(priority: float, victim: Evictable, *, protected_since: float) -> bool:
    """Return whether a pod of `priority` may take what `victim` holds, leaving aside the victim's gang."""
    return not _why_not(priority, victim, protected_since)


def evicted_with_gang(victim: Claim) -> bool:
    """Return whether evicting `victim` takes a member from a gang."""
    return bool(victim.gang) and not victim.leaving


def surplus(accounts: AccountsView, claim: Claim) -> int:
    """Return how many more members of this claim's gang may be evicted singly, and leave it its size."""
    return _surplus(accounts, claim, ())


def broken_gang(accounts: AccountsView, victim_uids: Collection[str]) -> tuple[str, str] | None:
    """Return the namespace and name of a gang that would be left running below its size, if there is one."""
    going = set(victim_uids)
    for victims in by_gang(accounts.claims[uid] for uid in sorted(going) if uid in accounts.claims):
        largest = max(victims, key=lambda victim: victim.gang_size)
        if len(victims) > _surplus(accounts, largest, going) and not goes_whole(accounts, largest, going):
            return largest.namespace, largest.gang
    return None


def goes_whole(accounts: AccountsView, claim: Claim, victim_uids: Container[str]) -> bool:
    """Return whether each member of the claim's gang is among these victims, or is on its way out already."""
    members = (each for each in accounts.gangs.of(claim).claims() if goes_with_its_gang(accounts, each))
    return all(each.uid in victim_uids or each.leaving or each.uid in accounts.victims for each in members)


def goes_with_its_gang(accounts: AccountsView, member: Claim) -> bool:
    """Return whether a gang can be evicted only together with this member.

    With queues, a member that may not be evicted protects only itself, since only it must fit the guarantee.
    """
    return member.preemptible or not accounts.queues.in_use


def is_condemned(accounts: AccountsView, claim: Claim) -> bool:
    """Return whether a pod is marked, and the member that its mark names has been lost."""
    if claim.eviction is None or claim.eviction.first in accounts.succeeded:
        return False
    first = accounts.claims.get(claim.eviction.first)
    return first is None or first.leaving


def by_gang(victims: Iterable[Claim]) -> list[list[Claim]]:
    """Group the victims that their gangs would lose, by gang. Other victims are left out."""
    groups = defaultdict(list)
    for victim in filter(evicted_with_gang, victims):
        groups[victim.gang_key].append(victim)
    return list(groups.values())


def evictable(
    accounts: AccountsView, priority: int, claims: Iterable[Claim], *, protected_since: float
) -> Iterator[Claim]:
    """Yield as many of `claims` as a pod of `priority` may evict together: of a surplus, the dearest."""
    allowed = {
        claim.uid: claim
        for claim in claims
        if claim.state is State.BOUND
        and claim.uid not in accounts.victims
        and may_evict(priority, claim, protected_since=protected_since)
    }
    yield from (claim for claim in allowed.values() if not evicted_with_gang(claim))
    for members in by_gang(allowed.values()):
        members.sort(key=lambda member: -sum(member.quota.values()))
        whole = goes_whole(accounts, members[0], allowed)
        yield from members if whole else members[: surplus(accounts, members[0])]


def why_protected(
    accounts: AccountsView, preemptors: Container[str], preemptor: Preemptor, victim_uids: Sequence[str]
) -> str:
    """Return why the pods with the UIDs `preemptors` may not evict these victims, or "" if they may.

    Of a victim that has no claim, the accounts know only whether another pod waits for it.
    """
    for uid in victim_uids:
        victim = accounts.claims.get(uid)
        name = f"{victim.namespace}/{victim.name}" if victim else f"pod {uid}"
        if victim and victim.state not in (State.BOUND, State.MOVING):
            return f"{name} is not bound"
        if uid in accounts.victims and accounts.victims[uid] not in preemptors:
            return f"{name} is already another pod's victim"
        if victim:
            priority, since = preemptor.terms_for(accounts.queues, accounts.queues.path_of(victim))
            if why := _why_not(priority, victim, since):
                return f"{name} {why}"
    if gang := broken_gang(accounts, victim_uids):
        return f"gang {'/'.join(gang)} can only be preempted whole"
    return ""


def _why_not(priority: float, victim: Evictable, protected_since: float) -> str:
    if victim.leaving:
        return ""
    if not outranks(priority, victim.priority):
        return "is not of lower priority"
    if not victim.preemptible:
        return "is not preemptible"
    return "has yet to run for the minimum runtime" if victim.started > protected_since else ""


def _surplus(accounts: AccountsView, claim: Claim, chosen: Container[str]) -> int:
    """Return the gang's surplus, as it was before any of the `chosen` became a victim."""
    if not claim.gang_size:
        return 0
    roll = accounts.gangs.of(claim)
    fewer = accounts.victims.keys() if len(accounts.victims) < len(roll.bound) else roll.bound.keys()
    lost = sum(uid in roll.bound and uid in accounts.victims and uid not in chosen for uid in fewer)
    running, succeeded = len(roll.bound) - lost, len(roll.succeeded)
    if roll.owners == (NO_OWNER,):
        # Each whole gang of bare pods that has succeeded was an earlier run.
        succeeded %= claim.gang_size
    return max(min(running, running + succeeded - claim.gang_size), 0)
