"""Divides the fleet among the queues, from the top of the tree down, one pool at a time.

A queue first gets its guarantee, as far as it wants that. The surplus goes by weight to those that want more.
"""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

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
        children = tree.children.get(parent, [])
        weights |= _weights(tree, children, [name for name in children if demands[name]], past_use)
        shares |= {name: {} for name in children}
        for pool, amount in shares[parent].items() if children else ():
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
    stated = {name: Fraction(str(tree.queues[name].weight)) for name in siblings}
    fleet, all_active = sum(tree.capacity.values()), sum(stated[name] for name in active)
    for name, weight in stated.items():
        if weight and fleet and (past := past_use.get(name)):
            steps = _WEIGHT_STEPS * past * max(all_active, weight) // (fleet * weight)
            stated[name] = weight * _WEIGHT_STEPS / (_WEIGHT_STEPS + steps)
    return stated


def _split(amount: int, first: Amounts, wants: Amounts, weights: Mapping[str, Fraction]) -> Amounts:
    """Give each queue `first`, and divide the rest by weight. Those of weight 0 share what is then left."""
    if sum(wants.values()) <= amount:
        return wants
    if (guaranteed := sum(first.values())) >= amount:
        return {name: each * amount // guaranteed for name, each in first.items() if each}
    shares, left = dict(first), amount - guaranteed
    weighted = {name: weights[name] for name in wants if weights[name]}
    for group in weighted, {name: Fraction(1) for name in wants if name not in weighted}:
        rest = sum(group.values(), Fraction(0))
        # Those that are satisfied soonest go first, and pass on what they leave.
        for name in sorted(group, key=lambda name: (wants[name] - first[name]) / group[name]):
            extra = min(wants[name] - first[name], left * group[name] // rest)
            shares[name], left, rest = first[name] + extra, left - extra, rest - group[name]
    return shares
