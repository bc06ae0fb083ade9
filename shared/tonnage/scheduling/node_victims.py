"""Chooses the cheapest victims that let one pod fit one node: its cards, its quota and Kubernetes' rules."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse, islice
from operator import attrgetter

from tonnage.accounts.queues.headroom import refund
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.accounting import MAX_VICTIMS
from tonnage.model.claims import Claim
from tonnage.model.devices import Demand
from tonnage.model.quota import Headroom, QueueLimit, QuotaHeadroom, Shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import Grants
from tonnage.scheduling.kubernetes.requirements import PodRequirements
from tonnage.scheduling.least_cost import LeastCost, least_cost
from tonnage.scheduling.victims import FREE, Candidate, Permits, Tier, cost, with_their_gangs
from tonnage.scheduling.what_if import WhatIf


@dataclass(frozen=True)
class NodeVictimSearch:
    """The search for one pod, in a what-if from which the victims chosen so far have already gone."""

    what_if: WhatIf
    namespace: str
    demand: Demand
    requirements: PodRequirements
    ceiling: Tier
    gone: Collection[Candidate]
    # The candidates on any node that may hold some of the pod's quota, or of its queue's limits.
    under_same_limits: Sequence[Candidate]
    weights: Mapping[Candidate, float]
    permits: Permits | None = None
    # By node, victims and headroom. Different orders ask many of the same questions.
    _answers: dict[Hashable, bool] = field(default_factory=dict)

    def least_cost(self, node: str, on_node: Sequence[Candidate]) -> LeastCost | None:
        """Return a cost that `cheapest` cannot go below, or None if it would find nothing. This is quick."""
        accounts, ask = self.what_if.accounts, max(self.demand.asks, key=attrgetter("count"))
        return least_cost(ask, accounts.cards(node), accounts.loads.get(node, {}), on_node)

    def cheapest(
        self, node: str, on_node: Sequence[Candidate], least: LeastCost
    ) -> Steps[list[Candidate] | None]:
        """Return the cheapest victims that were found, perhaps none; or None if no victims would do.

        `least` is what `least_cost` gave.
        """
        if (yield from self._is_just_enough(node, least)):
            return list(least.likely)
        if not (yield from self._fits(node, on_node, self._most_quota)):
            return None
        options, tried = [], set[frozenset[Candidate]]()
        for order in _sparing_orders(on_node, self.weights, self._cards_to_aim_at(node, on_node)):
            for_room = yield from self._minimal(node, order, self._most_quota)
            if self.permits and self.completed(for_room) is None:
                for_room = (yield from self._minimal_permitted(node, order)) or for_room
            if frozenset(for_room) in tried:
                continue
            tried.add(frozenset(for_room))
            victims = self.completed(for_room)
            if victims is not None and (self._snapshot.headroom or len(victims) > len(for_room)):
                victims = yield from self._add_for_quota(node, victims)
            if victims is not None:
                options.append(victims)
            # No other order can end better.
            if len(for_room) in (0, len(on_node)) or (victims is not None and cost(victims) <= least.cost):
                break
        return min(options, key=cost, default=None)

    def _is_just_enough(self, node: str, least: LeastCost) -> Steps[bool]:
        """Return whether the likeliest victims will do, and no others could cost less."""
        victims = list(least.likely)
        if not victims or cost(victims) > least.cost or any(each.tier == FREE for each in victims):
            return False
        return self.completed(victims) == victims and (yield from self._fits(node, victims, None))

    def completed(self, victims: Collection[Candidate]) -> list[Candidate] | None:
        """Return the victims with the rest of their gangs, or None if those may not all go."""
        whole = with_their_gangs(victims, self.gone, self.ceiling)
        return None if whole and self.permits and not self.permits((*self.gone, *whole)) else whole

    def fit(
        self, node: str, victims: Collection[Candidate], headroom: QuotaHeadroom | None = None
    ) -> Steps[Grants | Refusal | None]:
        """Fit the pod as if the victims had ended. Returns None if one of Kubernetes' rules still fails."""
        if self.what_if.cluster.objection(self.requirements, node, [victim.uid for victim in victims]):
            return None
        claims, snapshot = _claims(victims), self._snapshot
        headroom = self._headroom_without(victims) if headroom is None else headroom
        usage = snapshot.node_usage_without(node, (claim for claim in claims if claim.node == node), headroom)
        return (yield from snapshot.fit(self.demand, usage, SearchBudget(TRIAL_LOOKS)))

    @cached_property
    def _has_reserves(self) -> bool:
        tree = self.what_if.accounts.queues.in_use
        return tree is not None and bool(tree.reserving)

    @cached_property
    def _snapshot(self) -> ClusterSnapshot:
        accounts, vendors = self.what_if.accounts, self.what_if.planner.vendors
        # A limit that the pod cannot break now may yet matter, if a victim leaves its reserved cards unused.
        headroom = (
            accounts.headroom(self.namespace, self.demand.traits)
            if self._has_reserves
            else self.what_if.planner.breakable_limits(self.namespace, self.demand)
        )
        return ClusterSnapshot(vendors, self.namespace, accounts.nodes, accounts.loads, (), headroom)

    @cached_property
    def _quota_holders(self) -> list[list[Candidate]]:
        """The candidates that hold some of the pod's quota, in lists of interchangeable ones."""
        alike, headroom = defaultdict[object, list[Candidate]](list), self._snapshot.headroom
        for candidate in self.under_same_limits if headroom else ():
            refunds = tuple(self._refund(candidate, account) for account in headroom)
            if any(refunds) and candidate not in self.gone:
                price = self.weights[candidate], candidate.tier, candidate.gang, candidate.idle
                alike[price, refunds].append(candidate)
        return list(alike.values())

    @cached_property
    def _most_quota(self) -> QuotaHeadroom:
        """The quota that would be free if all the candidates ended."""
        return self._headroom_without([pod for alike in self._quota_holders for pod in alike])

    def _headroom_without(self, victims: Collection[Candidate]) -> QuotaHeadroom:
        accounts, headroom = self.what_if.accounts, self._snapshot.headroom
        if self._has_reserves:
            # What a victim frees of its queue's reserved cards is free for nobody else.
            return accounts.what_if(without=(pod.uid for pod in victims)).headroom(
                self.namespace, self.demand.traits
            )
        return tuple(
            Headroom(left.resource, left.free + sum(self._refund(pod, left) for pod in victims), left.limit)
            for left in headroom
        )

    def _refund(self, candidate: Candidate, left: Headroom) -> int:
        if (claim := candidate.claim) is None:
            return 0
        if isinstance(left.limit, QueueLimit):
            return refund(self.what_if.accounts.queues, left.limit, claim)
        return claim.quota.get(left.resource, 0) if claim.namespace == self.namespace else 0

    def _minimal_permitted(self, node: str, order: list[Candidate]) -> Steps[list[Candidate]]:
        """Return the least victims among as many of the last in `order` as may go together, or none."""
        permitted: list[Candidate] = []
        for candidate in reversed(order):
            yield
            if self.completed([candidate, *permitted]) is not None:
                permitted.insert(0, candidate)
        if not (yield from self._fits(node, permitted, self._most_quota)):
            return []
        return (yield from self._minimal(node, permitted, self._most_quota))

    def _cards_to_aim_at(self, node: str, on_node: Sequence[Candidate]) -> list[str]:
        """Return one of each set of cards that are alike, and would cost the same to clear."""
        accounts, pods = self.what_if.accounts, defaultdict[str, Counter[Hashable]](Counter)
        for each in on_node:
            pod = each.pod
            price = self.weights[each], each.tier, each.gang, pod.priority, each.idle, pod.grace_seconds
            for card in _cards(each):
                pods[card][price, pod.namespace, pod.footprint] += 1
        cards, loads = accounts.cards(node), accounts.loads.get(node, {})
        unlike = {
            (cards[id_].type, loads.get(id_), frozenset(pods[id_].items())): id_
            for id_ in sorted(pods.keys() & cards.keys(), reverse=True)
        }
        return sorted(unlike.values())

    def _fits(self, node: str, victims: Collection[Candidate], headroom: QuotaHeadroom | None) -> Steps[bool]:
        if (question := (node, frozenset(victims), headroom)) not in self._answers:
            self._answers[question] = isinstance((yield from self.fit(node, victims, headroom)), tuple)
        return self._answers[question]

    def _minimal(
        self,
        node: str,
        candidates: list[Candidate],
        headroom: QuotaHeadroom | None = None,
        besides: Sequence[Candidate] = (),
    ) -> Steps[list[Candidate]]:
        """Return the candidates that must go, with `besides`, for the pod to fit.

        Earlier ones are spared first. `headroom` defaults to the quota that the victims would leave free.
        """
        victims, runs = candidates, [candidates] if candidates else []
        # Most can be spared, so a whole run is tried at once, and halved only if it cannot be spared.
        while runs:
            run = runs.pop()
            rest = list(filterfalse(set(run).__contains__, victims))
            if (yield from self._fits(node, [*besides, *rest], headroom)):
                victims = rest
            elif half := len(run) // 2:
                runs += run[half:], run[:half]
        return victims

    def _add_for_quota(self, node: str, victims: list[Candidate]) -> Steps[list[Candidate] | None]:
        """Add victims from any node for as long as the pod's quota, or its queue's limit, is in the way."""
        while len(victims) <= MAX_VICTIMS:
            if not isinstance(outcome := (yield from self.fit(node, victims)), Refusal):
                return (yield from self._without_needless(node, victims))
            is_chosen = set(victims).__contains__
            others = [
                pod for alike in self._quota_holders for pod in islice(filterfalse(is_chosen, alike), 1)
            ]
            grown = (
                self.completed([*victims, other])
                for other in self._most_useful_first(others, outcome.shortfall)
            )
            if (more := next(filter(None, grown), None)) is None:
                break
            victims = more
        return None

    def _without_needless(self, node: str, victims: list[Candidate]) -> Steps[list[Candidate]]:
        """Spare the victims that later choices have made needless: whole gangs first, then single pods."""
        members = Counter(victim.gang for victim in victims)
        broken = [gang for gang, count in members.items() if gang is not None and count > gang.surplus]
        for gang in list(broken):
            if (yield from self._fits(node, rest := [pod for pod in victims if pod.gang is not gang], None)):
                victims = rest
        together = [victim for victim in victims if victim.gang in broken]
        single = [victim for victim in victims if victim.gang not in broken]
        single.sort(key=lambda victim: (victim.tier, victim.cards, not victim.idle), reverse=True)
        return together + (yield from self._minimal(node, single, None, together))

    def _most_useful_first(self, candidates: list[Candidate], shortfall: Shortfall | None) -> list[Candidate]:
        """Sort by the cards lost for each unit of the missing quota that is freed.

        A refusal names one account. A pod that holds none of that may still free that of another card model.
        """
        missing = max(shortfall.asked - shortfall.headroom.free, 1) if shortfall else 1

        def price(candidate: Candidate) -> tuple[bool, float, Tier, bool]:
            gang = candidate.gang
            going = gang.candidates if gang is not None and gang.surplus <= 0 else [candidate]
            freed = (
                min(sum(self._refund(pod, shortfall.headroom) for pod in going), missing) if shortfall else 0
            )
            return not freed, self.weights[candidate] / max(freed, 1), candidate.tier, not candidate.idle

        return sorted(candidates, key=price)


def weight_by_card(on_node: Iterable[Candidate], weights: Mapping[Candidate, float]) -> dict[str, float]:
    """Return, for each card of a node, the cards lost by clearing these candidates from it."""
    by_card = defaultdict[str, float](float)
    for candidate in on_node:
        if (claim := candidate.claim) is not None:
            weight = weights[candidate]
            for card in claim.cards:
                by_card[card] += weight
    return by_card


def _sparing_orders(
    on_node: Sequence[Candidate], weights: Mapping[Candidate, float], cards: Sequence[str]
) -> list[list[Candidate]]:
    """Return the orders in which it is worth trying to spare the candidates. Late ones end up as victims."""
    by_card = weight_by_card(on_node, weights)
    heaviest_first = sorted(
        on_node, key=lambda pod: (-weights[pod], -pod.pod.priority, pod.idle, -pod.pod.grace_seconds)
    )
    lightest_first = sorted(
        on_node, key=lambda pod: (weights[pod] == pod.cards, weights[pod], -pod.pod.priority, pod.idle)
    )
    orders = []
    for order in heaviest_first, lightest_first:
        orders.append(order)
        orders.append(sorted(order, key=lambda pod: -max((by_card[card] for card in _cards(pod)), default=0)))
        # A gang's surplus is cheap only while no more than that is chosen.
        orders.append(sorted(order, key=lambda pod: pod.gang is None))
        # One order for each card, which aims to empty that card.
        orders += (sorted(order, key=lambda pod: card in _cards(pod)) for card in cards)
    # A pod that is about to end costs nothing, so nobody is chosen for the sake of sparing it.
    distinct = dict.fromkeys(tuple(sorted(order, key=lambda pod: pod.tier == FREE)) for order in orders)
    return list(map(list, distinct))


def _claims(victims: Iterable[Candidate]) -> list[Claim]:
    return [victim.claim for victim in victims if victim.claim is not None]


def _cards(candidate: Candidate) -> Collection[str]:
    return candidate.claim.cards if candidate.claim is not None else ()
