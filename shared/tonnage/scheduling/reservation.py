"""Keeps room for a workload that has waited long, as that room comes free, and lets other work backfill it.

Without this, small pods would take each card as it came free, and a large gang would never start. A
reservation is the scheduler's own policy, and nothing in the ledger.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from msgspec.structs import replace as replace_struct

from tonnage.accounts import eviction
from tonnage.accounts.charging import less_victims
from tonnage.model.claims import Claim
from tonnage.model.host import NO_HOST_RESOURCES
from tonnage.scheduling import victims
from tonnage.scheduling.kubernetes.node_rules import Footprint
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import Choice
from tonnage.scheduling.victims import Tier
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Workload

_MAX_PATIENCE_SECONDS = 86_400
_ENDS_SOON, _ENDS_SOMETIME, _STALLED_BEFORE = (1, 0), (2, 0), (3, 0)


@dataclass(frozen=True, slots=True)
class Patience:
    """How long one workload's reservation may idle room without progress, and what its lapses have shown.

    The time doubles at each lapse, and the reservation then rests as long. So long jobs are outlasted in
    the end, and a pod that never ends idles the kept room half of the time at most.
    """

    seconds: float
    rests_until: float = 0
    # For the first half of the rest, later work keeps no room on its nodes either. Otherwise stalled
    # workloads would take turns, and the room would stay idle.
    nodes_rest_until: float = 0
    stalled_on: frozenset[str] = frozenset()  # the UIDs that the last reservation waited for in vain


@dataclass(frozen=True)
class Reservation:
    """The seats that one workload will get, and the pods that must end first."""

    workload: Workload
    choice: Choice  # its victims are only waited for
    keeps_quota: bool  # its namespace has a quota
    # It waits for nothing but its own quota, so it keeps no cards.
    quota_only: bool
    # From then on it binds work of the same priority. It always binds work of lower priority.
    due_at: float
    may_evict: bool  # backfill of lower priority could be evicted when the rest of the room is free
    planned_at: float
    # When the work to wait for last became less, or the reservation last kept nothing idle.
    progress_at: float
    least_cards: float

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
        """Return whether other work must leave the kept room alone. If not, it is earlier or may backfill."""
        is_lower = eviction.outranks(self.workload.priority, other.priority)
        if other.turn <= self.workload.turn or not (is_lower or now >= self.due_at):
            return False
        ends_in_time = other.max_seconds is not None and now + other.max_seconds <= (self.expected_at or -inf)
        return not ends_in_time and not (is_lower and self.may_evict and other.preemptible)

    def kept(self, what_if: WhatIf) -> Iterator[tuple[Claim, Resident]]:
        """Yield each seat as a pod that takes only what the pods in its way do not hold.

        Other work then fits beside it only if it fits both now and once the workload has started.
        """
        placements, claims = self.choice.placements, what_if.accounts.claims
        in_the_way = [claims[pod.uid] for pod in self.choice.victims if pod.uid in claims]
        holds = less_victims([placement.claim for placement in placements], in_the_way)
        to_be_freed = defaultdict[str, Counter[str]](Counter)
        for pod in self.choice.victims:
            to_be_freed[pod.node].update(pod.pod.footprint.resources)
        for placement, hold in zip(placements, holds, strict=True):
            resident, freed = placement.member.resident, to_be_freed[hold.node]
            wanted = Counter(resident.footprint.resources)
            to_be_freed[hold.node] = freed - wanted
            footprint = Footprint(dict(wanted - freed), resident.footprint.ports)
            claim = replace_struct(hold, gang="", host=NO_HOST_RESOURCES)
            if self.quota_only:
                yield replace_struct(claim, node="", cards={}), resident
            else:
                yield claim, replace_struct(resident, footprint=footprint)

    def advanced(self, what_if: WhatIf, now: float) -> "Reservation":
        """Return the reservation without the pods that have ended, and with its progress up to date."""
        claims = what_if.accounts.claims
        left = [pod for pod in self.choice.victims if pod.uid in claims or what_if.cluster.pod(pod.uid)]
        reservation = replace(self, choice=Choice(self.choice.placements, left))
        cards = victims.cost(left)[1]
        idles = any(claim.cards or any(claim.quota.values()) for claim, _ in reservation.kept(what_if))
        stalls = idles and cards >= self.least_cards
        progress_at = self.progress_at if stalls else now
        return replace(reservation, progress_at=progress_at, least_cards=min(cards, self.least_cards))

    def lapses_at(self, patience: Patience) -> float:
        """Return when the reservation lapses unless it makes progress."""
        return max(self.progress_at, self.due_at) + patience.seconds

    def lapsed(self, patience: Patience, now: float) -> Patience:
        """Return the workload's patience after this reservation has lapsed."""
        waited_for = frozenset(pod.uid for pod in self.choice.victims)
        return Patience(
            min(2 * patience.seconds, _MAX_PATIENCE_SECONDS),
            now + 2 * patience.seconds,
            now + patience.seconds,
            waited_for,
        )


def tier_to_wait_for(
    uid: str, pod: Resident, claim: Claim | None, patience: Patience, evictable: bool, now: float
) -> Tier | None:
    """Return how little a reservation likes to wait for a pod, or None for a pod that is there to stay."""
    if claim is None and not pod.preemptible:
        return None
    if evictable:
        return victims.FREE
    if uid in patience.stalled_on:
        return _STALLED_BEFORE
    return _ENDS_SOON if pod.ends_by is not None and pod.ends_by <= now + patience.seconds else _ENDS_SOMETIME
