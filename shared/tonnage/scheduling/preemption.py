"""Chooses the pods that must end for a workload to fit: the lowest tier that will do, then the fewest cards.

`victims` ranks the running pods, `node_victims` makes the choice for one member on one node, and `sparing`
takes back the choices that later ones made needless. The writer checks the result again, by the rules in
`tonnage.accounts.eviction`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import inf

from tonnage.accounts import gang_domain
from tonnage.model.devices import Demand
from tonnage.model.steps import Steps
from tonnage.placement.fit import Grants
from tonnage.scheduling import victims as running
from tonnage.scheduling.clearing import Clearing
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.node_victims import NodeVictimSearch, weight_by_card
from tonnage.scheduling.sparing import Sparing
from tonnage.scheduling.victims import Candidate, Cost, Permits, Tier
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member, Workload

# Of the nodes that would do for a member, those where cards are cheapest to empty are compared: fewer for
# each member of a large gang.
_NODES_COMPARED = 32
_MIN_NODES_COMPARED = 6
_DOMAINS_COMPARED = 16
# Once this many members have been seated in all, and some domain will do, no more domains are compared.
_SEATS_COMPARED = 256
_NODES_A_STEP = 100
_CANNOT_BE_EMPTIED = 1e6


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
    nodes: frozenset[str]
    gives_up_after: float = inf  # so many nodes, if none of them will do


class VictimSearch:
    """Chooses among one set of candidates, for any number of workloads. The what-if must not change."""

    def __init__(
        self,
        what_if: WhatIf,
        topology: Topology,
        candidates: Sequence[Candidate],
        permits: Permits | None = None,
    ) -> None:
        self._what_if, self._topology, self._candidates, self._permits = (
            what_if,
            topology,
            candidates,
            permits,
        )
        self._tiers = sorted({candidate.tier for candidate in candidates})
        self._pools: dict[Tier, _Pool] = {}

    def choose(self, workload: Workload) -> Steps[Choice | None]:
        """Return the cheapest choice that was found, or None if the end of all candidates would not help."""
        if_all_end: dict[Tier, list[Placement]] = {}

        def will_do(tier: Tier) -> Steps[bool]:
            if tier not in if_all_end:
                pool = yield from self._pool(tier)
                if_all_end[tier] = yield from pool.clearing.place(self._topology, workload)
            return bool(if_all_end[tier])

        # A higher tier only adds room, so the lowest that will do is found by halving.
        tiers, low, high = self._tiers, 0, len(self._tiers) - 1
        if tiers and workload.gang is None:
            search = _SearchInPool((yield from self._pool(tiers[0])), self._topology, workload)
            if choice := (yield from search.if_easy()):
                return choice
        if not tiers or not (yield from will_do(tiers[high])):
            return None
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if (yield from will_do(tiers[middle])) else (middle + 1, high)
        for tier in tiers[low:]:
            if (yield from will_do(tier)):
                search = _SearchInPool(self._pools[tier], self._topology, workload)
                if choice := (yield from search.cheapest(if_all_end[tier])):
                    return choice
        return None

    def _pool(self, ceiling: Tier) -> Steps["_Pool"]:
        if ceiling not in self._pools:
            yield
            candidates = running.up_to(self._candidates, ceiling)
            yield
            self._pools[ceiling] = _Pool(self._what_if, candidates, ceiling, self._permits)
            yield
        return self._pools[ceiling]


class _Pool:
    """The candidates of one tier and below."""

    def __init__(
        self, what_if: WhatIf, candidates: Sequence[Candidate], ceiling: Tier, permits: Permits | None
    ) -> None:
        self.candidates, self.permits = candidates, permits
        self.what_if, self.ceiling, self.weights = what_if, ceiling, running.weights(candidates)
        self.by_node = defaultdict[str, list[Candidate]](list)
        self.by_namespace = defaultdict[str, list[Candidate]](list)
        for candidate in candidates:
            self.by_node[candidate.node].append(candidate)
            self.by_namespace[candidate.pod.namespace].append(candidate)
        self.clearing = Clearing(what_if, lambda node: [pod.uid for pod in self.by_node[node]], self.by_node)
        self.idle_pods = Counter(candidate.node for candidate in candidates if candidate.idle)  # by node
        cheapest = min(
            candidates,
            key=lambda each: (
                each.tier,
                each.cards,
                each.pod.priority,
                not each.idle,
                each.pod.grace_seconds,
            ),
            default=None,
        )
        self.least = running.cost([cheapest] if cheapest else [])
        self._prices: dict[str, list[float]] = {}  # by node: the cost of emptying each card, cheapest first

    def estimates(self, nodes: Collection[str], demand: Demand) -> Steps[dict[str, float]]:
        """Return, for each node, the cards lost by emptying as many of its cards as a pod asks for."""
        accounts, count, estimates = self.what_if.accounts, max(ask.count for ask in demand.asks), {}
        for position, node in enumerate(nodes):
            if position % _NODES_A_STEP == 0:
                yield
            if node not in self._prices:
                by_card, loads = (
                    weight_by_card(self.by_node[node], self.weights),
                    accounts.loads.get(node, {}),
                )
                # A card with nothing that can be cleared from it may still have room, but is the worst guess.
                self._prices[node] = sorted(
                    by_card.get(id_, _CANNOT_BE_EMPTIED if id_ in loads else 0)
                    for id_ in accounts.cards(node)
                )
            estimates[node] = sum(self._prices[node][:count])
        return estimates


@dataclass(frozen=True)
class _SearchInPool:
    """The search for one workload among the candidates of one pool."""

    pool: _Pool
    topology: Topology
    workload: Workload

    def cheapest(self, if_all_end: Sequence[Placement]) -> Steps[Choice | None]:
        """Return the cheapest choice in any domain compared. `if_all_end` is a way that is known to fit."""
        choices, members = list[Choice](), [placement.member for placement in if_all_end]
        domains = yield from self._domains({placement.claim.node for placement in if_all_end})
        for position, domain in enumerate(domains):
            if choices and position * len(members) >= _SEATS_COMPARED:
                break
            usable = {kind.kind: self.pool.what_if.nodes_for(kind) & domain for kind in self.workload.kinds}
            attempts = [_Attempt(member, member.cards, usable[member.kind]) for member in members]
            if choice := (yield from self._member_by_member(attempts, domain)):
                choices.append(choice)
        if not choices:
            pinned = [
                _Attempt(each.member, each.pinned(), frozenset([each.claim.node])) for each in if_all_end
            ]
            used, repelling = frozenset(each.claim.node for each in if_all_end), self._repelling(if_all_end)
            if (first := running.with_their_gangs(repelling, (), self.pool.ceiling)) is None:
                return None
            return (yield from self._member_by_member(pinned, used, first))
        return min(choices, key=lambda choice: running.cost(choice.victims))

    def if_easy(self) -> Steps[Choice | None]:
        """Return the cheapest choice for a lone pod, if one of the most promising nodes will do.

        One nearly always does, and then nobody need work out whether the end of all candidates would help.
        """
        [member], what_if = self.workload.members, self.pool.what_if
        domain = frozenset(what_if.accounts.nodes)
        attempt = _Attempt(member, member.cards, what_if.nodes_for(member) & domain, _MIN_NODES_COMPARED)
        return self._member_by_member([attempt], domain)

    def _repelling(self, seats: Sequence[Placement]) -> list[Candidate]:
        """Return the candidates that anti-affinity sets against a seat from elsewhere in its rack or zone.

        A search on the seat's own node cannot find those.
        """
        labels, by_kind = self.topology.labels, defaultdict[Hashable, list[Placement]](list)
        for seat in seats:
            by_kind[seat.member.kind].append(seat)
        found = dict[Candidate, None]()
        for alike in by_kind.values():
            own = alike[0].member.resident
            for other in chain.from_iterable(self.pool.by_node.values()):
                for key in _keys_that_repel(own, other.pod):
                    value = labels.get(other.node, {}).get(key)
                    near = (seat.claim.node for seat in alike if seat.claim.node != other.node)
                    if value is not None and any(labels.get(node, {}).get(key) == value for node in near):
                        found[other] = None
        return list(found)

    def _domains(self, used: set[str]) -> Steps[list[frozenset[str]]]:
        """Return the sets of nodes within one of which all members must go, the most promising first."""
        workload, nodes = self.workload, sorted(self.pool.what_if.accounts.nodes)
        if workload.gang is None:
            return [frozenset(nodes)]
        domains = self.topology.domains(workload.gang, "", nodes, workload.anchors or ())
        if not workload.is_whole_gang and (segments := workload.members[0].requirements.shape.segments):
            # Only that domain is known to be large enough for the rest of the pod's segment.
            keys = [term.topology_key for term in segments]
            parts = gang_domain.group_by_domain(self.topology.labels, nodes, keys).values()
            domains = [
                [node for node in d if node in part]
                for d in domains
                for part in map(set, parts)
                if used <= part
            ]
        if keys := sorted({key for member in workload.kinds for key in member.requirements.affinity_keys}):
            labels = self.topology.labels
            domains = [
                part for d in domains for part in gang_domain.group_by_domain(labels, d, keys).values()
            ]
        estimates = yield from self.pool.estimates(nodes, workload.members[0].cards)

        def promise(domain: list[str]) -> tuple[bool, bool, float, int]:
            prices = sorted(map(estimates.__getitem__, domain))
            idle = sum(self.pool.idle_pods[node] for node in domain)
            return not used <= set(domain), len(domain) < len(used), sum(prices[: len(used)]), -idle

        return list(map(frozenset, sorted(domains, key=promise)[:_DOMAINS_COMPARED]))

    def _member_by_member(
        self, attempts: Sequence[_Attempt], domain: frozenset[str], first: Sequence[Candidate] = ()
    ) -> Steps[Choice | None]:
        """Give each member in turn the node where it costs least, with `first` and earlier victims gone."""
        pool, namespace, what_if = self.pool, self.workload.namespace, self.pool.what_if.branch()
        gone = dict.fromkeys(first)
        yield from what_if.forget_all(victim.uid for victim in first)
        placements, by_kind = [], dict[Hashable, _NodeOptions]()
        for attempt in attempts:
            member, victims, placement = attempt.member, list[Candidate](), None
            if attempt.demand is member.cards:
                placement = yield from what_if.best_placement(namespace, member, attempt.nodes)
            if placement is None:
                if (key := (member.kind, attempt.demand, attempt.nodes)) not in by_kind:
                    by_kind[key] = yield from self._node_options(attempt)
                if not (
                    chosen := (yield from by_kind[key].cheapest(self._search(what_if, attempt, gone), member))
                ):
                    return None
                node, victims, grants = chosen
                # Their gangs are among the victims, and they were permitted, so nothing is left to check.
                if len(attempts) == 1 and not first and not self.workload.companions:
                    return Choice([what_if.placement(namespace, member, node, grants)], victims)
                yield from what_if.forget_all(victim.uid for victim in victims)
                gone |= dict.fromkeys(victims)
                placement = what_if.placement(namespace, member, node, grants)
            placements.append(placement)
            what_if.assume(placement.claim, member.resident)
            for options in by_kind.values():
                options.invalidate({placement.claim.node, *(victim.node for victim in victims)})
        victims = list(gone)
        if len(placements) > 1 or first:
            sparing = Sparing(pool.what_if, what_if, self.topology, self.workload, domain, placements)
            victims, placements = (yield from sparing.needed(victims)), sparing.placements
        all_fit = len(what_if.nodes_of_companions(self.workload, ())) == len(self.workload.companions)
        return (
            Choice(placements, victims) if all_fit and (not pool.permits or pool.permits(victims)) else None
        )

    def _node_options(self, attempt: _Attempt) -> Steps["_NodeOptions"]:
        cluster, member = self.pool.what_if.cluster, attempt.member
        estimates = yield from self.pool.estimates(attempt.nodes, attempt.demand)
        liking = {node: cluster.preference(member.requirements, node) for node in attempt.nodes}
        idle = self.pool.idle_pods
        nodes = sorted(
            estimates,
            key=lambda node: (node in member.avoided, estimates[node], -idle[node], -liking[node], node),
        )
        share = max(_SEATS_COMPARED // len(self.workload.members), _MIN_NODES_COMPARED)
        return _NodeOptions(
            nodes, self.pool.by_node, min(share, _NODES_COMPARED), self.pool.least, attempt.gives_up_after
        )

    def _search(self, what_if: WhatIf, attempt: _Attempt, gone: Collection[Candidate]) -> NodeVictimSearch:
        pool, namespace, requirements = self.pool, self.workload.namespace, attempt.member.requirements
        fellows = pool.candidates if self.workload.queue else pool.by_namespace[namespace]
        return NodeVictimSearch(
            what_if,
            namespace,
            attempt.demand,
            requirements,
            pool.ceiling,
            gone,
            fellows,
            pool.weights,
            pool.permits,
        )


@dataclass
class _NodeOptions:
    """The victims that each node would need for one kind of member, kept from one member to the next."""

    nodes: list[str]  # the most promising first
    candidates: Mapping[str, list[Candidate]]  # by node
    compared: int
    least: Cost  # of the cheapest candidate on any node
    gives_up_after: float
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
            whole = search.completed(victims)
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
        """Return the victims on the first nodes that will do, except those that cannot be the cheapest."""
        options, compared, best = dict[str, list[Candidate]](), 0, None
        for position, node in enumerate(self.nodes, 1):
            if position > self.gives_up_after and not options:
                break
            if position % _NODES_A_STEP == 0:
                yield
            if node not in self._victims:
                on_node = [pod for pod in self.candidates.get(node, ()) if pod not in search.gone]
                if (least := search.least_cost(node, on_node)) is None:
                    self._victims[node] = None
                elif best is None or least.cost < best:
                    self._victims[node] = yield from search.cheapest(node, on_node, least)
            if node not in self._victims:
                compared += 1
            elif (victims := self._victims[node]) is not None:
                options[node], compared = victims, compared + 1
                best = min(best or running.cost(victims), running.cost(victims))
            if compared == self.compared or options.get(node) == [] or best == self.least:
                break
        return options


def _keys_that_repel(one: Resident, other: Resident) -> Iterator[str]:
    """Yield the topology key of each term of anti-affinity by which either pod selects the other."""
    for pod, shunned in (one, other), (other, one):
        for term in pod.anti_affinity:
            if term.selects(shunned.namespace, shunned.labels, {}):
                yield term.topology_key
