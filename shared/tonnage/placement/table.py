"""Rules out and ranks thousands of nodes at once."""

from collections.abc import Collection, Iterator
from itertools import repeat

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.model.devices import Ask, Demand, Shape
from tonnage.model.host import NOTHING, Host
from tonnage.model.policy import NodePolicy
from tonnage.placement.grid import CORES, KIND, MEMORY, SIZE, SLICES, Grid, Rows
from tonnage.placement.stranding import Stranding

# So that a whole card weighs about as much, against what vendors add, as under the other policies.
_POINTS_A_CARD = 10


class Table:
    def __init__(self) -> None:
        self.grid = Grid()
        self._stranding = Stranding(self.grid)

    def learn(self, sample: Collection[Shape]) -> None:
        self._stranding.learn(sample)

    def least(self, ask: Ask) -> Ask:
        """With the amounts that it would be granted on any card, at the least."""
        card = self.grid.smallest.get(ask.vendor)
        cores = 0 if ask.vendor in self.grid.stacking else ask.cores
        return replace(ask, memory=ask.memory_on(card) if card else ask.memory, cores=cores)

    def score(self, name: str) -> float:
        return float(self.grid.fullness[self.grid.rows.get(name, 0)])

    def standing(self, demand: Demand, name: str) -> float:
        """How the pod's policy sees a node where it fits: higher is better."""
        return float(self._standings(demand.asks, demand.host, demand.policy.node, self._rows([name]))[0])

    def steer(self, host: Host, policy: NodePolicy, offered: Collection[str]) -> NDArray[np.float64]:
        """The standing of each offered node, for a pod that wants no card."""
        return self._standings((), host, policy, self._rows(offered))

    def rank(self, demand: Demand, offered: Collection[str]) -> Iterator[str]:
        """The offered nodes that might fit, best first. One that fits is never left out."""
        grid, cards = self.grid, self.grid.cards
        possible = np.zeros(len(grid.fullness), bool)
        possible[self._rows(offered)] = True
        for ask in demand.asks:
            memory = ask.memory or cards[SIZE] * ask.percent // 100
            roomy = (cards[MEMORY] >= memory) & (cards[CORES] >= ask.cores)
            roomy &= grid.accepted(ask.vendor, ask.selector)[cards[KIND]]
            possible &= (roomy * cards[SLICES]).sum(axis=0) >= ask.count
        rows = np.flatnonzero(possible)
        if not rows.size:
            return
        keys = -self._standings(demand.asks, demand.host, demand.policy.node, rows)
        # The best node nearly always fits, so the rest are sorted only if it does not.
        yield grid.names[rows[keys.argmin()]]
        for row in rows[keys.argsort(kind="stable")[1:]].tolist():
            yield grid.names[row]

    def _rows(self, names: Collection[str]) -> Rows:
        return np.fromiter(map(self.grid.rows.get, names, repeat(0)), np.intp, len(names))

    def _standings(
        self, asks: tuple[Ask, ...], host: Host | None, policy: NodePolicy, rows: Rows
    ) -> NDArray[np.float64]:
        if policy == "tight":
            return -_POINTS_A_CARD * self._stranding.costs(asks, host or NOTHING, rows)
        return -self.grid.fullness[rows] if policy == "spread" else self.grid.fullness[rows]
