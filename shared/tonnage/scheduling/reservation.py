"""Keeps room for a workload that has waited long, as that room comes free, and lets other work backfill it.

Without this, small pods would take each card as it came free, and a large gang would never start. A
reservation is the scheduler's own policy, and nothing in the ledger.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from msgspec.structs import replace as replace_struct

from tonnage.accounts import eviction
from tonnage.accounts.charging import less_victims
from tonnage.model.claims import Claim
from tonnage.model.host import NO_HOST_RESOURCES
from tonnage.model.steps import Steps
from tonnage.scheduling import victims
from tonnage.scheduling.kubernetes.node_rules import Footprint
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import Choice
from tonnage.scheduling.victims import Candidate, Tier
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

_MAX_PATIENCE_SECONDS = 86_400
_PODS_A_STEP = 1000
_NOTHING = Footprint({})
_ENDS_SOON, _ENDS_SOMETIME, _CAME_LATER, _STALLED_BEFORE = (1, 0), (2, 0), (3, 0), (4, 0)


@dataclass(frozen=True, slots=True)
class Patience:
    """How long one workload's reservation may idle room without progress, and what its lapses have shown.

    The time doubles at each lapse, and the reservation then rests as long. So long jobs are outlasted in
    the end, and a pod that never ends idles the kept room half of the time at most.
    """

    seconds: float
    rests_until: float = 0
    # For the first half of the rest, later work keeps none of the nodes or the quota that it kept. Otherwise
    # stalled workloads would take turns, and the room would stay idle.
    nodes_rest_until: float = 0
    quota_rests_until: float = 0
    stalled_on: frozenset[str] = frozenset()  # the UIDs that the last reservation waited for in vain


@dataclass(frozen=True)
class Reservation:
    """The seats that one workload will get, and the pods that must end first."""

    workload: Workload
    choice: Choice  # its victims are only waited for
    keeps_quota: bool  # its namespace has a quota, or its queue a limit
    # It waits for nothing but its own quota, so it keeps no cards.
    quota_only: bool
    # From then on it binds work of the same priority. It always binds work of lower priority.
    due_at: float
    may_evict: bool  # backfill of lower priority could be evicted when the rest of the room is free
    planned_at: float
    # When the work to wait for last became less, or the reservation last kept nothing idle.
    progress_at: float
    least_cards: float
    nearer_at: float  # when the work to wait for last became less
    first_holders: frozenset[str]  # the UIDs that held cards when it was first planned
    idles: bool = True  # it keeps some room that is free now
    # It keeps nothing, and has stood still. It never lapses, and may be waiting for a service that never
    # ends. So later work may have reservations too, and may evict the pods that it waits for.
    dormant: bool = False
    may_improve: bool = False  # room has come free since it was planned
    preempts: bool = False  # at its last turn, its workload chose victims
    freed_at: float = inf  # when the last pod in its way was found to have ended

    @cached_property
    def nodes(self) -> frozenset[str]:
        """The nodes on which room is kept."""
        placements = () if self.quota_only else self.choice.placements
        return frozenset(placement.claim.node for placement in placements)

    @cached_property
    def expected_at(self) -> float | None:
        """When the room will be free at the latest, if every pod in its way has a deadline."""
        ends = [pod.pod.ends_by for pod in self.choice.victims if pod.tier != victims.FREE]
        return None if None in ends else max(filter(None, ends), default=None)

    def binds(self, other: Workload, now: float) -> bool:
        """Return whether other work must leave the kept room alone. If not, it is earlier or may backfill.

        Work of another queue is taken to be later, since only the cycle knows whose turn comes first.
        """
        is_fellow = other.queue == self.workload.queue
        is_lower = is_fellow and eviction.outranks(self.workload.priority, other.priority)
        if (is_fellow and other.turn <= self.workload.turn) or not (is_lower or now >= self.due_at):
            return False
        if self.quota_only and not other.shares_limits_with(self.workload):
            return False
        return not self._ends_in_time(other, now) and not (is_lower and self._can_evict_soon(other))

    def _ends_in_time(self, other: Workload, now: float) -> bool:
        by_itself = inf if other.max_seconds is None else now + other.max_seconds
        return min(by_itself, other.ends_by or inf) <= (self.expected_at or -inf)

    def _can_evict_soon(self, other: Workload) -> bool:
        return self.may_evict and other.preemptible and other.grace_seconds <= victims.SOON_SECONDS

    def would_be_put_off_by(self, uid: str, pod: Resident) -> bool:
        """Return whether waiting for a pod that holds cards would mean waiting for later work.

        Seats that moved to wherever the fewest pods run could follow new pods for ever, and would give away
        the kept room at each move.
        """
        ends_in_time = pod.ends_by is not None and pod.ends_by <= (self.expected_at or -inf)
        return not (uid in self.first_holders or pod.leaving or ends_in_time)

    def kept(self, what_if: WhatIf) -> Iterator[tuple[Claim, Resident]]:
        """Yield each seat as a pod that takes only what the pods in its way do not hold.

        Other work then fits beside it only if it fits both now and once the workload has started.
        """
        claims, namespace = what_if.accounts.claims, self.workload.namespace
        quota_to_be_freed = dict.fromkeys(what_if.accounts.limits.get(namespace, ()), 0)
        in_the_way, seats = defaultdict[str, list[Candidate]](list), defaultdict[str, list[Placement]](list)
        queue_to_be_freed = Counter[str]()
        for pod in self.choice.victims:
            in_the_way[pod.node].append(pod)
            if pod.claim is not None and what_if.accounts.queues.path_of(pod.claim) == self.workload.queue:
                queue_to_be_freed.update(pod.claim.fractions)
            if quota_to_be_freed and pod.claim is not None and pod.claim.namespace == namespace:
                for account in quota_to_be_freed:
                    quota_to_be_freed[account] += pod.claim.quota.get(account, 0)
        for placement in self.choice.placements:
            seats[placement.claim.node].append(placement)
        for node, placements in seats.items():
            held = [claims[pod.uid] for pod in in_the_way[node] if pod.uid in claims]
            to_be_freed = Counter[str]()
            for pod in in_the_way[node]:
                to_be_freed.update(pod.pod.footprint.resources)
            holds = less_victims([placement.claim for placement in placements], held)
            for placement, hold in zip(placements, holds, strict=True):
                resident, charge = placement.member.resident, placement.claim.quota
                quota = _beyond({name: charge.get(name, 0) for name in quota_to_be_freed}, quota_to_be_freed)
                fractions = _beyond(hold.fractions, queue_to_be_freed)
                claim = replace_struct(
                    hold, quota=quota, fractions=fractions, kept=True, gang="", host=NO_HOST_RESOURCES
                )
                if self.quota_only:
                    yield (
                        replace_struct(claim, node="", cards={}),
                        replace_struct(resident, footprint=_NOTHING),
                    )
                else:
                    resources = _beyond(resident.footprint.resources, to_be_freed)
                    yield (
                        claim,
                        replace_struct(resident, footprint=Footprint(resources, resident.footprint.ports)),
                    )

    def advanced(self, what_if: WhatIf, now: float) -> Steps["Reservation"]:
        """Return the reservation without the pods that have ended, and with its progress up to date."""
        claims, left = what_if.accounts.claims, []
        for position, pod in enumerate(self.choice.victims, 1):
            if position % _PODS_A_STEP == 0:
                yield
            # A pod's deadline is known only once it has started.
            if placed := what_if.cluster.pod(pod.uid):
                left.append(pod if placed[1] is pod.pod else replace(pod, pod=placed[1]))
            elif pod.uid in claims:
                left.append(pod)
        reservation = replace(self, choice=Choice(self.choice.placements, left))
        cards = victims.cost(left)[1]
        is_nearer, idles = cards < self.least_cards, (yield from reservation.idles_room(what_if))
        return replace(
            reservation,
            progress_at=now if is_nearer or not idles else self.progress_at,
            nearer_at=now if is_nearer else self.nearer_at,
            least_cards=min(cards, self.least_cards),
            idles=idles,
            freed_at=inf if left else min(now, self.freed_at),
        )

    def lapses_at(self, patience: Patience) -> float:
        """Return when the reservation lapses unless it makes progress."""
        return max(self.progress_at, self.due_at) + patience.seconds

    def lapsed(self, patience: Patience, now: float, *, lacks_quota: bool) -> Patience:
        """Return the workload's patience after this reservation has lapsed."""
        waited_for = frozenset(pod.uid for pod in self.choice.victims)
        return Patience(
            min(2 * patience.seconds, _MAX_PATIENCE_SECONDS),
            now + 2 * patience.seconds,
            0 if self.quota_only else now + patience.seconds,
            now + patience.seconds if lacks_quota else 0,
            waited_for,
        )

    def idles_room(self, what_if: WhatIf) -> Steps[bool]:
        """Return whether it keeps anything beyond what the pods in its way hold."""
        yield
        for claim, resident in self.kept(what_if):
            if (
                claim.cards
                or claim.quota
                or (self.keeps_quota and claim.fractions)
                or resident.footprint.resources
            ):
                return True
            yield
        return False


def is_there_to_stay(pod: Resident, claim: Claim | None) -> bool:
    """Return whether a pod is never waited for: it has no card and may not be evicted, like a DaemonSet's."""
    return claim is None and not pod.preemptible and not pod.leaving


def tier_to_wait_for(
    uid: str, pod: Resident, claim: Claim | None, patience: Patience, earlier: Reservation | None, now: float
) -> Tier:
    """Return how little a reservation likes to wait for a pod to end. `earlier` is what it would replace."""
    if uid in patience.stalled_on or pod.is_overdue(now):
        return _STALLED_BEFORE
    if earlier is not None and claim is not None and earlier.would_be_put_off_by(uid, pod):
        return _CAME_LATER
    return _ENDS_SOON if pod.ends_by is not None and pod.ends_by <= now + patience.seconds else _ENDS_SOMETIME


def _beyond(wanted: Mapping[str, int], to_be_freed: dict[str, int]) -> dict[str, int]:
    """Return how much more is wanted than will be freed, and use up that much of `to_be_freed`."""
    more = {}
    for name, amount in wanted.items():
        freed = to_be_freed.get(name, 0)
        to_be_freed[name] = max(freed - amount, 0)
        if amount > freed:
            more[name] = amount - freed
    return more
