"""Finds nodes for a whole gang on a copy of the books, in the tightest domain that takes it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import ClaimChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.quota import Headroom, Shortfall
from tonnage.model.refusal import GangFitsPartly, GangOverQuota, GangRefusal, MemberFitsNowhere, Refusal
from tonnage.scheduling.domains import Seats, Topology
from tonnage.scheduling.planner import Planner

# kube-scheduler waits for this, so past it domains are skipped. One that looks large enough nearly always is.
_FITS_A_LEVEL = 1024
_ORDERS = 4


@dataclass(frozen=True, slots=True)
class Member:
    uid: str
    name: str
    demand: Demand
    offered: frozenset[str]


@dataclass(frozen=True)
class _Unfit:
    """The nodes that lack a member's CPU or memory."""

    accounts: Accounts
    host: HostResources

    def __contains__(self, node: object) -> bool:
        return not self.accounts.can_host(str(node), self.host)


@dataclass(frozen=True)
class GangPlacer:
    planner: Planner
    topology: Topology
    namespace: str
    gang: Gang

    def seat(self, members: Sequence[Member], anchors: Collection[str] = ()) -> list[Claim] | GangRefusal:
        """A hold for each member, or why there is no room. `anchors` are the nodes of those placed."""
        accounts = self.planner.accounts
        own = (
            claim.uid for m in members if (claim := accounts.claims.get(m.uid)) and claim.state is State.HELD
        )
        with accounts.what_if(accounts.without(own)):
            return self._out_of_quota(members) or self._seat(sorted(members, key=_hardest_first), anchors)

    def nearby(self, member: Member, anchors: Collection[str]) -> frozenset[str]:
        """For a member that joins those already bound: the offered nodes of the nearest domain that fits."""
        nodes: frozenset[str] = frozenset()
        for level in self.topology.levels(self.gang):
            nodes = frozenset().union(*self.topology.domains(self.gang, level, member.offered, anchors))
            if level and nodes and self.planner.plan(member.uid, self.namespace, member.demand, nodes):
                break
        return nodes

    def _seat(self, members: list[Member], anchors: Collection[str]) -> list[Claim] | GangRefusal:
        # Domains are measured in members like the commonest, of which they must take that many.
        [(usual, need)] = Counter(member.demand for member in members).most_common(1)
        seats: dict[str, int] = {}
        for demand, offered in dict.fromkeys((member.demand, member.offered) for member in members):
            if not (found := self.planner.max_pods_by_node(demand, offered)):
                return self._nowhere(next(m for m in members if (m.demand, m.offered) == (demand, offered)))
            seats = seats | found if demand == usual else dict.fromkeys(found, 0) | seats
        levels, most = self.topology.levels(self.gang), 0
        for depth, level in enumerate(levels):
            domains = self.topology.domains(self.gang, level, sorted(seats), anchors)
            sized = sorted((sum(map(seats.__getitem__, nodes)), nodes) for nodes in domains)
            enough = [nodes for size, nodes in sized if size >= need]
            tries, at, stride, fits = enough or self._largest(sized, level), 0, 1, 0
            while at < len(tries):
                parts = partial(self.topology.in_order, tries[at], levels[:depth], seats, need)
                claims, spent = self._best_fill(members, parts, retry=bool(enough))
                if len(claims) == len(members):
                    return claims
                most, fits = max(most, len(claims)), fits + spent
                stride *= 2 if fits > _FITS_A_LEVEL else 1
                # The strides end on the largest, which is the likeliest to take it.
                at = max(min(at + stride, len(tries) - 1), at + 1)
        return self._fits_partly(most, members, seats)

    @staticmethod
    def _largest(sized: list[tuple[int, list[str]]], level: str) -> list[list[str]]:
        """It is too small, but shows how near the gang comes."""
        return [] if level else [nodes for _, nodes in sized[-1:]]

    def _best_fill(
        self, members: list[Member], parts: Callable[[], Iterable[list[str]]], *, retry: bool
    ) -> tuple[list[Claim], int]:
        """With the fits that it took. Unlike members take each other's room, so those left out go first."""
        best = claims = self._fill(members, parts())
        fits, tried = len(claims), [_kinds(members)]
        while retry and len(claims) < len(members) and len(tried) < _ORDERS and fits < _FITS_A_LEVEL:
            seated = {claim.uid for claim in claims}
            members = sorted(members, key=lambda member: member.uid in seated)
            if _kinds(members) in tried:
                break
            tried.append(_kinds(members))
            claims = self._fill(members, parts())
            best, fits = max(best, claims, key=len), fits + len(claims)
        return best, fits

    def _fill(self, members: list[Member], parts: Iterable[list[str]]) -> list[Claim]:
        planner, left, claims = self.planner, members, []
        with planner.accounts.what_if() as suppose:
            for part in parts:
                for claim in self._placed(left, frozenset(part)):
                    suppose(ClaimChange(claim.uid, claim))
                    claims.append(claim)
                seated = {claim.uid for claim in claims}
                if not (left := [member for member in left if member.uid not in seated]):
                    break
        return claims

    def _placed(self, members: list[Member], part: frozenset[str]) -> Iterator[Claim]:
        planner, full = self.planner, set()
        nodes = {offered: offered & part for offered in {member.offered for member in members}}
        for m in members:
            if (m.demand, m.offered) in full:
                continue
            unfit = _Unfit(planner.accounts, m.demand.host or NO_HOST_RESOURCES)
            if plan := planner.plan(m.uid, self.namespace, m.demand, nodes[m.offered], unfit):
                request = Reserve(m.uid, self.namespace, m.name, plan.node, m.demand)
                yield build_hold(planner.accounts, planner.vendors.quota_charges, request, plan.grants)
            else:
                full.add((m.demand, m.offered))

    def _out_of_quota(self, members: Sequence[Member]) -> GangOverQuota | None:
        needs = Counter[Headroom]()
        for demand, count in Counter(member.demand for member in members).items():
            least = self.planner.least(demand)
            for each in self.planner.accounts.headroom(self.namespace, demand.traits):
                if not each.limit.models and (resource := each.limit.of or each.resource) in least:
                    needs[each] += count * least[resource]
        shorts = (Shortfall(need, each) for each, need in needs.items() if need > each.free)
        return next(map(GangOverQuota, shorts), None)

    def _nowhere(self, member: Member) -> MemberFitsNowhere:
        refusals = self.planner.refusals(member.uid, self.namespace, member.demand, member.offered)
        counts = Counter(Refusal(refusal.counts, refusal.cards) for refusal in refusals.values())
        return MemberFitsNowhere(member.name, max(counts, key=counts.__getitem__, default=None))

    def _fits_partly(self, placed: int, members: Sequence[Member], seats: Seats) -> GangFitsPartly:
        required = self.gang.required
        if required and not any(self.topology.value(node, required) for node in seats):
            return GangFitsPartly(placed, len(members), required, label_missing=True)
        headroom = self.planner.accounts.headroom(self.namespace, members[0].demand.traits)
        quotas = sorted({each.limit.source for each in headroom if each.limit.models})
        return GangFitsPartly(placed, len(members), required, quotas=tuple(quotas))


def _kinds(members: list[Member]) -> list[tuple[Demand, frozenset[str]]]:
    return [(member.demand, member.offered) for member in members]


def _hardest_first(member: Member) -> tuple[int, ...]:
    asks = member.demand.asks
    cards, memory = sum(ask.count for ask in asks), max(ask.memory or ask.percent << 20 for ask in asks)
    return len(member.offered), -cards, -memory
