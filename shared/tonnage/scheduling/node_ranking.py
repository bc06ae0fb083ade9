"""Rules out and ranks thousands of nodes at once."""

from collections.abc import Collection, Iterator
from functools import reduce
from itertools import repeat
from operator import and_

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import Ask, Demand, PodShape
from tonnage.model.gang import MAX_GANG
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.policy import NodePolicy
from tonnage.scheduling.fragmentation import Fragmentation
from tonnage.scheduling.node_arrays import CORES, MEMORY, SIZE, SLICES, SLOTS, NodeArrays, Rows

# So that a whole card weighs about as much, against what vendors add, as under the other policies.
_POINTS_A_CARD = 10
_CACHED_SHAPES = 128


class NodeRanking:
    def __init__(self) -> None:
        self.arrays = NodeArrays()
        self._stranding = Fragmentation(self.arrays)
        # By a pod's asks, for each row: whether they might fit, and the row's version for which that holds.
        self._masks: BoundedDict[tuple[Ask, ...], tuple[NDArray[np.bool_], NDArray[np.int64]]] = BoundedDict(
            _CACHED_SHAPES
        )

    def learn(self, sample: Collection[PodShape]) -> None:
        self._stranding.learn(sample)

    def least(self, ask: Ask) -> Ask:
        """With the amounts that it would be granted on any card, at the least."""
        card = self.arrays.smallest.get(ask.vendor)
        cores = 0 if ask.vendor in self.arrays.stacking else ask.cores
        return replace(ask, memory=ask.memory_on(card) if card else ask.memory, cores=cores)

    def score(self, name: str) -> float:
        return float(self.arrays.fullness[self.arrays.rows.get(name, 0)])

    def policy_score(self, demand: Demand, name: str) -> float:
        """How the pod's policy sees a node where it fits: higher is better."""
        if demand.policy.node != "tight":
            return -self.score(name) if demand.policy.node == "spread" else self.score(name)
        return float(self._standings(demand.asks, demand.host, demand.policy.node, self._rows([name]))[0])

    def tight_scores(self, host: HostResources, offered: Collection[str]) -> NDArray[np.float64]:
        """The standing of each offered node, for a pod that wants no card."""
        return self._standings((), host, "tight", self._rows(offered))

    def rank(self, demand: Demand, offered: Collection[str]) -> Iterator[str]:
        """The offered nodes that might fit, best first. One that fits is never left out."""
        names, policy, best = self.arrays.names, demand.policy.node, ""
        possible = self._possible(demand.asks)
        if 2 * len(offered) > len(names) and (rows := possible.nonzero()[0]).size:
            # The best node of all is nearly always offered and fits, and then no name need be looked up.
            best = names[rows[self._standings(demand.asks, demand.host, policy, rows).argmax()]]
            if best in offered:
                yield best
        wanted = np.zeros(len(possible), bool)
        wanted[self._rows(offered) if possible.any() else 0] = True
        if (rows := np.flatnonzero(possible & wanted)).size:
            keys = -self._standings(demand.asks, demand.host, policy, rows)
            yield from (
                names[row] for row in rows[keys.argsort(kind="stable")].tolist() if names[row] != best
            )

    def max_pods_by_node(self, demand: Demand, offered: Collection[str]) -> dict[str, int]:
        """For each offered node that might fit: how many such pods its cards could take, at the most."""
        rows = self._rows(offered)
        rows = rows[self._possible(demand.asks)[rows]]
        cards, most = self.arrays.cards.take(rows, 2), np.full(len(rows), MAX_GANG)
        for ask in demand.asks:
            slices = self.arrays.roomy(ask, cards) * cards[SLOTS]
            memory = ask.memory or cards[SIZE] * ask.percent // 100
            for free, each in ((cards[MEMORY], memory), (cards[CORES], self.least(ask).cores)):
                slices = np.where(
                    each, np.minimum(slices, np.maximum(free, 0) // np.maximum(each, 1)), slices
                )
            most = np.minimum(most, slices.sum(0) // ask.count)
        return dict(zip(map(self.arrays.names.__getitem__, rows.tolist()), most.tolist(), strict=True))

    def _possible(self, asks: tuple[Ask, ...]) -> NDArray[np.bool_]:
        """By row. Only those that have changed since these asks last came are looked at."""
        arrays = self.arrays
        known = self._masks.get(asks)
        if known is None or len(known[0]) != len(arrays.versions):
            known = np.zeros(len(arrays.versions), bool), np.zeros_like(arrays.versions)
        possible, held_at = self._masks[asks] = known
        if (rows := (held_at != arrays.versions).nonzero()[0]).size:
            cards = arrays.cards.take(rows, 2)
            fits = reduce(
                and_, ((arrays.roomy(ask, cards) * cards[SLICES]).sum(0) >= ask.count for ask in asks)
            )
            possible[rows], held_at[rows] = fits, arrays.versions[rows]
        return possible

    def _rows(self, names: Collection[str]) -> Rows:
        return np.fromiter(map(self.arrays.rows.get, names, repeat(0)), np.intp, len(names))

    def _standings(
        self, asks: tuple[Ask, ...], host: HostResources | None, policy: NodePolicy, rows: Rows
    ) -> NDArray[np.float64]:
        if policy == "tight":
            return -_POINTS_A_CARD * self._stranding.costs(asks, host or NO_HOST_RESOURCES, rows)
        return -self.arrays.fullness[rows] if policy == "spread" else self.arrays.fullness[rows]
