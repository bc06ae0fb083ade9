"""Puts neighbouring ranks on neighbouring nodes, since those exchange the most data."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache

from tonnage.scheduling.domains import Topology
from tonnage.scheduling.what_if import Placement
from tonnage.scheduling.workload import roles


def in_rank_order(topology: Topology, placements: Sequence[Placement]) -> Sequence[Placement]:
    """Return the same seats, exchanged among like members so that ranks rise along the network."""
    ranked = [each.member for each in placements if each.member.rank is not None]
    if len(ranked) < 2:
        return placements
    role_of, alike = roles([each.member for each in placements]), defaultdict[Hashable, list[int]](list)
    for index, each in enumerate(placements):
        if each.member.rank is not None:
            alike[role_of[each.member.uid], each.member.avoided].append(index)
    exchanged, position = list(placements), cache(topology.position)
    for indexes in alike.values():
        seats = sorted(indexes, key=lambda index: position(placements[index].claim.node))
        members = sorted(indexes, key=lambda index: placements[index].member.rank or ())
        for seat, member in zip(seats, members, strict=True):
            exchanged[seat] = placements[member].on_seat_of(placements[seat])
    return exchanged
