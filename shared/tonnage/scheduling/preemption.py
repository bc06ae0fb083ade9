"""Chooses whom to preempt: the lowest priority that will do, then the fewest pods, then the least important.

It works on one instant of a replica, and pauses after every fit. The writer checks the choice again.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice
from math import inf

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.api.accounting import MAX_VICTIMS
from tonnage.explain.diagnosis import TRIAL_LOOKS, ClusterSnapshot
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Demand
from tonnage.model.quota import QuotaHeadroom, Shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants
from tonnage.placement.search import NodeUsage

# Of the nodes that would do, those where a card is cheapest to empty are compared; fewer if they are crowded.
_NODES_COMPARED = 128
_PARTIES_WEIGHED = 4096
_CLAIMS_A_STEP = 2000


@dataclass(frozen=True, eq=False)
class _VictimGroup:
    """Pods that go together: one pod, or a gang."""

    claims: Sequence[Claim]
    priority: float  # one that is already ending is below all others

    @cached_property
    def evictions(self) -> int:
        return sum(not claim.leaving for claim in self.claims)

    @cached_property
    def quota(self) -> Counter[str]:
        total = Counter[str]()
        for claim in self.claims:
            total.update(claim.quota)
        return total

    @cached_property
    def by_node(self) -> dict[str, list[Claim]]:
        found: dict[str, list[Claim]] = {}
        for claim in self.claims:
            found.setdefault(claim.node, []).append(claim)
        return found

    def on(self, node: str) -> Counter[str]:
        """Its memory on each card of the node."""
        memory = Counter[str]()
        for claim in self.by_node[node]:
            memory.update({card: load.memory for card, load in claim.cards.items()})
        return memory


@dataclass(frozen=True)
class Choice:
    node: str
    victims: list[Claim]


@dataclass(frozen=True)
class VictimSelector:
    snapshot: ClusterSnapshot
    namespace: str
    demand: Demand
    priority: int

    def choose(
        self, claims: Sequence[Claim], offered: Iterable[str], spared: Container[str]
    ) -> Steps[Choice | None]:
        parties = yield from self._parties(claims, spared)
        nodes = yield from self._feasible(parties, sorted(self.snapshot.nodes.keys() & set(offered)))
        for ceiling in sorted({party.priority for party in parties}) if nodes else ():
            allowed = [party for party in parties if party.priority <= ceiling]
            if choice := (yield from self._best(allowed, (yield from self._feasible(allowed, nodes)))):
                return choice
        return None

    def _parties(self, claims: Sequence[Claim], spared: Container[str]) -> Steps[list[_VictimGroup]]:
        groups: defaultdict[tuple[str, ...], list[Claim]] = defaultdict(list)
        for count, claim in enumerate(claims):
            key = (claim.namespace, claim.gang) if eviction.evicted_with_gang(claim) else (claim.uid,)
            groups[key].append(claim)
            if count % _CLAIMS_A_STEP == 0:
                yield
        if self.demand.gang:
            # It can only join its gang while that runs.
            groups.pop((self.namespace, self.demand.gang.name), None)
        parties = []
        for count, group in enumerate(groups.values()):
            if all(self._is_candidate(claim, spared) for claim in group):
                priority = -inf if group[0].leaving else max(claim.priority for claim in group)
                parties.append(_VictimGroup(group, priority))
            if count % _CLAIMS_A_STEP == 0:
                yield
        return parties

    def _is_candidate(self, claim: Claim, spared: Container[str]) -> bool:
        return (
            claim.state is State.BOUND
            and claim.uid not in spared
            and eviction.may_evict(self.priority, claim)
        )

    def _feasible(self, parties: list[_VictimGroup], nodes: Iterable[str]) -> Steps[list[str]]:
        """Where it would fit if all of them went."""
        local, headroom, found = _by_node(parties), self._room(parties), []
        for node in nodes:
            if (node in local or headroom != self.snapshot.headroom) and (
                yield from self._fits(node, local[node], headroom)
            ):
                found.append(node)
        return found

    def _best(self, parties: list[_VictimGroup], nodes: list[str]) -> Steps[Choice | None]:
        if not nodes:
            return None
        local, headroom, kin = _by_node(parties), self._room(parties), self._kin(parties)
        guesses, options, weighed = {}, [], 0
        for node in nodes:
            guesses[node] = min(_crowds(node, local[node]).values(), default=0), len(local[node])
            yield
        for node in sorted(nodes, key=guesses.__getitem__)[:_NODES_COMPARED]:
            for order in _orders(node, local[node]):
                for_cards = yield from self._needed(node, order, headroom)
                if going := (yield from self._with_quota(node, for_cards, kin)):
                    options.append((_cost(going), node, going))
                weighed += len(order) + len(going)
            # One pod, of the lowest priority that will do anywhere, cannot be bettered.
            if options and (weighed >= _PARTIES_WEIGHED or min(cost for cost, _, _ in options)[0] <= 1):
                break
        if not options:
            return None
        _, node, going = min(options, key=lambda option: option[0])
        return Choice(node, [claim for party in going for claim in party.claims])

    def _kin(self, parties: list[_VictimGroup]) -> list[list[_VictimGroup]]:
        """Those that hold some of its quota, in piles of which one is as good as another."""
        piles: defaultdict[object, list[_VictimGroup]] = defaultdict(list)
        for party in self._own(parties):
            if any(refunds := tuple(party.quota[each.resource] for each in self.snapshot.headroom)):
                piles[party.evictions, party.priority, refunds].append(party)
        return list(piles.values())

    def _needed(
        self, node: str, parties: list[_VictimGroup], headroom: QuotaHeadroom | None = None
    ) -> Steps[list[_VictimGroup]]:
        """None of those left can be spared. Without a `room`, the quota is that which they would leave."""
        going, runs = parties, [parties] if parties else []
        # Most can be spared, so they are tried a run at a time, from the front.
        while runs:
            run = runs.pop()
            spared = set(run)
            rest = [party for party in going if party not in spared]
            if (yield from self._fits(node, rest, self._room(rest) if headroom is None else headroom)):
                going = rest
            elif half := len(run) // 2:
                runs += run[half:], run[:half]
        return going

    def _with_quota(
        self, node: str, going: list[_VictimGroup], kin: list[list[_VictimGroup]]
    ) -> Steps[list[_VictimGroup]]:
        """Adds pods of its own namespace, from any node, while the quota is in the way."""
        while sum(len(party.claims) for party in going) <= MAX_VICTIMS:
            found = yield from self._fit(node, going, self._room(going))
            if not isinstance(found, Refusal):
                return (yield from self._needed(node, sorted(going, key=lambda party: not party.evictions)))
            taken = set(going)
            left = [party for pile in kin for party in islice(filterfalse(taken.__contains__, pile), 1)]
            if not left:
                break
            going = [*going, _most_useful(left, found.shortfall)]
        return []

    def _fits(self, node: str, going: Collection[_VictimGroup], headroom: QuotaHeadroom) -> Steps[bool]:
        return not isinstance((yield from self._fit(node, going, headroom)), Refusal)

    def _fit(
        self, node: str, going: Collection[_VictimGroup], headroom: QuotaHeadroom
    ) -> Steps[Grants | Refusal]:
        loads = dict(self.snapshot.loads.get(node, {}))
        for claim in (claim for party in going for claim in party.by_node.get(node, ())):
            for card, load in claim.cards.items():
                loads[card] = loads.get(card, NO_LOAD) - load
        return self.snapshot.fit(
            self.demand, NodeUsage(self.snapshot.nodes[node], loads, headroom), SearchBudget(TRIAL_LOOKS)
        )

    def _room(self, going: Iterable[_VictimGroup]) -> QuotaHeadroom:
        own = [party.quota for party in self._own(going)]
        return tuple(
            replace(each, free=each.free + sum(quota[each.resource] for quota in own))
            for each in self.snapshot.headroom
        )

    def _own(self, parties: Iterable[_VictimGroup]) -> list[_VictimGroup]:
        """Those whose end leaves it quota."""
        return (
            [p for p in parties if p.claims[0].namespace == self.namespace] if self.snapshot.headroom else []
        )


def _crowds(node: str, parties: list[_VictimGroup]) -> Counter[str]:
    """By card: how many evictions it takes to be rid of them there."""
    crowds = Counter[str]()
    for party in parties:
        for card in {card for claim in party.by_node[node] for card in claim.cards}:
            crowds[card] += party.evictions
    return crowds


def _orders(node: str, parties: list[_VictimGroup]) -> list[list[_VictimGroup]]:
    """Ways to go through them, sparing each that can be spared. Those that come late are the victims."""
    held, crowds = {party: party.on(node) for party in parties}, _crowds(node, parties)
    by_size = sorted(parties, key=lambda p: (-p.evictions, held[p].total(), -p.priority))
    orders = []
    for order in by_size, sorted(by_size, key=lambda p: (-p.evictions, -p.priority)):
        orders.append(sorted(order, key=lambda p: -max((crowds[card] for card in held[p]), default=0)))
        orders += (sorted(order, key=lambda party: card in held[party]) for card in sorted(crowds))
    # A pod that is already ending costs nothing, so nobody is evicted for the sake of sparing it.
    distinct = dict.fromkeys(tuple(sorted(order, key=lambda p: not p.evictions)) for order in orders)
    return list(map(list, distinct))


def _most_useful(parties: list[_VictimGroup], short: Shortfall | None) -> _VictimGroup:
    """A refusal names one account. Where nobody holds any of that, another card's may still be won."""
    if short is None or not (useful := [party for party in parties if party.quota[short.headroom.resource]]):
        return min(parties, key=lambda party: (party.evictions, party.priority))
    missing = max(short.asked - short.headroom.free, 1)
    return min(
        useful, key=lambda p: (p.evictions / min(p.quota[short.headroom.resource], missing), p.priority)
    )


def _by_node(parties: Iterable[_VictimGroup]) -> defaultdict[str, list[_VictimGroup]]:
    found = defaultdict[str, list[_VictimGroup]](list)
    for party in parties:
        for node in party.by_node:
            found[node].append(party)
    return found


def _cost(going: Iterable[_VictimGroup]) -> tuple[int, int]:
    evicted = [claim for party in going for claim in party.claims if not claim.leaving]
    return len(evicted), sum(claim.priority for claim in evicted)
