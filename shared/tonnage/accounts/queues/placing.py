"""Puts each guarantee that names no model on the models that its queue needs.

The tree spreads such a guarantee over its pools, where a queue that needs only one would find only a part.
Here those parts are exchanged among the queues, and with the cards that are guaranteed to nobody.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tonnage.accounts.queues.tree import Amounts, QueueTree, in_proportion

# By queue, and then by pool.
Needs = Mapping[str, Amounts]


def place_guarantees(tree: QueueTree, needs: Sequence[Needs], free: Amounts) -> dict[str, Amounts]:
    """Return each queue's guarantee by pool. Every queue's first `needs` are met before any of the next.

    `free` is what no pod holds. Work that waits beside free cards of some model evidently cannot use those.
    """
    placed = {name: Counter(queue.guarantee) for name, queue in tree.queues.items()}
    groups = defaultdict[tuple[str, tuple[str, ...]], dict[str, Amounts]](dict)
    for name, queue in reversed(tree.queues.items()):
        for part in queue.movable:
            groups[part.within, tuple(part.amounts)][name] = part.amounts
    for (within, pools), parts in groups.items():
        _Exchange(tree, placed, within, pools).run(parts, needs, free)
    return {name: dict(+amounts) for name, amounts in placed.items()}


class _Exchange:
    """Places the guarantees that are for the same pools, out of one ancestor's guarantee or the fleet."""

    def __init__(
        self, tree: QueueTree, placed: dict[str, Counter[str]], within: str, pools: tuple[str, ...]
    ) -> None:
        self._tree, self._placed, self._within, self._pools = tree, placed, within, pools
        self._left: dict[str, int] = {}  # by queue: what it has yet to place
        self._unclaimed = Counter({pool: self._spare(pool) for pool in pools})

    def run(self, parts: Mapping[str, Amounts], needs: Sequence[Needs], free: Amounts) -> None:
        for name, amounts in parts.items():
            self._left[name] = 0
            for pool, amount in amounts.items():
                self._give(name, pool, -amount)
        for need in needs:
            for name in parts:
                self._cover(name, need.get(name, {}), free)
        for name in parts:
            for pool, amount in in_proportion(self._left[name], self._unclaimed).items():
                self._give(name, pool, amount)

    def _spare(self, pool: str) -> int:
        """Return what the ancestor, or the fleet, has of a pool beyond its children's guarantees."""
        ancestor = self._tree.queues.get(self._within)
        if ancestor is not None and any(pool in part.amounts for part in ancestor.movable):
            return 0
        whole = self._placed[self._within][pool] if ancestor else self._tree.capacity[pool]
        return max(whole - sum(self._placed[child][pool] for child in self._tree.children[self._within]), 0)

    def _cover(self, name: str, need: Amounts, free: Amounts) -> None:
        """Place as much as a queue needs, in as few pools as will do."""
        has = self._placed[name]
        lacks = {pool: amount for pool in self._pools if (amount := need.get(pool, 0) - has[pool]) > 0}

        def preference(pool: str) -> tuple[int, bool, int]:
            return -min(lacks[pool], self._left[name], self._unclaimed[pool]), not has[pool], free[pool]

        for pool in sorted(lacks, key=preference):
            self._give(name, pool, min(lacks[pool], self._left[name], self._unclaimed[pool]))

    def _give(self, name: str, pool: str, amount: int) -> None:
        path = self._tree.queues[name].path
        for queue in path[path.index(self._within) + 1 :] if self._within else path:
            self._placed[queue][pool] += amount
        self._left[name] -= amount
        self._unclaimed[pool] -= amount
