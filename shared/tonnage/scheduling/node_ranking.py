"""Rules out and ranks thousands of nodes at once, so that the exact fit is tried on only a few."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from itertools import repeat

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.charge import Loads
from tonnage.model.devices import Ask, Demand, Inventory, Role
from tonnage.model.gang import MAX_GANG
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.policy import NodePolicy
from tonnage.scheduling.fragmentation import Fragmentation
from tonnage.scheduling.node_arrays import CORES, MEMORY, SIZE, SLOTS, NodeArrays, Rows
from tonnage.scheduling.node_policies import NODE_POLICIES, NodeMeasures, Scores
from tonnage.scheduling.workload_profile import Workload

_CACHED_SHAPES = 128

_Mask = NDArray[np.bool_]
_Counts = NDArray[np.int64]


class RankingView(ABC):
    """The questions that can be put to a ranking, whether of the real nodes or of a what-if."""

    # The real nodes' arrays. A what-if takes only names, rows and card sizes from them.
    arrays: NodeArrays
    workload: Workload

    def rank(self, demand: Demand, offered: Collection[str]) -> Iterator[str]:
        """Yield the offered nodes that the pod might fit, best first. A node that fits is never left out."""
        names, best = self.arrays.names, ""
        possible = self._possible(demand.asks)
        if 2 * len(offered) > len(names) and (rows := possible.nonzero()[0]).size:
            # The best node of all is nearly always offered and fits, and then no name need be looked up.
            best = names[rows[self._scores_for(demand, rows).argmax()]]
            if best in offered:
                yield best
        wanted = np.zeros(len(possible), bool)
        wanted[self._rows(offered) if possible.any() else 0] = True
        if (rows := np.flatnonzero(possible & wanted)).size:
            order = (-self._scores_for(demand, rows)).argsort(kind="stable")
            yield from (names[row] for row in rows[order].tolist() if names[row] != best)

    def fullness(self, node: str) -> float:
        """Return how full a node's cards are, from 0 to 30."""
        return self._fullness(self.arrays.rows.get(node, 0))

    def policy_score(self, demand: Demand, node: str) -> float:
        """Return the score that the pod's node policy gives a node that the pod fits. Higher is better."""
        return float(self._scores_for(demand, np.array([self.arrays.rows.get(node, 0)]))[0])

    def tight_scores(self, host: HostResources, offered: Collection[str]) -> Scores:
        """Return each offered node's score under `tight`, for a pod that wants only CPU and memory."""
        return self._scores("tight", self._rows(offered), (), host)

    def max_pods_by_node(self, demand: Demand, offered: Collection[str]) -> dict[str, int]:
        """Return the most such pods that each offered node's cards could take, where one might fit."""
        rows = self._rows(offered)
        if not (rows := rows[self._possible(demand.asks)[rows]]).size:
            return {}
        names = map(self.arrays.names.__getitem__, rows.tolist())
        return dict(zip(names, self._max_pods(demand.asks, rows).tolist(), strict=True))

    def has_room(self, vendor: str) -> bool:
        """Return whether any of a vendor's cards might take a slice of 1 MiB."""
        return bool(self._possible((Ask(0, "", Role.APP, vendor, count=1, memory=1),)).any())

    def smallest_grant(self, ask: Ask) -> Ask:
        """Return an ask with the least memory and cores that it could be granted on any card."""
        card = self.arrays.smallest.get(ask.vendor)
        cores = 0 if ask.vendor in self.arrays.mig_vendors else ask.cores
        return replace(ask, memory=ask.memory_on(card) if card else ask.memory, cores=cores)

    def _rows(self, nodes: Collection[str]) -> Rows:
        return np.fromiter(map(self.arrays.rows.get, nodes, repeat(0)), np.intp, len(nodes))

    def _scores_for(self, demand: Demand, rows: Rows) -> Scores:
        return self._scores(demand.policy.node, rows, demand.asks, demand.host or NO_HOST_RESOURCES)

    @abstractmethod
    def _possible(self, asks: tuple[Ask, ...]) -> _Mask:
        """Return, for every row, whether the asks might fit. The caller must not edit the result."""

    @abstractmethod
    def _scores(self, policy: NodePolicy, rows: Rows, asks: tuple[Ask, ...], host: HostResources) -> Scores:
        """Return the policy's score of each of `rows`."""

    @abstractmethod
    def _max_pods(self, asks: tuple[Ask, ...], rows: Rows) -> _Counts:
        """Return the most pods with these asks that each of `rows` could take."""

    @abstractmethod
    def _fullness(self, row: int) -> float:
        """Return how full one row's cards are."""


class NodeRanking(RankingView):
    """A ranking of the nodes in one set of arrays."""

    def __init__(self, arrays: NodeArrays | None = None, workload: Workload | None = None) -> None:
        self.arrays = arrays or NodeArrays()
        self.workload = workload or Workload(self.arrays)
        self._measures = NodeMeasures(self.arrays, Fragmentation(self.arrays, self.workload))
        # By a pod's asks, for each row: whether they might fit, and the row's version for which that holds.
        self._masks: BoundedDict[tuple[Ask, ...], tuple[_Mask, _Counts]] = BoundedDict(_CACHED_SHAPES)

    def update(
        self, node: str, inventory: Inventory | None, loads: Loads, host: HostResources | None
    ) -> None:
        """Take in a node's present cards, their loads, and its free CPU and memory."""
        self.arrays.update(node, inventory, loads, host)

    def _possible(self, asks: tuple[Ask, ...]) -> _Mask:
        arrays = self.arrays
        cached = self._masks.get(asks)
        if cached is None or len(cached[0]) != len(arrays.versions):
            cached = np.zeros(len(arrays.versions), bool), np.zeros_like(arrays.versions)
        possible, checked_at = self._masks[asks] = cached
        # Only the rows that have changed since these asks last came are looked at.
        if (rows := (checked_at != arrays.versions).nonzero()[0]).size:
            arrays.mark_possible(asks, rows, possible)
            checked_at[:] = arrays.versions
        return possible

    def _scores(self, policy: NodePolicy, rows: Rows, asks: tuple[Ask, ...], host: HostResources) -> Scores:
        return NODE_POLICIES[policy](self._measures, rows, asks, host)

    def _max_pods(self, asks: tuple[Ask, ...], rows: Rows) -> _Counts:
        cards, pods = self.arrays.cards.take(rows, 2), np.full(len(rows), MAX_GANG)
        for ask in asks:
            slices = self.arrays.has_room(ask, cards) * cards[SLOTS]
            memory = ask.memory or cards[SIZE] * ask.percent // 100
            for free, needed in ((cards[MEMORY], memory), (cards[CORES], self.smallest_grant(ask).cores)):
                slices = np.where(
                    needed, np.minimum(slices, np.maximum(free, 0) // np.maximum(needed, 1)), slices
                )
            pods = np.minimum(pods, slices.sum(0) // ask.count)
        return pods

    def _fullness(self, row: int) -> float:
        return float(self.arrays.fullness[row])


class WhatIfRanking(RankingView):
    """A ranking in which a few nodes have imagined loads.

    Those nodes are kept in small arrays of their own, and the base ranking answers for all the others. So
    the base's arrays are never written to, and never copied.
    """

    def __init__(self, base: RankingView) -> None:
        self.arrays, self.workload = base.arrays, base.workload
        self._base = base
        self._imagined = NodeRanking(base.arrays.empty_like(), base.workload)
        # By row of the real arrays: the node's row among the imagined, or 0 if the node is as in the base.
        self._imagined_rows = np.zeros(len(base.arrays.versions), np.intp)
        # The rows of the real arrays for which that is not 0.
        self._replaced: Rows = np.zeros(0, np.intp)

    def update(
        self, node: str, inventory: Inventory | None, loads: Loads, host: HostResources | None
    ) -> None:
        """Take in a node's imagined loads, and its imagined free CPU and memory."""
        if (row := self.arrays.rows.get(node)) is None:
            return
        self._imagined.update(node, inventory, loads, host)
        if not self._imagined_rows[row]:
            self._imagined_rows[row] = self._imagined.arrays.rows[node]
            self._replaced = self._imagined_rows.nonzero()[0]

    def _possible(self, asks: tuple[Ask, ...]) -> _Mask:
        possible = self._base._possible(asks).copy()
        possible[self._replaced] = self._imagined._possible(asks)[self._imagined_rows[self._replaced]]
        return possible

    def _scores(self, policy: NodePolicy, rows: Rows, asks: tuple[Ask, ...], host: HostResources) -> Scores:
        imagined_rows = self._imagined_rows[rows]
        if len(at := imagined_rows.nonzero()[0]) == len(rows):
            return self._imagined._scores(policy, imagined_rows, asks, host)
        scores = self._base._scores(policy, rows, asks, host)
        if at.size:
            scores = scores.copy()
            scores[at] = self._imagined._scores(policy, imagined_rows[at], asks, host)
        return scores

    def _max_pods(self, asks: tuple[Ask, ...], rows: Rows) -> _Counts:
        pods, imagined_rows = self._base._max_pods(asks, rows), self._imagined_rows[rows]
        if (at := imagined_rows.nonzero()[0]).size:
            pods[at] = self._imagined._max_pods(asks, imagined_rows[at])
        return pods

    def _fullness(self, row: int) -> float:
        imagined_row = self._imagined_rows[row]
        return self._imagined._fullness(imagined_row) if imagined_row else self._base._fullness(row)
