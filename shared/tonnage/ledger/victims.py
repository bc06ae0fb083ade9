"""Chooses whom to preempt: the lowest priority that will do, then the fewest pods, then the least important.

It works on one instant of a replica, and pauses after every fit. The writer checks the choice again.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from msgspec.structs import replace

from tonnage.ledger.books import Claim, State
from tonnage.ledger.commands import MAX_VICTIMS
from tonnage.model.devices import Demand
from tonnage.model.quota import Room
from tonnage.placement.backtrack import Effort
from tonnage.placement.fit import Grants, Site
from tonnage.placement.refusal import Refusal
from tonnage.placement.survey import TRIAL_LOOKS, Fleet, Steps

# Of the nodes that would do, those with the fewest possible victims are compared.
_NODES_COMPARED = 128
_CLAIMS_A_STEP = 2000


@dataclass(frozen=True, eq=False)
class _Party:
    """Pods that go together: one pod, or a gang."""

    claims: Sequence[Claim]
    priority: float  # one that is already ending is below all others

    @cached_property
    def evictions(self) -> int:
        return sum(not claim.leaving for claim in self.claims)

    def on(self, node: str) -> dict[str, int]:
        """Its memory on each card of the node."""
        return {id_: load.memory for c in self.claims if c.node == node for id_, load in c.cards.items()}


@dataclass(frozen=True)
class Choice:
    node: str
    victims: list[Claim]


@dataclass(frozen=True)
class Hunt:
    fleet: Fleet
    namespace: str
    demand: Demand
    priority: int

    def choose(
        self, claims: Sequence[Claim], offered: Iterable[str], spared: Container[str]
    ) -> Steps[Choice | None]:
        parties = yield from self._parties(claims, spared)
        nodes = yield from self._feasible(parties, sorted(self.fleet.nodes.keys() & set(offered)))
        for ceiling in sorted({party.priority for party in parties}) if nodes else ():
            allowed = [party for party in parties if party.priority <= ceiling]
            if choice := (yield from self._best(allowed, (yield from self._feasible(allowed, nodes)))):
                return choice
        return None

    def _parties(self, claims: Sequence[Claim], spared: Container[str]) -> Steps[list[_Party]]:
        groups: defaultdict[tuple[str, ...], list[Claim]] = defaultdict(list)
        for count, claim in enumerate(claims):
            groups[
                (claim.namespace, claim.gang) if claim.gang and not claim.leaving else (claim.uid,)
            ].append(claim)
            if count % _CLAIMS_A_STEP == 0:
                yield
        parties = []
        for count, group in enumerate(groups.values()):
            priority = -inf if group[0].leaving else max(claim.priority for claim in group)
            if priority < self.priority and all(
                c.state is State.BOUND and c.uid not in spared for c in group
            ):
                parties.append(_Party(group, priority))
            if count % _CLAIMS_A_STEP == 0:
                yield
        return parties

    def _feasible(self, parties: list[_Party], nodes: Iterable[str]) -> Steps[list[str]]:
        """Where it would fit if all of them went."""
        local, room, found = _by_node(parties), self._room(parties), []
        for node in nodes:
            if (node in local or room != self.fleet.room) and (
                yield from self._fits(node, local[node], room)
            ):
                found.append(node)
        return found

    def _best(self, parties: list[_Party], nodes: list[str]) -> Steps[Choice | None]:
        local, room, options = _by_node(parties), self._room(parties), []
        kin = [party for party in parties if party.claims[0].namespace == self.namespace]
        for node in sorted(nodes, key=lambda node: len(local[node]))[:_NODES_COMPARED]:
            for order in self._orders(node, local[node]):
                for_cards = yield from self._needed(node, order, room)
                if going := (yield from self._with_quota(node, for_cards, kin)):
                    options.append((_cost(going), node, going))
            # One pod, of the lowest priority that will do anywhere, cannot be bettered.
            if options and min(cost for cost, _, _ in options)[0] <= 1:
                break
        if not options:
            return None
        _, node, going = min(options, key=lambda option: option[0])
        return Choice(node, [claim for party in going for claim in party.claims])

    def _orders(self, node: str, parties: list[_Party]) -> list[list[_Party]]:
        """Ways to go through them, sparing each that can be spared. Those that come late are the victims."""
        held = {party: party.on(node) for party in parties}
        crowd = Counter(card for party in parties for card in held[party] for _ in range(party.evictions))
        by_size = sorted(parties, key=lambda p: (-p.evictions, sum(held[p].values()), -p.priority))
        orders = [sorted(by_size, key=lambda p: -max((crowd[card] for card in held[p]), default=0))]
        orders += (sorted(by_size, key=lambda party: card in held[party]) for card in sorted(crowd))
        return [list(order) for order in dict.fromkeys(map(tuple, orders))]

    def _needed(self, node: str, parties: list[_Party], room: Room | None = None) -> Steps[list[_Party]]:
        """None of those left can be spared. Without a `room`, the quota is that which they would leave."""
        going = parties
        for party in parties:
            rest = [other for other in going if other is not party]
            if (yield from self._fits(node, rest, self._room(rest) if room is None else room)):
                going = rest
        return going

    def _with_quota(self, node: str, going: list[_Party], kin: list[_Party]) -> Steps[list[_Party]]:
        """Adds pods of its own namespace, from any node, while the quota is in the way."""
        while sum(len(party.claims) for party in going) <= MAX_VICTIMS:
            found = yield from self._fit(node, going, self._room(going))
            if not isinstance(found, Refusal):
                return (yield from self._needed(node, going))
            account = found.shortfall.room.resource if found.shortfall else ""
            refunds = {p: sum(c.quota.get(account, 0) for c in p.claims) for p in kin if p not in going}
            if not any(refunds.values()):
                break
            useful = (party for party, refund in refunds.items() if refund)
            going = [*going, min(useful, key=lambda p: (p.evictions / refunds[p], p.priority))]
        return []

    def _fits(self, node: str, going: Collection[_Party], room: Room) -> Steps[bool]:
        return not isinstance((yield from self._fit(node, going, room)), Refusal)

    def _fit(self, node: str, going: Collection[_Party], room: Room) -> Steps[Grants | Refusal]:
        loads = dict(self.fleet.loads.get(node, {}))
        for claim in (claim for party in going for claim in party.claims if claim.node == node):
            for card, load in claim.cards.items():
                loads[card] -= load
        return self.fleet.fit(self.demand, Site(self.fleet.nodes[node], loads, room), Effort(TRIAL_LOOKS))

    def _room(self, going: Iterable[_Party]) -> Room:
        refund = Counter[str]()
        for claim in (claim for party in going for claim in party.claims) if self.fleet.room else ():
            if claim.namespace == self.namespace:
                refund.update(claim.quota)
        return tuple(replace(each, free=each.free + refund[each.resource]) for each in self.fleet.room)


def _by_node(parties: Iterable[_Party]) -> defaultdict[str, list[_Party]]:
    found = defaultdict[str, list[_Party]](list)
    for party in parties:
        for node in {claim.node for claim in party.claims}:
            found[node].append(party)
    return found


def _cost(going: Iterable[_Party]) -> tuple[int, int]:
    evicted = [claim for party in going for claim in party.claims if not claim.leaving]
    return len(evicted), sum(claim.priority for claim in evicted)
