"""Chooses a pod's victims: the lowest priority that will do, then the fewest pods, then the least important.

It works on a snapshot, and pauses after every fit. `tonnage.accounts.eviction` says who may be a victim, and
the writer checks the choice again by the same rules.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice
from math import inf

from tonnage.accounts import eviction
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.accounting import MAX_VICTIMS
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.quota import QuotaHeadroom, Shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import Grants

# Of the nodes that would do, those where a card is cheapest to empty are compared; fewer if they are crowded.
_NODES_COMPARED = 128
_GROUPS_WEIGHED = 4096
_CLAIMS_A_STEP = 2000


@dataclass(frozen=True, eq=False)
class _VictimGroup:
    """Pods that are evicted together: one pod, or a gang."""

    claims: Sequence[Claim]
    namespace: str
    priority: float  # of the most important; a pod that is already being deleted is below all others

    @cached_property
    def evictions(self) -> int:
        """How many of the pods would have to be evicted, since they are not leaving already."""
        return sum(not claim.leaving for claim in self.claims)

    @cached_property
    def quota(self) -> Counter[str]:
        """What the pods are charged together, by account."""
        total = Counter[str]()
        for claim in self.claims:
            total.update(claim.quota)
        return total

    @cached_property
    def by_node(self) -> dict[str, list[Claim]]:
        """The pods' claims, by node."""
        claims: dict[str, list[Claim]] = {}
        for claim in self.claims:
            claims.setdefault(claim.node, []).append(claim)
        return claims

    def memory_by_card(self, node: str) -> Counter[str]:
        """Return the memory that the pods hold on each card of `node`."""
        memory = Counter[str]()
        for claim in self.by_node[node]:
            memory.update({card: load.memory for card, load in claim.cards.items()})
        return memory


@dataclass(frozen=True)
class Choice:
    """A node that a pod will fit once the victims have ended. A victim may be on another node."""

    node: str
    victims: list[Claim]


@dataclass(frozen=True)
class VictimSelector:
    """Chooses victims for one waiting pod, which has this demand and this priority."""

    snapshot: ClusterSnapshot
    demand: Demand
    priority: int
    protected_since: float = inf

    def choose(self, offered: Iterable[str], spared: Container[str]) -> Steps[Choice | None]:
        """Return an offered node and its victims, or None if no evictions would let the pod start.

        `spared` holds the UIDs of pods that must not be chosen.
        """
        candidates = yield from self._candidates(spared)
        nodes = yield from self._feasible_nodes(candidates, sorted(self.snapshot.nodes.keys() & set(offered)))
        for ceiling in sorted({group.priority for group in candidates}) if nodes else ():
            allowed = [group for group in candidates if group.priority <= ceiling]
            feasible = yield from self._feasible_nodes(allowed, nodes)
            if choice := (yield from self._cheapest_choice(allowed, feasible)):
                return choice
        return None

    def _candidates(self, spared: Container[str]) -> Steps[list[_VictimGroup]]:
        """Return the groups of which the pod may evict every member."""
        grouped: defaultdict[tuple[str, ...], list[Claim]] = defaultdict(list)
        for count, claim in enumerate(self.snapshot.claims):
            key = (claim.namespace, claim.gang) if eviction.evicted_with_gang(claim) else (claim.uid,)
            grouped[key].append(claim)
            if count % _CLAIMS_A_STEP == 0:
                yield
        if self.demand.gang:
            # The pod can join its own gang only while that gang runs.
            grouped.pop((self.snapshot.namespace, self.demand.gang.name), None)
        candidates = []
        for count, claims in enumerate(grouped.values()):
            if all(
                eviction.may_evict(self.priority, claim, protected_since=self.protected_since)
                and claim.state is State.BOUND
                and claim.uid not in spared
                for claim in claims
            ):
                priority = -inf if claims[0].leaving else max(claim.priority for claim in claims)
                candidates.append(_VictimGroup(claims, claims[0].namespace, priority))
            if count % _CLAIMS_A_STEP == 0:
                yield
        return candidates

    def _feasible_nodes(self, candidates: list[_VictimGroup], nodes: Iterable[str]) -> Steps[list[str]]:
        """Return the nodes that the pod would fit if all the candidates were evicted."""
        by_node, headroom, feasible = _by_node(candidates), self.snapshot.headroom_without(candidates), []
        for node in nodes:
            evictions_could_help = node in by_node or headroom != self.snapshot.headroom
            if evictions_could_help and (yield from self._fits(node, by_node[node], headroom)):
                feasible.append(node)
        return feasible

    def _cheapest_choice(self, candidates: list[_VictimGroup], nodes: list[str]) -> Steps[Choice | None]:
        """Return the choice with the fewest evictions, and then the lowest priorities, that was found."""
        if not nodes:
            return None
        by_node, headroom = _by_node(candidates), self.snapshot.headroom_without(candidates)
        quota_candidates = self._quota_candidates(candidates)
        estimates, options, weighed = {}, [], 0
        for node in nodes:
            cheapest_card = min(_evictions_by_card(node, by_node[node]).values(), default=0)
            estimates[node] = cheapest_card, len(by_node[node])
            yield
        for node in sorted(nodes, key=estimates.__getitem__)[:_NODES_COMPARED]:
            for order in _sparing_orders(node, by_node[node]):
                for_cards = yield from self._minimal_victims(node, order, headroom)
                if victims := (yield from self._add_victims_for_quota(node, for_cards, quota_candidates)):
                    options.append((_cost(victims), node, victims))
                weighed += len(order) + len(victims)
            # One pod, of the lowest priority that will do anywhere, cannot be bettered.
            if options and (weighed >= _GROUPS_WEIGHED or min(cost for cost, _, _ in options)[0] <= 1):
                break
        if not options:
            return None
        _, node, victims = min(options, key=lambda option: option[0])
        return Choice(node, [claim for group in victims for claim in group.claims])

    def _quota_candidates(self, candidates: list[_VictimGroup]) -> list[list[_VictimGroup]]:
        """Return the candidates that hold some of the pod's quota, in lists of interchangeable ones."""
        alike: defaultdict[object, list[_VictimGroup]] = defaultdict(list)
        for group in candidates if self.snapshot.headroom else ():
            if group.namespace == self.snapshot.namespace and any(
                refunds := tuple(group.quota[account.resource] for account in self.snapshot.headroom)
            ):
                alike[group.evictions, group.priority, refunds].append(group)
        return list(alike.values())

    def _minimal_victims(
        self, node: str, candidates: list[_VictimGroup], headroom: QuotaHeadroom | None = None
    ) -> Steps[list[_VictimGroup]]:
        """Return the candidates that must be evicted for the pod to fit `node`.

        Earlier candidates are spared first. `headroom` defaults to the quota that would be free once the
        remaining victims have ended.
        """
        victims, runs = candidates, [candidates] if candidates else []
        # Most can be spared, so a whole run is tried at once, and halved only if it cannot be spared.
        while runs:
            run = runs.pop()
            spared = set(run)
            rest = [group for group in victims if group not in spared]
            quota = self.snapshot.headroom_without(rest) if headroom is None else headroom
            if (yield from self._fits(node, rest, quota)):
                victims = rest
            elif half := len(run) // 2:
                runs += run[half:], run[:half]
        return victims

    def _add_victims_for_quota(
        self, node: str, victims: list[_VictimGroup], quota_candidates: list[list[_VictimGroup]]
    ) -> Steps[list[_VictimGroup]]:
        """Add victims from the pod's own namespace, on any node, for as long as the quota is in the way.

        The result is minimal. It is empty if no victims would do.
        """
        while sum(len(group.claims) for group in victims) <= MAX_VICTIMS:
            outcome = yield from self._fit(node, victims, self.snapshot.headroom_without(victims))
            if not isinstance(outcome, Refusal):
                leaving_last = sorted(victims, key=lambda group: not group.evictions)
                return (yield from self._minimal_victims(node, leaving_last))
            is_chosen = set(victims).__contains__
            others = [
                group for alike in quota_candidates for group in islice(filterfalse(is_chosen, alike), 1)
            ]
            if not others:
                break
            victims = [*victims, _most_useful(others, outcome.shortfall)]
        return []

    def _fits(self, node: str, victims: Collection[_VictimGroup], headroom: QuotaHeadroom) -> Steps[bool]:
        return not isinstance((yield from self._fit(node, victims, headroom)), Refusal)

    def _fit(
        self, node: str, victims: Collection[_VictimGroup], headroom: QuotaHeadroom
    ) -> Steps[Grants | Refusal]:
        leaving = (claim for group in victims for claim in group.by_node.get(node, ()))
        usage = self.snapshot.node_usage_without(node, leaving, headroom)
        return self.snapshot.fit(self.demand, usage, SearchBudget(TRIAL_LOOKS))


def _evictions_by_card(node: str, groups: list[_VictimGroup]) -> Counter[str]:
    """Return, for each card of `node`, how many evictions it takes to clear these groups from the card."""
    evictions = Counter[str]()
    for group in groups:
        for card in {card for claim in group.by_node[node] for card in claim.cards}:
            evictions[card] += group.evictions
    return evictions


def _sparing_orders(node: str, groups: list[_VictimGroup]) -> list[list[_VictimGroup]]:
    """Return the orders in which it is worth trying to spare the groups. Late groups end up as victims."""
    memory, evictions = (
        {group: group.memory_by_card(node) for group in groups},
        _evictions_by_card(node, groups),
    )
    by_size = sorted(groups, key=lambda group: (-group.evictions, memory[group].total(), -group.priority))
    by_priority = sorted(by_size, key=lambda group: (-group.evictions, -group.priority))
    orders = []
    for order in by_size, by_priority:
        orders.append(
            sorted(order, key=lambda group: -max((evictions[card] for card in memory[group]), default=0))
        )
        # One order for each card, which aims to empty that card.
        orders += (sorted(order, key=lambda group: card in memory[group]) for card in sorted(evictions))
    # A pod that is already ending costs nothing, so nobody is evicted for the sake of sparing it.
    distinct = dict.fromkeys(tuple(sorted(order, key=lambda group: not group.evictions)) for order in orders)
    return list(map(list, distinct))


def _most_useful(groups: list[_VictimGroup], shortfall: Shortfall | None) -> _VictimGroup:
    """Return the group that frees the most of the missing quota for each eviction.

    A refusal names one account. If no group holds any of that, the cheapest group is returned, since it may
    free the account of another card model.
    """
    if shortfall is not None:
        account, missing = shortfall.headroom.resource, max(shortfall.asked - shortfall.headroom.free, 1)
        if useful := [group for group in groups if group.quota[account]]:
            return min(
                useful,
                key=lambda group: (group.evictions / min(group.quota[account], missing), group.priority),
            )
    return min(groups, key=lambda group: (group.evictions, group.priority))


def _by_node(groups: Iterable[_VictimGroup]) -> defaultdict[str, list[_VictimGroup]]:
    by_node = defaultdict[str, list[_VictimGroup]](list)
    for group in groups:
        for node in group.by_node:
            by_node[node].append(group)
    return by_node


def _cost(victims: Iterable[_VictimGroup]) -> tuple[int, int]:
    """Return how many pods would be evicted, and the sum of their priorities."""
    evicted = [claim for group in victims for claim in group.claims if not claim.leaving]
    return len(evicted), sum(claim.priority for claim in evicted)
