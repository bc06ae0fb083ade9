"""The recent workload, which the node policy `tight` packs for: a sample of pods in weighted groups."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from tonnage.model.devices import Ask, PodShape
from tonnage.scheduling.node_arrays import NodeArrays

Floats = NDArray[np.float32]

# The work of scoring a node grows with this, and the rarest groups barely move its score.
_MAX_GROUPS = 32


class WorkloadProfile:
    """A sample of pods, grouped by their ask and their CPU, as arrays.

    Each array has one row for each group, to be set against the nodes along the other axis.
    """

    def __init__(self, sample: Iterable[PodShape], arrays: NodeArrays) -> None:
        # By ask and CPU: the host memory of each pod.
        members: defaultdict[tuple[Ask, int], list[int]] = defaultdict(list)
        for shape in sample:
            members[shape.ask, shape.host.cpu].append(shape.host.memory)
        groups = sorted(members, key=lambda group: -len(members[group]))
        counts = np.array([len(members[group]) for group in groups], np.float32)
        hosts = np.array([(group[1], np.mean(members[group])) for group in groups], np.float32).reshape(-1, 2)
        asks = [ask for ask, _ in groups]
        # By group and kind of card; kind 0 stands for no card.
        accepted = np.array([arrays.accepted(ask.vendor, ask.selector) for ask in asks], bool)
        cards = np.array([ask.count * _share_of_card(ask, arrays) for ask in asks], np.float32)
        # The CPU and the memory that these pods take, on average, for each whole card that they use.
        self.host_per_card: Floats = np.maximum(counts @ hosts / max(float(counts @ cards), 1e-3), 1e-6)[
            :, None
        ]

        kept, asks = slice(_MAX_GROUPS), asks[:_MAX_GROUPS]
        self.weights: Floats = counts[kept] / max(counts[kept].sum(), 1)
        self.accepted = accepted.reshape(len(groups), len(arrays.kinds) + 1)[kept]
        self.cpu, self.host_memory = hosts[kept, :1], hosts[kept, 1:]
        self.count = _column(ask.count for ask in asks)
        self.cores = _column(ask.cores for ask in asks)
        self.memory = _column(ask.memory for ask in asks)
        self.percent = _column(0 if ask.memory else ask.percent for ask in asks)


class Workload:
    """The latest sample of pods, and its profile, which is worked out only when a policy wants it."""

    def __init__(self, arrays: NodeArrays) -> None:
        self.sample: Collection[PodShape] = ()
        self._arrays = arrays
        self._profile: WorkloadProfile | None = None
        self._layout = 0, 0  # the arrays' height and kinds of card when the profile was made

    def learn(self, sample: Collection[PodShape]) -> None:
        """Replace the sample."""
        self.sample, self._profile = sample, None

    def profile(self) -> WorkloadProfile:
        """Return the sample's profile. It is the same object until the sample changes or the arrays grow."""
        layout = len(self._arrays.versions), len(self._arrays.kinds)
        if self._profile is None or layout != self._layout:
            self._profile, self._layout = WorkloadProfile(self.sample, self._arrays), layout
        return self._profile


def _column(values: Iterable[int]) -> Floats:
    return np.fromiter(values, np.float32)[:, None]


def _share_of_card(ask: Ask, arrays: NodeArrays) -> float:
    """Return the part of a typical card of its vendor that one slice takes."""
    if not ask.memory:
        return ask.percent / 100 or 1
    smallest, largest = arrays.smallest.get(ask.vendor), arrays.largest.get(ask.vendor)
    return min(2 * ask.memory / max(smallest.memory + largest.memory, 1), 1) if smallest and largest else 1
