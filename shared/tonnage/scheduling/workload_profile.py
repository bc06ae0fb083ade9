"""A sample of recent pods, reduced to a few weighted groups."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tonnage.model.devices import Ask, PodShape
from tonnage.scheduling.node_arrays import NodeArrays

Floats = NDArray[np.float32]

# The work of scoring a node grows with this, and the rarest groups barely move its score.
_MOST_GROUPS = 32


class WorkloadProfile:
    """Each array has one row a group, to be set against the nodes along the other axis."""

    def __init__(self, sample: Iterable[PodShape], arrays: NodeArrays) -> None:
        members: defaultdict[tuple[Ask, int], list[int]] = defaultdict(list)
        for shape in sample:
            members[shape.ask, shape.host.cpu].append(shape.host.memory)
        groups = sorted(members, key=lambda group: -len(members[group]))
        counts = np.array([len(members[group]) for group in groups], np.float32)
        hosts = np.array([(group[1], np.mean(members[group])) for group in groups], np.float32).reshape(-1, 2)
        asks = [ask for ask, _ in groups]
        # By kind of card; 0 stands for none.
        accepted = np.array([arrays.accepted(ask.vendor, ask.selector) for ask in asks], bool)
        cards = np.array([ask.count * _share(ask, arrays) for ask in asks], np.float32)
        # The CPU and the memory that these pods take, on average, for each whole card that they use.
        self.appetite: Floats = np.maximum(counts @ hosts / max(float(counts @ cards), 1e-3), 1e-6)[:, None]

        kept, asks = slice(_MOST_GROUPS), asks[:_MOST_GROUPS]
        self.weights: Floats = counts[kept] / max(counts[kept].sum(), 1)
        self.accepted = accepted.reshape(len(groups), len(arrays.kinds) + 1)[kept]
        self.cpu, self.host_memory = hosts[kept, :1], hosts[kept, 1:]
        self.count = _column(ask.count for ask in asks)
        self.cores = _column(ask.cores for ask in asks)
        self.memory = _column(ask.memory for ask in asks)
        self.percent = _column(0 if ask.memory else ask.percent for ask in asks)


def _column(values: Iterable[int]) -> Floats:
    return np.fromiter(values, np.float32)[:, None]


def _share(ask: Ask, arrays: NodeArrays) -> float:
    """Of a typical card."""
    if not ask.memory:
        return ask.percent / 100 or 1
    smallest, largest = arrays.smallest.get(ask.vendor), arrays.largest.get(ask.vendor)
    return min(2 * ask.memory / max(smallest.memory + largest.memory, 1), 1) if smallest and largest else 1
