"""For a workload that does not fit, finds the pods to evict or else the pods to wait for."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from msgspec.structs import replace as replace_struct

from tonnage.accounts import eviction
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.claims import Claim
from tonnage.model.devices import Inventory
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling import victims
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import Choice, choose_victims
from tonnage.scheduling.reservation import Patience, Reservation, tier_to_wait_for
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.victims import Tier
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Workload

# A pod that takes longer than this to end is used only when no quicker victim will do.
_SOON_SECONDS = 120
# How soon a preemptor looks again if a possible victim was only passed over for now.
_RETRY_SECONDS = 3
_EVICTED, _SLOW_TO_END = 1, 2


@dataclass
class RoomMaker:
    """Answers for one cycle."""

    snapshot: Snapshot
    now: float
    # When a pod that the last search for victims passed over may be chosen after all.
    _retry_at: float = field(default=inf, init=False)

    def victims_for(self, what_if: WhatIf, workload: Workload) -> Steps[tuple[Choice | None, float]]:
        """Return the pods to evict for a workload; or else None, and when time alone might change that."""
        if not (self.snapshot.rules.preemption and workload.may_preempt and self._fits_empty_nodes(workload)):
            return None, inf
        if not eviction.outranks(workload.priority, self._lowest_running_priority):
            return None, inf
        if (yield from self._fits_once_victims_end(what_if, workload)):
            return None, self.now + _RETRY_SECONDS
        own_gang, self._retry_at = _own_gang(what_if, workload), inf

        def tier_of(uid: str, pod: Resident, claim: Claim | None) -> Tier | None:
            return None if uid in own_gang else self._tier_to_evict(workload.priority, uid, pod, claim)

        nodes = what_if.accounts.nodes
        candidates = yield from victims.find_candidates(what_if, nodes, tier_of, gangs_go_whole=True)
        choice = yield from choose_victims(what_if, self.snapshot.topology, workload, candidates)
        return choice, self._retry_at

    def reserve(
        self, what_if: WhatIf, workload: Workload, patience: Patience, earlier: Reservation | None
    ) -> Steps[Reservation | None]:
        """Return a reservation on the seats that are nearest to being free, or None if none ever will be."""
        if not self._fits_empty_nodes(workload):
            return None
        rules, topology, now = self.snapshot.rules, self.snapshot.topology, self.now
        own_gang, may_evict = _own_gang(what_if, workload), rules.preemption and workload.may_preempt

        def tier_of(uid: str, pod: Resident, claim: Claim | None) -> Tier | None:
            # A gang's member may be protected by the rest of its gang, so it is not counted on.
            alone = claim is None or not claim.gang
            evictable = (
                may_evict and alone and self._tier_to_evict(workload.priority, uid, pod, claim) is not None
            )
            return None if uid in own_gang else tier_to_wait_for(uid, pod, claim, patience, evictable, now)

        nodes = what_if.accounts.nodes
        candidates = yield from victims.find_candidates(what_if, nodes, tier_of, gangs_go_whole=False)
        if (choice := (yield from choose_victims(what_if, topology, workload, candidates))) is None:
            return None
        without_quota = yield from place(what_if, topology, replace(workload, namespace=""))
        cards = victims.cost(choice.victims)[1]
        return Reservation(
            workload,
            choice,
            keeps_quota=workload.namespace in what_if.accounts.limits,
            quota_only=isinstance(without_quota, list),
            due_at=workload.waiting_since + rules.after_seconds,
            may_evict=may_evict and not rules.min_runtime_seconds,
            planned_at=now,
            progress_at=earlier.progress_at if earlier and cards >= earlier.least_cards else now,
            least_cards=min(cards, earlier.least_cards if earlier else inf),
        )

    def _tier_to_evict(self, priority: int, uid: str, pod: Resident, claim: Claim | None) -> Tier | None:
        """Return how little a preemptor likes to evict a pod, or None if it may not."""
        snapshot, rules, now = self.snapshot, self.snapshot.rules, self.now
        # The writer judges a pod that has a claim by the claim.
        if not (
            eviction.may_evict(priority, pod, protected_since=inf)
            and (claim is None or claim.preemptible or pod.leaving)
        ):
            return None
        if not eviction.may_evict(
            priority, claim or pod, protected_since=eviction.protected_since(now, rules.min_runtime_seconds)
        ):
            self._retry_at = min(
                self._retry_at, max((claim or pod).started + rules.min_runtime_seconds, now) + 1
            )
            return None
        if not victims.is_bound(claim) or uid in snapshot.victims or uid in snapshot.spared:
            self._retry_at = min(self._retry_at, now + _RETRY_SECONDS)
            return None
        seconds = (pod.ends_by or now) - now if pod.leaving else pod.grace_seconds
        if seconds > rules.wait_seconds and pod.leaving:
            self._retry_at = min(self._retry_at, now + seconds - rules.wait_seconds + 1)
            return None
        if seconds > _SOON_SECONDS:
            return _SLOW_TO_END, -inf if pod.leaving else pod.priority
        return victims.FREE if pod.leaving else (_EVICTED, pod.priority)

    def _fits_once_victims_end(self, what_if: WhatIf, workload: Workload) -> Steps[bool]:
        """Return whether the preemptions under way will leave enough over, so that nobody more need go."""
        if not self.snapshot.victims:
            return False
        later, charges = (
            what_if.branch(without=self.snapshot.victims),
            what_if.planner.vendors.quota_charges,
        )
        for uid, demand in self.snapshot.preemptors.items():
            if (earmark := later.accounts.claims.get(uid)) is not None:
                request = Reserve(uid, earmark.namespace, earmark.name, earmark.node, demand)
                later.planner.assume(build_hold(later.accounts, charges, request, earmark.grants))
        return isinstance((yield from place(later, self.snapshot.topology, workload)), list)

    def _fits_empty_nodes(self, workload: Workload) -> bool:
        """Return False if some member is too large for any node, which needs no look at the running pods."""
        vendors = self.snapshot.planner.vendors
        for member in workload.kinds:
            # One node stands for all that have the same kinds of card, so card ids cannot be compared.
            asks = (
                replace_struct(ask, selector=replace_struct(ask.selector, ids=(), not_ids=()))
                for ask in member.cards.asks
            )
            demand = replace_struct(member.cards, asks=tuple(asks))
            fits = (
                fit(demand, NodeUsage(node, {}, ()), vendors, SearchBudget(TRIAL_LOOKS))
                for node in self._kinds_of_node
            )
            if all(isinstance(outcome, Refusal) for outcome in fits):
                return False
        return True

    @cached_property
    def _kinds_of_node(self) -> list[Inventory]:
        kinds: dict[Hashable, Inventory] = {}
        for node in self.snapshot.planner.accounts.nodes.values():
            cards = tuple(
                (card.type, card.memory, card.mode, card.healthy, card.cordoned) for card in node.cards
            )
            kinds.setdefault((cards, tuple(node.allocatable.items())), node)
        return list(kinds.values())

    @cached_property
    def _lowest_running_priority(self) -> int:
        """The lowest priority of any pod on a node with cards. Only work above it can evict."""
        cluster, nodes = self.snapshot.cluster, self.snapshot.planner.accounts.nodes
        return min((pod.priority for node in nodes for pod in cluster.pods_on(node).values()), default=2**31)


def _own_gang(what_if: WhatIf, workload: Workload) -> set[str]:
    """Return the UIDs of the running members of the gang that a pod joins, which must stay for it to run."""
    if workload.gang is None or workload.is_whole_gang:
        return set()
    roll = what_if.accounts.joined(workload.namespace, workload.gang)
    return {claim.uid for claim in roll.claims()} if roll else set()
