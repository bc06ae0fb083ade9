"""Divides the fleet among the queues, from the top of the tree down, one pool at a time.

A queue first gets its guarantee, as far as it wants that. The surplus goes by weight to those that want more.
"""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from math import lcm

from tonnage.accounts.queues.tree import Amounts, QueueTree

# Past use lowers a weight in steps, so that a few minutes of it leave a share exact.
_WEIGHT_STEPS = 64


def divide(
    tree: QueueTree,
    guarantees: Mapping[str, Amounts],
    used: Mapping[str, Amounts],
    wanted: Mapping[str, Amounts],
    past_use: Mapping[str, int],
) -> tuple[dict[str, Amounts], dict[str, Fraction]]:
    """Return each queue's share, and its weight as past use has lowered it.

    All mappings are by queue. `wanted` is what a leaf would use if all of its waiting pods started.
    """
    demands = _demands(tree, used, wanted)
    shares, weights = {"": tree.capacity}, dict[str, Fraction]()
    for parent in ("", *tree.queues):
        if not (children := tree.children.get(parent)):
            continue
        weights |= _weights(tree, children, [name for name in children if demands[name]], past_use)
        shares |= {name: {} for name in children}
        for pool, amount in shares[parent].items():
            wants = {name: want for name in children if (want := demands[name].get(pool))}
            first = {name: min(guarantees[name].get(pool, 0), wants[name]) for name in wants}
            for name, share in _split(amount, first, wants, weights).items():
                shares[name][pool] = share
    del shares[""]
    return shares, weights


def _demands(
    tree: QueueTree, used: Mapping[str, Amounts], wanted: Mapping[str, Amounts]
) -> dict[str, Amounts]:
    """Return what each queue could use: within its limits, and never less than its reserved cards."""
    demands: dict[str, Amounts] = {}
    for name, queue in reversed(tree.queues.items()):
        demand = Counter(wanted.get(name, {}))
        for child in tree.children.get(name, ()):
            demand.update(demands[child])
        for ceiling in queue.ceilings:
            held = {pool: used.get(name, {}).get(pool, 0) for pool in ceiling.pools}
            for pool in ceiling.pools:
                demand[pool] = min(demand[pool], ceiling.amount - (sum(held.values()) - held[pool]))
        demands[name] = demand | Counter(queue.reserved)
    return demands


def _weights(
    tree: QueueTree, siblings: list[str], active: list[str], past_use: Mapping[str, int]
) -> dict[str, Fraction]:
    """Return the siblings' weights. One is halved if its queue has long borrowed its whole part of the fleet.

    A weight falls more slowly than past use grows, so that shares settle.
    """
    weights = {name: _lowered(tree.queues[name].weight, 0) for name in siblings}
    fleet, stated = sum(tree.capacity.values()), _in_proportion(weights)
    all_active = sum(stated[name] for name in active)
    for name, weight in stated.items():
        if weight and fleet and (past := past_use.get(name)):
            steps = _WEIGHT_STEPS * past * max(all_active, weight) // (fleet * weight)
            weights[name] = _lowered(tree.queues[name].weight, steps)
    return weights


@lru_cache(maxsize=4096)
def _lowered(weight: float, steps: int) -> Fraction:
    return Fraction(str(weight)) * _WEIGHT_STEPS / (_WEIGHT_STEPS + steps)


def _in_proportion(weights: Mapping[str, Fraction]) -> dict[str, int]:
    """Return whole numbers in exactly the weights' proportions, which are far quicker to reckon with."""
    common = lcm(*(each.denominator for each in weights.values()))
    return {name: each.numerator * (common // each.denominator) for name, each in weights.items()}


def _split(amount: int, first: Amounts, wants: Amounts, weights: Mapping[str, Fraction]) -> Amounts:
    """Give each queue `first`, and divide the rest by weight. Those of weight 0 share what is then left."""
    if sum(wants.values()) <= amount:
        return wants
    if (guaranteed := sum(first.values())) >= amount:
        return {name: each * amount // guaranteed for name, each in first.items() if each}
    shares, left = dict(first), amount - guaranteed
    weighted = _in_proportion({name: weights[name] for name in wants if weights[name]})
    for group in weighted, {name: 1 for name in wants if name not in weighted}:
        rest, common = sum(group.values()), lcm(*group.values())
        # Those that are satisfied soonest go first, and pass on what they leave.
        for name in sorted(group, key=lambda name: (wants[name] - first[name]) * (common // group[name])):
            extra = min(wants[name] - first[name], left * group[name] // rest)
            shares[name], left, rest = first[name] + extra, left - extra, rest - group[name]
    return shares
