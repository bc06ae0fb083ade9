"""The exact search for a small gang: every node and card for every member, within a budget.

Placing members one after another can miss the only arrangement, when they differ in size or have rules about
each other.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.devices import Card, Demand
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import Grants, fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member

MAX_MEMBERS = 16
# For one gang, over all its domains.
MAX_FITS = 20_000


@dataclass
class ArrangementSearch:
    """Searches depth first for placements of all members. One instance has one budget."""

    what_if: WhatIf
    namespace: str
    fits_left: int = MAX_FITS
    _dead_ends: set[Hashable] = field(default_factory=set)

    def arrange(self, members: Sequence[Member], nodes: Sequence[str]) -> Steps[list[Placement] | None]:
        """Return a placement on `nodes` for every member, in an order that their affinities allow."""
        self._dead_ends.clear()
        usable = {member.kind: self.what_if.nodes_for(member) for member in members}
        nodes_by_kind = {kind: [node for node in nodes if node in usable[kind]] for kind in usable}
        return self._extend([], list(members), nodes_by_kind, self.what_if.accounts, self.what_if.cluster)

    def _extend(
        self,
        placed: list[Placement],
        rest: list[Member],
        nodes_by_kind: dict[Hashable, list[str]],
        accounts: AccountsView,
        cluster: ClusterView,
    ) -> Steps[list[Placement] | None]:
        if not rest:
            return placed
        if (state := _state(placed, rest, accounts)) in self._dead_ends:
            return None
        for member in _next_members(rest):
            for node in nodes_by_kind[member.kind]:
                if cluster.objection(member.requirements, node):
                    continue
                usage = accounts.node_usage(node, accounts.headroom(self.namespace, member.demand.traits))
                for grants in self._card_choices(member.cards, usage):
                    yield
                    if not grants:
                        continue
                    request = Reserve(member.uid, self.namespace, member.name, node, member.demand)
                    claim = build_hold(accounts, self.what_if.planner.vendors.quota_charges, request, grants)
                    next_accounts, next_cluster = accounts.what_if(), cluster.what_if()
                    next_accounts.assume(claim)
                    next_cluster.put(member.uid, node, member.resident)
                    others = [other for other in rest if other is not member]
                    longer = [*placed, Placement(member, claim)]
                    whole = yield from self._extend(
                        longer, others, nodes_by_kind, next_accounts, next_cluster
                    )
                    if whole or self.fits_left <= 0:
                        return whole
        self._dead_ends.add(state)
        return None

    def _card_choices(self, demand: Demand, usage: NodeUsage) -> Iterator[Grants]:
        """Yield, for each fit that is tried, a new choice of cards on one node or else an empty one.

        The fit gives its favourite choice. Each card of that choice is then banned in turn to get the others.
        """
        bans, tried, seen = [frozenset[str]()], set[frozenset[str]](), set[Hashable]()
        while bans and usage.inventory and self.fits_left > 0:
            self.fits_left -= 1
            banned, cards = bans.pop(), usage.inventory.by_id
            grants = fit(
                _without_cards(demand, banned),
                usage,
                self.what_if.planner.vendors,
                SearchBudget(TRIAL_LOOKS),
            )
            if isinstance(grants, Refusal):
                yield ()
                continue
            likeness = {id_: _likeness(card, usage) for id_, card in cards.items()}
            for grant in grants:
                # With one slice to place, a card that is just like the banned one would give nothing new.
                twins = [id_ for id_ in cards if likeness[id_] == likeness[grant.card] and len(grants) == 1]
                if (wider := banned.union(twins, [grant.card])) not in tried:
                    tried.add(wider)
                    bans.append(wider)
            choice = tuple(sorted((grant.container, likeness[grant.card]) for grant in grants))
            yield () if choice in seen else grants
            seen.add(choice)


def _next_members(rest: list[Member]) -> list[Member]:
    """Return the members that are worth trying next. Their order matters only under rules between pods."""
    if not any(member.requirements.has_pod_rules for member in rest):
        return rest[:1]
    return list({member.kind: member for member in reversed(rest)}.values())[::-1]


def _state(placed: list[Placement], rest: list[Member], accounts: AccountsView) -> Hashable:
    """Return a value that is equal for partial arrangements which leave the same choices."""
    by_node: dict[str, list[Hashable]] = {}
    for placement in placed:
        by_node.setdefault(placement.claim.node, []).append(placement.member.requirements.shape)
    nodes = []
    for node, shapes in by_node.items():
        usage = accounts.node_usage(node, ())
        cards = sorted(_likeness(card, usage) for card in accounts.cards(node).values())
        nodes.append((node, frozenset((shape, shapes.count(shape)) for shape in shapes), tuple(cards)))
    return frozenset(nodes), frozenset(member.uid for member in rest)


def _likeness(card: Card, usage: NodeUsage) -> str:
    """Return a text that is equal for cards of one kind, place and load."""
    return repr((replace(card, id="", index=0, minor=""), usage.loads.get(card.id)))


def _without_cards(demand: Demand, banned: frozenset[str]) -> Demand:
    if not banned:
        return demand
    asks = (
        replace(ask, selector=replace(ask.selector, not_ids=(*ask.selector.not_ids, *sorted(banned))))
        for ask in demand.asks
    )
    return replace(demand, asks=tuple(asks))
