"""Finds nodes for a whole gang, in the tightest topology domain that takes it. It holds nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.quota import Headroom, Shortfall
from tonnage.model.refusal import GangFitsPartly, GangOverQuota, GangRefusal, MemberFitsNowhere, Refusal
from tonnage.scheduling.domains import Seats, Topology
from tonnage.scheduling.planner import PlannerView, WhatIfPlanner

# kube-scheduler waits for a gang's placement, so past this many fits at one level, domains are skipped. A
# domain that looks large enough nearly always is.
_FITS_A_LEVEL = 1024
# How many orders of unlike members are tried in one domain.
_MAX_ORDERS = 4


@dataclass(frozen=True, slots=True)
class Member:
    """One pod of a gang, with the nodes that kube-scheduler offers it."""

    uid: str
    name: str
    demand: Demand
    offered: frozenset[str]

    @property
    def kind(self) -> tuple[Demand, frozenset[str]]:
        """What decides where the member fits. Members of one kind can take each other's seats."""
        return self.demand, self.offered


@dataclass(frozen=True)
class _NodesShortOfHost:
    """The nodes that lack a member's CPU or memory."""

    accounts: AccountsView
    host: HostResources

    def __contains__(self, node: object) -> bool:
        return not self.accounts.can_host(str(node), self.host)


@dataclass(frozen=True)
class GangPlacer:
    """Places the members of one gang. An anchor is a node that a member of the gang already has."""

    planner: PlannerView
    topology: Topology
    namespace: str
    gang: Gang

    def seat(self, members: Sequence[Member], anchors: Collection[str] = ()) -> list[Claim] | GangRefusal:
        """Return the hold that each member would get, or why there is no room for all of them.

        Holds that the members already have are not in their way.
        """
        claims = (self.planner.accounts.claims.get(member.uid) for member in members)
        held = [claim.uid for claim in claims if claim is not None and claim.state is State.HELD]
        placer = replace(self, planner=self.planner.what_if(without=held)) if held else self
        return placer._over_quota(members) or placer._seat(sorted(members, key=_hardest_first), anchors)

    def nearby(self, member: Member, anchors: Collection[str]) -> frozenset[str]:
        """Return the nodes for a member that joins a running gang: the nearest domain that it fits."""
        nodes: frozenset[str] = frozenset()
        for level in self.topology.levels(self.gang):
            nodes = frozenset().union(*self.topology.domains(self.gang, level, member.offered, anchors))
            if level and nodes and self.planner.plan(member.uid, self.namespace, member.demand, nodes):
                break
        return nodes

    def _seat(self, members: list[Member], anchors: Collection[str]) -> list[Claim] | GangRefusal:
        """Try each level of the topology, narrowest first, and at each level the smallest domains first."""
        # A domain's size is how many members like the commonest it could take, and it must take all of those.
        [(commonest, needed)] = Counter(member.demand for member in members).most_common(1)
        seats: dict[str, int] = {}
        for demand, offered in dict.fromkeys(member.kind for member in members):
            if not (max_pods := self.planner.max_pods_by_node(demand, offered)):
                return self._fits_nowhere(
                    next(member for member in members if member.kind == (demand, offered))
                )
            seats = seats | max_pods if demand == commonest else dict.fromkeys(max_pods, 0) | seats
        levels, most_placed = self.topology.levels(self.gang), 0
        for depth, level in enumerate(levels):
            domains = self.topology.domains(self.gang, level, sorted(seats), anchors)
            by_size = sorted((sum(map(seats.__getitem__, nodes)), nodes) for nodes in domains)
            large_enough = [nodes for size, nodes in by_size if size >= needed]
            # At the last level, a domain that is too small still shows how near the gang comes to fitting.
            candidates = large_enough or [nodes for _, nodes in by_size[-1:] if not level]
            position, stride, fits = 0, 1, 0
            while position < len(candidates):
                parts = partial(self.topology.in_order, candidates[position], levels[:depth], seats, needed)
                claims, fits_taken = self._best_fill(members, parts, retry=bool(large_enough))
                if len(claims) == len(members):
                    return claims
                most_placed, fits = max(most_placed, len(claims)), fits + fits_taken
                stride *= 2 if fits > _FITS_A_LEVEL else 1
                # The strides end on the largest domain, which is the likeliest to take the gang.
                position = max(min(position + stride, len(candidates) - 1), position + 1)
        return self._fits_partly(most_placed, members, seats)

    def _best_fill(
        self, members: list[Member], parts: Callable[[], Iterable[list[str]]], *, retry: bool
    ) -> tuple[list[Claim], int]:
        """Return the most holds that fit one domain together, and how many fits it took to find them.

        Unlike members take each other's room, so on a retry the members that were left out go first.
        """
        best = claims = self._fill(members, parts())
        fits, orders_tried = len(claims), [[member.kind for member in members]]
        while (
            retry and len(claims) < len(members) and len(orders_tried) < _MAX_ORDERS and fits < _FITS_A_LEVEL
        ):
            seated = {claim.uid for claim in claims}
            members = sorted(members, key=lambda member: member.uid in seated)
            if (order := [member.kind for member in members]) in orders_tried:
                break
            orders_tried.append(order)
            claims = self._fill(members, parts())
            best, fits = max(best, claims, key=len), fits + len(claims)
        return best, fits

    def _fill(self, members: list[Member], parts: Iterable[list[str]]) -> list[Claim]:
        """Return holds for as many members as fit, filling the parts of a domain one after another."""
        planner, unseated, claims = self.planner.what_if(), members, []
        for part in parts:
            claims += self._fill_part(planner, unseated, frozenset(part))
            seated = {claim.uid for claim in claims}
            if not (unseated := [member for member in unseated if member.uid not in seated]):
                break
        return claims

    def _fill_part(self, planner: WhatIfPlanner, members: list[Member], part: frozenset[str]) -> list[Claim]:
        """Assume a hold in `planner` for each member that fits these nodes, and return the holds."""
        nodes = {offered: offered & part for offered in {member.offered for member in members}}
        claims, kinds_without_room = [], set()
        for member in members:
            if member.kind in kinds_without_room:
                continue
            avoid = _NodesShortOfHost(planner.accounts, member.demand.host or NO_HOST_RESOURCES)
            if plan := planner.plan(member.uid, self.namespace, member.demand, nodes[member.offered], avoid):
                request = Reserve(member.uid, self.namespace, member.name, plan.node, member.demand)
                claim = build_hold(planner.accounts, planner.vendors.quota_charges, request, plan.grants)
                planner.assume(claim)
                claims.append(claim)
            else:
                kinds_without_room.add(member.kind)
        return claims

    def _over_quota(self, members: Sequence[Member]) -> GangOverQuota | None:
        """Return the refusal if even the least that the members could be charged breaks a limit."""
        needs = Counter[Headroom]()
        for demand, count in Counter(member.demand for member in members).items():
            min_charge = self.planner.min_charge(demand)
            for account in self.planner.accounts.headroom(self.namespace, demand.traits):
                # Whether a limit on some card models applies depends on the cards that are chosen.
                if (
                    not account.limit.models
                    and (resource := account.limit.of or account.resource) in min_charge
                ):
                    needs[account] += count * min_charge[resource]
        shortfalls = (Shortfall(need, account) for account, need in needs.items() if need > account.free)
        return next(map(GangOverQuota, shortfalls), None)

    def _fits_nowhere(self, member: Member) -> MemberFitsNowhere:
        refusals = self.planner.refusals(member.uid, self.namespace, member.demand, member.offered)
        nodes_refusing = Counter(Refusal(refusal.counts, refusal.cards) for refusal in refusals.values())
        return MemberFitsNowhere(
            member.name, max(nodes_refusing, key=nodes_refusing.__getitem__, default=None)
        )

    def _fits_partly(self, placed: int, members: Sequence[Member], seats: Seats) -> GangFitsPartly:
        required = self.gang.required
        if required and not any(self.topology.value(node, required) for node in seats):
            return GangFitsPartly(placed, len(members), required, label_missing=True)
        headroom = self.planner.accounts.headroom(self.namespace, members[0].demand.traits)
        quotas = sorted({account.limit.source for account in headroom if account.limit.models})
        return GangFitsPartly(placed, len(members), required, quotas=tuple(quotas))


def _hardest_first(member: Member) -> tuple[int, ...]:
    """Return a sort key that puts members with fewer nodes first, then those with more cards or memory."""
    asks = member.demand.asks
    cards, memory = sum(ask.count for ask in asks), max(ask.memory or ask.percent << 20 for ask in asks)
    return len(member.offered), -cards, -memory
