"""The least that the victims on one node can cost, so that a search can skip the nodes that cannot win."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from tonnage.model.charge import Loads
from tonnage.model.devices import Ask, Card
from tonnage.scheduling.victims import FREE, Candidate, Cost, Tier

_ROUNDING = 1e-7


@dataclass(frozen=True, slots=True)
class LeastCost:
    """A cost that no victims on a node are below, and the victims that are likeliest to cost just that."""

    cost: Cost = FREE, 0, 0, 0, 0, 0
    likely: Sequence[Candidate] = ()


UNKNOWN = LeastCost()


def least_cost(
    ask: Ask, cards: Mapping[str, Card], loads: Loads, on_node: Sequence[Candidate]
) -> LeastCost | None:
    """Return the least cost of room for an ask on one node, or None if no victims would do.

    An ask for all of a card's memory needs every pod on that card to go. Of other asks, nothing is known.
    """
    is_whole = not ask.memory and ask.percent == 100
    if any(card.is_mig or not (is_whole or ask.memory >= card.memory) for card in cards.values()):
        return UNKNOWN
    # By card. A pod's cost is divided among its cards, so that no sum counts it twice.
    prices: dict[str, tuple[Tier, float, float]] = dict.fromkeys(cards, (FREE, 0, 0))
    freed = dict.fromkeys(cards, 0)
    for each in on_node:
        own = each.claim.cards if each.claim else {}
        for id_, load in own.items():
            if load.memory and id_ in freed:
                freed[id_] += load.memory
                if each.tier != FREE:
                    tier, lost, pods = prices[id_]
                    prices[id_] = max(tier, each.tier), lost + each.cards / len(own), pods + 1 / len(own)
    usable = [id_ for id_, memory in freed.items() if id_ not in loads or loads[id_].memory <= memory]
    if len(usable) < ask.count:
        return None
    tiers, losses, counts = zip(*map(prices.__getitem__, usable), strict=True)
    if not (fewest := ceil(sum(sorted(counts)[: ask.count]) - _ROUNDING)):
        return UNKNOWN
    cost = (
        sorted(tiers)[ask.count - 1],
        round(sum(sorted(losses)[: ask.count]), 6),
        fewest,
        fewest * min(each.pod.priority for each in on_node),
        max(fewest - sum(each.idle for each in on_node), 0),
        min(each.pod.grace_seconds for each in on_node),
    )
    cheapest = set(sorted(usable, key=prices.__getitem__)[: ask.count])
    return LeastCost(
        cost, [each for each in on_node if each.claim and not cheapest.isdisjoint(each.claim.cards)]
    )
