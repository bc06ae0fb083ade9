"""Chooses the pods that must end for a workload to fit: the lowest tier that will do, then the fewest cards.

`victims` ranks the running pods, and `node_victims` makes the choice for one member on one node. The writer
checks the result again, by the rules in `tonnage.accounts.eviction`.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from tonnage.accounts import gang_domain
from tonnage.api.accounting import MAX_VICTIMS
from tonnage.model.devices import Demand
from tonnage.model.steps import Steps
from tonnage.placement.fit import Grants
from tonnage.scheduling import victims as running
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.node_victims import NodeVictimSearch, weight_by_card
from tonnage.scheduling.victims import Candidate, Tier
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member, Workload

# Of the nodes that would do for a member, those where cards are cheapest to empty are compared.
_NODES_COMPARED = 32
_DOMAINS_COMPARED = 16
# The most fits that are spent on sparing victims whom a later member's victims have made needless.
_SPARING_FITS = 2048


@dataclass(frozen=True)
class Choice:
    """Where each member will fit once the victims have ended. A victim may be on any node."""

    placements: list[Placement]
    victims: list[Candidate]


@dataclass(frozen=True)
class _Attempt:
    """One member, with the cards and nodes among which it is to be placed."""

    member: Member
    demand: Demand
    nodes: Collection[str]


def choose_victims(
    what_if: WhatIf, topology: Topology, workload: Workload, candidates: Sequence[Candidate]
) -> Steps[Choice | None]:
    """Return the cheapest choice that was found, or None if the end of all the candidates would not help."""
    tiers = sorted({candidate.tier for candidate in candidates})
    searches = [_SearchUpToTier(what_if, topology, workload, candidates, tier) for tier in tiers]
    # A higher tier only adds room, so the lowest that will do is found by halving. The top goes first,
    # because most workloads that wait cannot be helped at all.
    low, high = 0, len(searches) - 1
    if not searches or not (yield from searches[high].is_feasible()):
        return None
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if (yield from searches[middle].is_feasible()) else (middle + 1, high)
    for search in searches[low:]:
        if choice := (yield from search.cheapest()):
            return choice
    return None


@dataclass
class _SearchUpToTier:
    """The search among the candidates of one tier and below."""

    what_if: WhatIf
    topology: Topology
    workload: Workload
    all_candidates: Sequence[Candidate]
    ceiling: Tier
    # Where the members go if every candidate ends.
    _if_all_end: list[Placement] = field(default_factory=list)

    def is_feasible(self) -> Steps[bool]:
        """Return whether the workload would fit if every candidate ended."""
        if not self._if_all_end:
            emptied = self.what_if.branch()
            for on_node in self._by_node.values():
                for candidate in on_node:
                    emptied.forget(candidate.uid)
                # Or the planner would catch up with all the nodes in one step.
                emptied.planner.refresh()
                yield
            outcome = yield from place(emptied, self.topology, self.workload)
            self._if_all_end = outcome if isinstance(outcome, list) else []
        return bool(self._if_all_end)

    def cheapest(self) -> Steps[Choice | None]:
        """Return the cheapest choice in any of the domains that are compared."""
        if not (yield from self.is_feasible()):
            return None
        choices, members = [], [placement.member for placement in self._if_all_end]
        for domain in self._domains():
            kinds = {kind.kind: self.what_if.nodes_for(kind) & domain for kind in self.workload.kinds}
            attempts = [_Attempt(member, member.cards, kinds[member.kind]) for member in members]
            if choice := (yield from self._member_by_member(attempts)):
                choices.append(choice)
        if not choices and (choice := (yield from self._member_by_member(_pinned(self._if_all_end)))):
            choices.append(choice)
        if best := min(choices, key=lambda choice: running.cost(choice.victims), default=None):
            best = yield from self._without_needless(best)
        return best if best and len(best.victims) <= MAX_VICTIMS else None

    @cached_property
    def _candidates(self) -> list[Candidate]:
        return running.up_to(self.all_candidates, self.ceiling)

    @cached_property
    def _by_node(self) -> Mapping[str, list[Candidate]]:
        by_node = defaultdict[str, list[Candidate]](list)
        for candidate in self._candidates:
            by_node[candidate.node].append(candidate)
        return dict(by_node)

    @cached_property
    def _weights(self) -> Mapping[Candidate, float]:
        return running.weights(self._candidates)

    @cached_property
    def _same_namespace(self) -> list[Candidate]:
        return [pod for pod in self._candidates if pod.pod.namespace == self.workload.namespace]

    def _estimate(self, node: str, demand: Demand) -> float:
        """Return the cards lost by emptying as many of a node's cards as a pod asks for."""
        accounts, by_card = self.what_if.accounts, weight_by_card(self._by_node.get(node, ()), self._weights)
        loads = accounts.loads.get(node, {})
        # A card with nothing that can be cleared from it may still have room, but is the worst guess.
        prices = sorted(by_card.get(id_, MAX_VICTIMS if id_ in loads else 0) for id_ in accounts.cards(node))
        return sum(prices[: max(ask.count for ask in demand.asks)])

    def _domains(self) -> list[frozenset[str]]:
        """Return the sets of nodes within one of which all members must go, the most promising first."""
        workload, nodes = self.workload, sorted(self.what_if.accounts.nodes)
        if workload.gang is None:
            return [frozenset(nodes)]
        domains = self.topology.domains(workload.gang, "", nodes, workload.anchors or ())
        if keys := sorted({key for member in workload.kinds for key in member.requirements.affinity_keys}):
            labels = self.topology.labels
            domains = [
                part for d in domains for part in gang_domain.group_by_domain(labels, d, keys).values()
            ]
        used, demand = {each.claim.node for each in self._if_all_end}, workload.members[0].cards

        def estimate(domain: list[str]) -> tuple[bool, bool, float]:
            prices = sorted(self._estimate(node, demand) for node in domain)
            return not used <= set(domain), len(domain) < len(used), sum(prices[: len(used)])

        return list(map(frozenset, sorted(domains, key=estimate)[:_DOMAINS_COMPARED]))

    def _member_by_member(self, attempts: Sequence[_Attempt]) -> Steps[Choice | None]:
        """Give each member in turn the node where it costs least, counting earlier victims as gone."""
        what_if, namespace = self.what_if.branch(), self.workload.namespace
        gone: dict[Candidate, None] = {}
        placements, by_kind = [], dict[Hashable, _NodeOptions]()
        for attempt in attempts:
            member = attempt.member
            search = self._search(what_if, attempt, gone)
            key = member.kind, attempt.demand, id(attempt.nodes)
            if key not in by_kind:
                ranks = {}
                for node in attempt.nodes:
                    ranks[node] = node in member.avoided, self._estimate(node, attempt.demand), node
                    yield
                by_kind[key] = _NodeOptions(sorted(ranks, key=ranks.__getitem__), self._by_node)
            if (chosen := (yield from by_kind[key].cheapest(search, member))) is None:
                return None
            node, victims, grants = chosen
            for victim in victims:
                what_if.forget(victim.uid)
            gone |= dict.fromkeys(victims)
            placements.append(what_if.placement(namespace, member, node, grants))
            what_if.assume(placements[-1].claim, member.resident)
            for options in by_kind.values():
                options.invalidate({node, *(victim.node for victim in victims)})
        return Choice(placements, list(gone))

    def _without_needless(self, choice: Choice) -> Steps[Choice]:
        """Spare each pod or gang without which every member still fits on its cards, the dearest first."""
        if len(choice.placements) == 1:
            return choice
        groups = defaultdict[object, list[Candidate]](list)
        for victim in choice.victims:
            groups[victim.gang or victim].append(victim)
        victims, attempts = choice.victims, _pinned(choice.placements)
        for group in sorted(groups.values(), key=running.cost, reverse=True)[
            : _SPARING_FITS // len(attempts)
        ]:
            rest = [victim for victim in victims if victim not in group]
            if (yield from self._all_fit(attempts, rest)):
                victims = rest
        return Choice(choice.placements, victims)

    def _all_fit(self, attempts: Sequence[_Attempt], victims: Sequence[Candidate]) -> Steps[bool]:
        what_if = self.what_if.branch(without=[victim.uid for victim in victims])
        for attempt in attempts:
            [node] = attempt.nodes
            if not isinstance(grants := (yield from self._search(what_if, attempt, ()).fit(node, ())), tuple):
                return False
            placement = what_if.placement(self.workload.namespace, attempt.member, node, grants)
            what_if.assume(placement.claim, attempt.member.resident)
        return True

    def _search(self, what_if: WhatIf, attempt: _Attempt, gone: Collection[Candidate]) -> NodeVictimSearch:
        return NodeVictimSearch(
            what_if,
            self.workload.namespace,
            attempt.demand,
            attempt.member.requirements,
            self.ceiling,
            gone,
            self._same_namespace,
            self._weights,
        )


@dataclass
class _NodeOptions:
    """The victims that each node would need for one kind of member, kept from one member to the next."""

    nodes: list[str]  # the most promising first
    candidates: Mapping[str, list[Candidate]]  # by node
    _victims: dict[str, list[Candidate] | None] = field(default_factory=dict)

    def invalidate(self, nodes: Collection[str]) -> None:
        """Forget what was found for nodes that have gained or lost a pod."""
        for node in nodes:
            self._victims.pop(node, None)

    def cheapest(
        self, search: NodeVictimSearch, member: Member
    ) -> Steps[tuple[str, list[Candidate], Grants] | None]:
        """Return the node where the member costs least, with its victims and the member's cards."""
        had_earlier_findings = bool(self._victims)
        while options := (yield from self._options(search)):
            node = min(options, key=lambda node: (node in member.avoided, running.cost(options[node])))
            victims = options[node]
            # Quota, a gang's surplus and rules between pods can change without any change on the node.
            whole = running.with_their_gangs(victims, search.gone, search.ceiling)
            if (
                whole is not None
                and len(whole) == len(victims)
                and not any(v in search.gone for v in victims)
            ):
                grants = yield from search.fit(node, victims)
                if isinstance(grants, tuple):
                    return node, victims, grants
            if not had_earlier_findings:
                self._victims[node] = None
            else:
                self._victims, had_earlier_findings = {}, False
        if had_earlier_findings:
            self._victims.clear()
            return (yield from self.cheapest(search, member))
        return None

    def _options(self, search: NodeVictimSearch) -> Steps[dict[str, list[Candidate]]]:
        options = {}
        for node in self.nodes:
            if node not in self._victims:
                on_node = [pod for pod in self.candidates.get(node, ()) if pod not in search.gone]
                self._victims[node] = yield from search.cheapest(node, on_node)
            if (victims := self._victims[node]) is not None:
                options[node] = victims
                if len(options) == _NODES_COMPARED or not victims:
                    break
        return options


def _pinned(placements: Sequence[Placement]) -> list[_Attempt]:
    """Return attempts that allow each member only the node and the cards of its placement."""

    def attempts() -> Iterator[_Attempt]:
        for placement in placements:
            demand, claim = placement.member.cards, placement.claim
            asks = []
            for ask in demand.asks:
                ids = tuple(grant.card for grant in claim.grants if grant.container == ask.container)
                asks.append(replace(ask, selector=replace(ask.selector, ids=ids)))
            yield _Attempt(placement.member, replace(demand, asks=tuple(asks)), (claim.node,))

    return list(attempts())
