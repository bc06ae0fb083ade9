"""The exact search for a small gang: every node and card for every member, within a budget.

Placing members one after another can miss the only arrangement, when they differ in size or have rules about
each other.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.charge import Loads
from tonnage.model.devices import Demand
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import Grants, fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member, roles

_MAX_MEMBERS = 16
# For one gang, over all its domains.
_MAX_FITS = 5_000
# A look at a node that one of Kubernetes' rules objects to counts as this much of a fit.
_OBJECTION = 1 / 32


@dataclass
class ArrangementSearch:
    """Searches depth first for placements of all members. One instance has one budget."""

    what_if: WhatIf
    namespace: str
    fits_left: float = _MAX_FITS
    _dead_ends: set[Hashable] = field(default_factory=set)
    _roles: dict[str, Hashable] = field(default_factory=dict)  # by UID
    _named_cards: set[str] = field(default_factory=set)
    # By node and card: a number that interchangeable cards share.
    _models: dict[str, dict[str, int]] = field(default_factory=dict)

    def could_do_better(self, members: Sequence[Member]) -> bool:
        """Return whether the gang is small, and placing its members one by one could have missed a way."""
        if not 1 < len(members) <= _MAX_MEMBERS or self.fits_left <= 0:
            return False
        first, [ask, *more_asks] = members[0], members[0].cards.asks
        # A share of a card costs more quota on a larger card.
        price_varies = not ask.memory and self.namespace in self.what_if.accounts.limits
        return (
            bool(more_asks)
            or ask.count > 1
            or price_varies
            or first.requirements.has_pod_rules
            or any(member.kind != first.kind for member in members)
        )

    def arrange(self, members: Sequence[Member], nodes: Sequence[str]) -> Steps[list[Placement] | None]:
        """Return a placement on `nodes` for every member, in an order that their affinities allow."""
        self._dead_ends.clear()
        self._roles = roles(members)
        selectors = {ask.selector for member in members for ask in member.cards.asks}
        self._named_cards = {id_ for each in selectors for id_ in (*each.ids, *each.not_ids)}
        nodes_by_kind = {}
        for kind, count in Counter(member.kind for member in members).items():
            yield
            alike = [member for member in members if member.kind == kind]
            seats = self.what_if.seats(alike[0], self.what_if.nodes_for(alike[0]).intersection(nodes))
            if sum(seats.values()) < count or self._too_few_to_keep_apart(alike, seats):
                return None
            nodes_by_kind[kind] = [node for node in nodes if node in seats]
        accounts, cluster = self.what_if.accounts, self.what_if.cluster
        return (yield from self._extend([], list(members), nodes_by_kind, accounts, cluster))

    def _too_few_to_keep_apart(self, alike: Sequence[Member], nodes: Collection[str]) -> bool:
        """Return whether members that repel each other outnumber the domains, which no search need show."""
        cluster, needs = self.what_if.cluster, alike[0].requirements
        for term in (term for selected in needs.shape.anti_affinity for term in selected.terms):
            if term.namespace_selector or not all(
                term.selects(needs.shape.namespace, member.requirements.labels, {}) for member in alike
            ):
                continue
            values = {cluster.nodes[node].metadata.labels.get(term.topology_key) for node in nodes}
            if None not in values and len(values) < len(alike):
                return True
        return False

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
        if (state := self._state(placed, accounts)) in self._dead_ends:
            return None
        for member in self._next_members(rest):
            for node in nodes_by_kind[member.kind]:
                if self.fits_left <= 0:
                    return None
                if cluster.objection(member.requirements, node):
                    self.fits_left -= _OBJECTION
                    yield
                    continue
                usage = accounts.node_usage(node, accounts.headroom(self.namespace, member.demand.traits))
                for grants in self._card_choices(member.cards, node, usage):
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

    def _card_choices(self, demand: Demand, node: str, usage: NodeUsage) -> Iterator[Grants]:
        """Yield, for each fit that is tried, a new choice of cards on one node or else an empty one.

        The fit gives its favourite choice. Each card of that choice is then banned in turn to get the others.
        """
        bans, tried, seen = [frozenset[str]()], set[frozenset[str]](), set[Hashable]()
        likeness = self._likeness(node, usage.loads)
        while bans and self.fits_left > 0:
            self.fits_left -= 1
            banned = bans.pop()
            grants = fit(
                _without_cards(demand, banned),
                usage,
                self.what_if.planner.vendors,
                SearchBudget(TRIAL_LOOKS),
            )
            if isinstance(grants, Refusal):
                yield ()
                continue
            containers: dict[str, tuple[int, ...]] = {}
            for grant in grants:
                containers[grant.card] = (*containers.get(grant.card, ()), grant.container)
            for card in containers:
                # For one container, an unchosen card that is just like the banned one gives nothing new.
                twins = (id_ for id_ in likeness.keys() - containers if likeness[id_] == likeness[card])
                if (wider := banned.union([card], twins if len(demand.asks) == 1 else ())) not in tried:
                    tried.add(wider)
                    bans.append(wider)
            choice = _multiset((likeness[card], users) for card, users in containers.items())
            yield () if choice in seen else grants
            seen.add(choice)

    def _next_members(self, rest: list[Member]) -> list[Member]:
        """Return the members that are worth trying next. Only affinity and spreading make order matter."""
        if not any(
            member.requirements.shape.affinity or member.requirements.shape.spreads for member in rest
        ):
            return rest[:1]
        return list({self._roles[member.uid]: member for member in reversed(rest)}.values())[::-1]

    def _state(self, placed: list[Placement], accounts: AccountsView) -> Hashable:
        """Return a value that is equal for partial arrangements which leave the same choices."""
        nodes = {placement.claim.node for placement in placed}
        return _multiset((each.claim.node, self._roles[each.member.uid]) for each in placed), frozenset(
            (node, _multiset(self._likeness(node, accounts.loads.get(node, {})).values())) for node in nodes
        )

    def _likeness(self, node: str, loads: Loads) -> dict[str, Hashable]:
        """Return, by id, a value that is equal for a node's cards of one kind, place and load."""
        if node not in self._models:
            cards = self.what_if.accounts.cards(node)
            models = [
                card if id_ in self._named_cards else replace(card, id="", index=0, minor="")
                for id_, card in cards.items()
            ]
            self._models[node] = dict(zip(cards, map(models.index, models), strict=True))
        return {id_: (model, loads.get(id_)) for id_, model in self._models[node].items()}


def _multiset(values: Iterable[Hashable]) -> Hashable:
    return frozenset(Counter(values).items())


def _without_cards(demand: Demand, banned: frozenset[str]) -> Demand:
    if not banned:
        return demand
    asks = (
        replace(ask, selector=replace(ask.selector, not_ids=(*ask.selector.not_ids, *sorted(banned))))
        for ask in demand.asks
    )
    return replace(demand, asks=tuple(asks))
