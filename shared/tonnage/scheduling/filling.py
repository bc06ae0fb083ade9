"""Fills one domain with a gang's members, greedily, and keeps each segment within a domain of its own."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tonnage.accounts.gang_domain import group_by_domain
from tonnage.model.steps import Steps
from tonnage.scheduling.domains import Seats, Topology
from tonnage.scheduling.kubernetes.residents import Term
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member

_DOMAINS_A_STEP = 200
_Parts = Sequence[list[str]]  # sets of nodes, in the order in which they are filled


def size_of(member: Member) -> Hashable:
    """Return what a member takes of a node."""
    return member.cards, member.requirements.shape.footprint


@dataclass(frozen=True)
class Filler:
    """Places members one after another. `seats` counts, by node, those whose `size_of` is `commonest`."""

    topology: Topology
    namespace: str
    seats: Seats
    commonest: Hashable

    def fill(self, what_if: WhatIf, members: Sequence[Member], parts: _Parts) -> Steps[list[Placement]]:
        """Return placements for as many members as fit. The what-if is left as it is."""
        placed = yield from self._fill(what_if.branch(), members, parts, 0, tightest_first=True)
        if len(placed) < len(members) or len({member.requirements.shape.segments for member in members}) < 2:
            return placed
        # The tightest domains have been chosen. Taken again in the network's order, they keep ranks in order.
        used = sorted({each.claim.node for each in placed}, key=self.topology.position)
        again = yield from self._fill(what_if.branch(), members, [used], 0, tightest_first=False)
        return again if len(again) == len(members) else placed

    def _fill(
        self, what_if: WhatIf, members: Sequence[Member], parts: _Parts, depth: int, *, tightest_first: bool
    ) -> Steps[list[Placement]]:
        """Place members in the what-if, each segment of this depth whole or not at all."""
        by_segment = defaultdict[Term | None, list[Member]](list)
        for member in members:
            segments = member.requirements.shape.segments
            by_segment[segments[depth] if depth < len(segments) else None].append(member)
        placed, taken, domains = list[Placement](), Counter[str](), dict[str, list[list[list[str]]]]()
        for segment, fellows in by_segment.items():
            if segment is None:
                seated = yield from self._fill_parts(what_if, fellows, parts)
            else:
                if (key := segment.topology_key) not in domains:
                    domains[key] = self._domains(parts, key, tightest_first=tightest_first)
                seated = yield from self._fill_segment(what_if, fellows, domains[key], taken, depth)
            placed += seated
            taken.update(each.claim.node for each in seated if size_of(each.member) == self.commonest)
        return placed

    def _domains(self, parts: _Parts, key: str, *, tightest_first: bool) -> list[list[list[str]]]:
        """Return each domain of a label, as its share of each part, in the order in which to try them."""
        shares, first_part = defaultdict[object, list[list[str]]](list), dict[object, int]()
        for number, part in enumerate(parts):
            for value, nodes in group_by_domain(self.topology.labels, part, [key]).items():
                shares[value].append(nodes)
                first_part.setdefault(value, number)
        if not tightest_first:
            return list(shares.values())
        order = sorted(shares, key=lambda value: (first_part[value], self._seats(shares[value], Counter())))
        return [shares[value] for value in order]

    def _fill_segment(
        self,
        what_if: WhatIf,
        fellows: list[Member],
        domains: list[list[list[str]]],
        taken: Counter[str],
        depth: int,
    ) -> Steps[list[Placement]]:
        needed = sum(size_of(member) == self.commonest for member in fellows)
        for position, domain in enumerate(domains, 1):
            if position % _DOMAINS_A_STEP == 0:
                yield
            if self._seats(domain, taken) >= needed:
                trial = what_if.branch()
                placed = yield from self._fill(trial, fellows, domain, depth + 1, tightest_first=True)
                if len(placed) == len(fellows):
                    yield from what_if.assume_all((each.claim, each.member.resident) for each in placed)
                    return placed
        return []

    def _seats(self, domain: _Parts, taken: Counter[str]) -> int:
        return sum(self.seats[node] - taken[node] for part in domain for node in part)

    def _fill_parts(
        self, what_if: WhatIf, members: Sequence[Member], parts: _Parts
    ) -> Steps[list[Placement]]:
        placed = list[Placement]()
        unseated: dict[Hashable, list[Member]] = {}
        for member in reversed(members):
            unseated.setdefault(member.kind, []).append(member)
        kinds = list(dict.fromkeys(member.kind for member in members))
        for part in map(frozenset, parts):
            while True:
                before = len(placed)
                for alike in (unseated[kind] for kind in kinds if unseated[kind]):
                    yield from self._fill_with(what_if, alike, part, placed)
                # A member may have been waiting for one that it must be near.
                if len(placed) in (before, len(members)) or not _have_pod_rules(unseated):
                    break
            if len(placed) == len(members):
                break
        return placed

    def _fill_with(
        self, what_if: WhatIf, alike: list[Member], part: frozenset[str], placed: list[Placement]
    ) -> Steps[None]:
        """Move members of one kind from the end of `alike` to `placed`, for as long as they fit `part`."""
        nodes, shape = what_if.nodes_for(alike[-1]) & part, alike[-1].requirements.shape
        # Only affinity and spreading can drop an objection as more members are placed.
        objected = None if shape.affinity or shape.spreads else set[str]()
        while alike and (
            placement := (yield from what_if.best_placement(self.namespace, alike[-1], nodes, objected))
        ):
            what_if.assume(placement.claim, alike.pop().resident)
            placed.append(placement)


def _have_pod_rules(unseated: dict[Hashable, list[Member]]) -> bool:
    return any(alike[-1].requirements.has_pod_rules for alike in unseated.values() if alike)
