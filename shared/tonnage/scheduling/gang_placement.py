"""Finds nodes for a whole gang, in the tightest topology domain that takes it. It holds nothing."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tonnage.accounts import gang_domain
from tonnage.model.claims import State
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.refusal import GangFitsPartly, GangOverQuota, GangRefusal, MemberFitsNowhere, Refusal
from tonnage.model.steps import Steps
from tonnage.scheduling import arrangements
from tonnage.scheduling.domains import Seats, Topology
from tonnage.scheduling.filling import Filler, size_of
from tonnage.scheduling.planner import PlannerView
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member, Workload

# Past this many fits at one level, domains are skipped. A domain that looks large enough nearly always is.
_FITS_A_LEVEL = 1024
# How many orders of unlike members are tried in one domain.
_MAX_ORDERS = 4
# Of this many nodes, the commonest refusal is given as the reason why a member fits nowhere.
_NODES_ASKED_WHY = 32
_TRIES_FOR_COMPANIONS = 8


@dataclass(frozen=True)
class GangPlacer:
    """Places the members of one gang. An anchor is a node that a member of the gang already has."""

    what_if: WhatIf
    topology: Topology
    namespace: str
    gang: Gang

    def seat(
        self, members: Sequence[Member], anchors: Collection[str] = ()
    ) -> Steps[list[Placement] | GangRefusal]:
        """Return each member's placement, in an order that their affinities allow, or why there is no room.

        Holds that the members already have are not in their way.
        """
        claims = (self.what_if.accounts.claims.get(member.uid) for member in members)
        held = [claim.uid for claim in claims if claim is not None and claim.state is State.HELD]
        placer = replace(self, what_if=self.what_if.branch()) if held else self
        yield from placer.what_if.forget_all(held)
        if shortfall := placer.what_if.over_quota(self.namespace, members):
            return GangOverQuota(shortfall)
        if any(member.avoided for member in members):
            # A tighter domain is not worth a node that has failed the gang before.
            strict = {m.uid: replace(m, excluded=m.excluded | m.avoided) for m in members}
            if isinstance(outcome := (yield from placer._seat(list(strict.values()), anchors)), list):
                originals = {member.uid: member for member in members}
                return [Placement(originals[each.member.uid], each.claim) for each in outcome]
        return (yield from placer._seat(list(members), anchors))

    def _seat(self, members: list[Member], anchors: Collection[str]) -> Steps[list[Placement] | GangRefusal]:
        """Try each level of the topology, narrowest first, and at each level the smallest domains first."""
        kinds = {member.kind_in_any_segment: member for member in reversed(members)}
        usable = {kind: self.what_if.nodes_for(member) for kind, member in kinds.items()}
        order = {kind: (len(usable[kind]), *_largest_first(member)) for kind, member in kinds.items()}
        yield
        members = sorted(members, key=lambda member: order[member.kind_in_any_segment])
        # A domain's size is how many members like the commonest it could take, and it must take all of those.
        [(commonest, needed)] = Counter(map(size_of, members)).most_common(1)
        seats: dict[str, int] = {}
        for kind, member in kinds.items():
            yield
            if not (max_pods := self.what_if.seats(member, usable[kind])):
                return self._fits_nowhere(member)
            for node, count in max_pods.items():
                seats[node] = max(seats.get(node, 0), count if size_of(member) == commonest else 0)
        levels, most_placed = self.topology.levels(self.gang), 0
        filler = Filler(self.topology, self.namespace, seats, commonest)
        exact = arrangements.ArrangementSearch(self.what_if, self.namespace)
        for depth, level in enumerate(levels):
            yield
            domains = self.topology.domains(self.gang, level, sorted(seats), anchors)
            large_enough = self._best_first(domains, members, seats, needed)
            # At the last level, a domain that is too small still shows how near the gang comes to fitting.
            largest = sorted(domains, key=lambda nodes: _size(nodes, seats))[-1:] if not level else []
            candidates, position, stride, fits = large_enough or largest, 0, 1, 0
            while position < len(candidates):
                parts = list(self.topology.in_order(candidates[position], levels[:depth], seats, needed))
                placed, fits_taken = yield from self._best_fill(
                    filler, members, parts, retry=bool(large_enough)
                )
                if len(placed) < len(members) and large_enough and exact.could_do_better(members):
                    placed = (yield from exact.arrange(members, candidates[position])) or placed
                if len(placed) == len(members):
                    return placed
                most_placed, fits = max(most_placed, len(placed)), fits + fits_taken
                stride *= 2 if fits > _FITS_A_LEVEL else 1
                # The strides end on the largest domain, which is the likeliest to take the gang.
                position = max(min(position + stride, len(candidates) - 1), position + 1)
        return self._fits_partly(most_placed, members, seats)

    def _best_first(
        self, domains: list[list[str]], members: list[Member], seats: Seats, needed: int
    ) -> list[list[str]]:
        """Return the sets of nodes that are large enough to try: the most preferred, and then the smallest.

        Members that must be near each other follow the first one, so each place for that one is tried.
        """
        affinity_keys = sorted({key for member in members for key in member.requirements.affinity_keys})
        near = [
            part
            for domain in (domains if affinity_keys else ())
            for part in gang_domain.group_by_domain(self.topology.labels, domain, affinity_keys).values()
            if len(part) < len(domain)
        ]

        def cost(nodes: list[str]) -> tuple[int, int, list[str]]:
            return -self._preference(members[0], nodes, seats, needed), _size(nodes, seats), nodes

        return [
            nodes
            for group in (near, domains)
            for nodes in sorted((nodes for nodes in group if _size(nodes, seats) >= needed), key=cost)
        ]

    def _preference(self, member: Member, nodes: list[str], seats: Seats, needed: int) -> int:
        """Return how much `needed` such members would like the best seats of these nodes, in all."""
        cluster, total = self.what_if.cluster, 0
        if not (
            member.requirements.has_preferences
            or cluster.discouraged(member.requirements.shape.choice.tolerations)
        ):
            return 0
        scores = ((cluster.preference(member.requirements, node), seats[node]) for node in nodes)
        for score, count in sorted(scores, reverse=True):
            total, needed = total + score * min(count, needed), max(needed - count, 0)
        return total

    def _best_fill(
        self, filler: Filler, members: list[Member], parts: list[list[str]], *, retry: bool
    ) -> Steps[tuple[list[Placement], int]]:
        """Return the most placements that fit one domain together, and how many fits it took to find them.

        Unlike members take each other's room, so on a retry the members that were left out go first.
        """
        best = placed = yield from filler.fill(self.what_if, members, parts)
        fits, orders_tried = len(placed), [[member.kind for member in members]]
        while (
            retry and len(placed) < len(members) and len(orders_tried) < _MAX_ORDERS and fits < _FITS_A_LEVEL
        ):
            seated = {placement.member.uid for placement in placed}
            members = sorted(members, key=lambda member: member.uid in seated)
            if (order := [member.kind for member in members]) in orders_tried:
                break
            orders_tried.append(order)
            placed = yield from filler.fill(self.what_if, members, parts)
            best, fits = max(best, placed, key=len), fits + len(placed)
        return best, fits

    def _fits_nowhere(self, member: Member) -> MemberFitsNowhere:
        if not (nodes := sorted(self.what_if.nodes_for(member))):
            return MemberFitsNowhere(member.name, None, no_node_accepted=True)
        asked = nodes[:: -(-len(nodes) // _NODES_ASKED_WHY)]
        refusals = self.what_if.planner.refusals(member.uid, self.namespace, member.cards, asked)
        nodes_refusing = Counter(Refusal(refusal.counts, refusal.cards) for refusal in refusals.values())
        telling = max(
            nodes_refusing, key=lambda each: (each.has_suitable_cards, nodes_refusing[each]), default=None
        )
        return MemberFitsNowhere(member.name, telling)

    def _fits_partly(self, placed: int, members: Sequence[Member], seats: Seats) -> GangFitsPartly:
        required = self.gang.required
        if required and not any(self.topology.value(node, required) for node in seats):
            return GangFitsPartly(placed, len(members), required, label_missing=True)
        headroom = self.what_if.accounts.quota_headroom(self.namespace, members[0].demand.traits)
        quotas = sorted({account.limit.source for account in headroom if account.limit.models})
        return GangFitsPartly(placed, len(members), required, quotas=tuple(quotas), rules=_rules_of(members))


def _rules_of(members: Sequence[Member]) -> tuple[str, ...]:
    """Return the names of the members' rules that can keep them apart or together."""
    shapes = {member.requirements.shape for member in members}
    has = {
        "pod affinity": any(shape.affinity for shape in shapes),
        "pod anti-affinity": any(shape.anti_affinity for shape in shapes),
        "topology spread": any(shape.spreads for shape in shapes),
        "segments": any(shape.segments for shape in shapes),
        "host ports": any(shape.footprint.ports for shape in shapes),
    }
    return tuple(name for name, present in has.items() if present)


def _size(nodes: Iterable[str], seats: Seats) -> int:
    return sum(map(seats.__getitem__, nodes))


def _largest_first(member: Member) -> tuple[int, int]:
    asks = member.demand.asks
    return -sum(ask.count for ask in asks), -max(ask.memory or ask.percent << 20 for ask in asks)


def place(
    what_if: WhatIf, topology: Topology, workload: Workload, nodes: Collection[str] | None = None
) -> Steps[list[Placement] | GangRefusal | None]:
    """Place a workload on free room. Only a whole gang gets a refusal that says why it does not fit.

    For a single pod, `nodes` narrows the nodes that are worth trying.
    """
    if workload.gang is not None and workload.is_whole_gang:
        placer = GangPlacer(what_if, topology, workload.namespace, workload.gang)
        return (yield from _seat_with_companions(placer, workload))
    [member] = workload.members
    if workload.gang is not None and _opens_its_segment(what_if, member):
        placer = GangPlacer(what_if, topology, workload.namespace, workload.gang)
        return (yield from _seat_ahead_of_segment(placer, member, workload.anchors or ()))
    usable = what_if.nodes_for(member) if nodes is None else what_if.nodes_for(member).intersection(nodes)
    domains: Iterable[frozenset[str]] = [usable]
    if (gang := workload.gang) is not None:
        domains = (
            frozenset().union(*topology.domains(gang, level, usable, workload.anchors or ()))
            for level in topology.levels(gang)
        )
    for domain in domains:
        if domain and (placement := (yield from what_if.best_placement(workload.namespace, member, domain))):
            return [placement]
    return None


def _seat_with_companions(placer: GangPlacer, workload: Workload) -> Steps[list[Placement] | GangRefusal]:
    """Seat a whole gang where its companions then fit too. A try that fails them rules out its nodes."""
    originals, ruled_out = {member.uid: member for member in workload.members}, frozenset[str]()
    refusal: GangRefusal | None = None
    while refusal is None or len(ruled_out) < _TRIES_FOR_COMPANIONS:
        members = [replace(m, excluded=m.excluded | ruled_out) if ruled_out else m for m in workload.members]
        if not isinstance(placed := (yield from placer.seat(members)), list):
            return refusal or placed
        nodes = placer.what_if.nodes_of_companions(workload, placed)
        if len(nodes) == len(workload.companions):
            return [Placement(originals[each.member.uid], each.claim) for each in placed]
        refusal = MemberFitsNowhere(workload.companions[len(nodes)].resident.name, None)
        ruled_out |= {placed[0].claim.node}
    return refusal


def _seat_ahead_of_segment(
    placer: GangPlacer, member: Member, anchors: Collection[str]
) -> Steps[list[Placement] | None]:
    """Seat a pod that joins its gang in a domain that also has room for the rest of its segment."""
    count, roll = member.segment_size, placer.what_if.accounts.joined(placer.namespace, placer.gang)
    # The last segment may be a short one.
    if roll and (missing := placer.gang.size - roll.present) > 0:
        count = min(count, missing)
    fellows = (replace(member, uid=f"{member.uid}/{number}") for number in range(1, count))
    placed = yield from placer.seat([member, *fellows], anchors)
    return [each for each in placed if each.member.uid == member.uid] if isinstance(placed, list) else None


def _opens_its_segment(what_if: WhatIf, member: Member) -> bool:
    """Return whether a pod is the first of its segment, and so must leave room in its domain for the rest."""
    return member.segment_size > 1 and not what_if.cluster.has_any(member.requirements.shape.segments[-1])


def nearest_domain(
    planner: PlannerView, topology: Topology, namespace: str, uid: str, demand: Demand, nodes: Collection[str]
) -> frozenset[str]:
    """Return those of `nodes` on which a pod may join its running gang: the nearest domain that it fits."""
    if (gang := demand.gang) is None:
        return frozenset(nodes)
    anchors, seat = planner.accounts.anchors(namespace, gang), planner.accounts.claims.get(uid)
    # A seat from an attempt that another has replaced may be in the wrong domain.
    if seat is not None and seat.node in nodes and topology.domains(gang, "", (seat.node,), anchors):
        return frozenset((seat.node,))
    domain: frozenset[str] = frozenset()
    for level in topology.levels(gang):
        domain = frozenset().union(*topology.domains(gang, level, nodes, anchors))
        if level and domain and planner.plan(uid, namespace, demand, domain):
            break
    return domain
