"""The node policy `tight`: how much more GPU a pod would strand on each node, for the recent workload.

Free GPU is stranded for a pod that could not use it: its card is too full, or its node lacks cards, CPU or
memory. That much is fragmentation gradient descent (Weng and others, USENIX ATC 2023). To it is added a part
of the free GPU that the node's CPU or memory could not feed, however the pods came.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import Ask, Role
from tonnage.model.host import HostResources
from tonnage.scheduling.node_arrays import CORES, KIND, MEMORY, SIZE, NodeArrays, Rows
from tonnage.scheduling.workload_profile import Floats, Workload, WorkloadProfile

# Packing is much the same anywhere from 0.1 to 0.5.
_UNFED_WEIGHT = 0.2
# Costs closer than this are a tie, which the node with the least free GPU wins.
_STEP = 1e-4
_CACHED_SHAPES = 256
# Past this many slices, a pod is priced by its first ones.
_MAX_SLICES = 16
# Up to this many cards are measured in one step. More go one card of each node at a time, in less memory.
_CARDS_AT_ONCE = 1024

_Cards = NDArray[np.int64]


class Fragmentation:
    """Measures how much GPU is stranded on each node, and caches that until the node changes."""

    def __init__(self, arrays: NodeArrays, workload: Workload) -> None:
        self._arrays = arrays
        self._workload = workload
        # The workload's profile and the arrays' height, for which all that is cached here holds.
        self._basis: tuple[WorkloadProfile, int] | None = None
        # By a pod's shape, for each row: the cost, and the row's version for which it holds.
        self._costs: BoundedDict[tuple[tuple[Ask, ...], HostResources], tuple[NDArray[np.float64], _Cards]]
        self._costs = BoundedDict(_CACHED_SHAPES)

    def costs(self, asks: tuple[Ask, ...], host: HostResources, rows: Rows) -> NDArray[np.float64]:
        """Return how much more GPU a pod would strand on each of `rows`, in whole cards.

        Only the rows that have changed since a pod of this shape last came are worked out.
        """
        versions = self._arrays.versions
        if self._basis != (basis := (self._workload.profile(), len(versions))):
            self._start_again(*basis)
        cached = self._costs.get((asks, host)) or (np.zeros(len(versions)), np.full(len(versions), -1))
        costs, priced_at = self._costs[asks, host] = cached
        if (stale := rows[priced_at[rows] != versions[rows]]).size:
            costs[stale], priced_at[stale] = self._price(asks, host, stale), versions[stale]
        return costs[rows]

    def _start_again(self, profile: WorkloadProfile, height: int) -> None:
        self._basis, self._profile = (profile, height), profile
        self._costs.clear()
        # By group and row: how many cards would take a pod of the group, and the free GPU on those.
        self._cards_open, self._usable = np.zeros((2, len(self._profile.weights), height), np.float32)
        self._free, self._stranded = np.zeros((2, height), np.float32)
        self._measured_at = np.full(height, -1)

    def _measure_rows(self, rows: Rows) -> None:
        """Work out what is stranded on these rows as they are now."""
        cards = self._arrays.cards.take(rows, 2)
        cards_open, usable = np.zeros((2, len(self._profile.weights), len(rows)), np.float32)
        free = np.zeros(len(rows), np.float32)
        # Usually only a row or two have changed, and the time goes by the number of calls into NumPy.
        at_once = cards.shape[1] if cards[KIND].size <= _CARDS_AT_ONCE else 1
        for first in range(0, cards.shape[1], at_once):
            takes, shares = self._card_offers(cards[:, first : first + at_once])
            cards_open += takes.sum(1, np.float32)
            # NumPy's `sum` rounds differently for one row than for several, and equal nodes must tie.
            usable += (takes * shares).cumsum(1)[:, -1]
            free += shares.cumsum(0)[-1]
        self._cards_open[:, rows], self._usable[:, rows], self._free[rows] = cards_open, usable, free
        self._stranded[rows] = self._stranded_gpu(cards_open, usable, free, self._arrays.hosts[:, rows])
        self._measured_at[rows] = self._arrays.versions[rows]

    def _price(self, asks: tuple[Ask, ...], host: HostResources, rows: Rows) -> NDArray[np.float64]:
        """Return how much the stranded GPU of each row would grow with the pod on it."""
        if (changed := rows[self._measured_at[rows] != self._arrays.versions[rows]]).size:
            self._measure_rows(changed)
        cards_open, usable, free = (
            self._cards_open.take(rows, 1),
            self._usable.take(rows, 1),
            self._free[rows],
        )
        for before_and_after in self._slices(asks, rows):
            takes, shares = self._card_offers(before_and_after)
            usable_shares = takes * shares
            for total, parts in ((cards_open, takes), (usable, usable_shares), (free, shares)):
                total -= parts[..., 0, :]
                total += parts[..., 1, :]
        hosts = self._arrays.hosts[:, rows] - np.array([[host.cpu], [host.memory]], np.float32)
        growth = self._stranded_gpu(cards_open, usable, free, hosts) - self._stranded[rows]
        tie_break = self._free[rows].astype(np.float64) / 1000
        costs: NDArray[np.float64] = _STEP * (np.round(growth / _STEP) + tie_break)
        return costs

    def _slices(self, asks: tuple[Ask, ...], rows: Rows) -> Iterator[_Cards]:
        """Yield, for each slice, the fullest card in each row that would take it: before, and after."""
        lasting = [ask for ask in asks if ask.role is not Role.INIT] or asks[:1]
        cards, every_row, slices_left = self._arrays.cards.take(rows, 2), np.arange(len(rows)), _MAX_SLICES
        for ask in lasting:
            memory = np.broadcast_to(ask.memory or cards[SIZE] * ask.percent // 100, cards[SIZE].shape)
            order = np.where(self._arrays.has_room(ask, cards), cards[MEMORY], np.iinfo(np.int64).max)
            for _ in range(min(ask.count, slices_left)):
                chosen = order.argmin(axis=0)
                order[chosen, every_row] = np.iinfo(np.int64).max
                before_and_after = cards[:, None, chosen, every_row].repeat(2, 1)
                after = before_and_after[:, 1]
                after[MEMORY] -= memory[chosen, every_row]
                after[CORES] -= ask.cores
                # Of a card that is not measured in memory, a pod is taken to use all.
                after[KIND] *= after[SIZE] > 0
                cards[:, chosen, every_row] = after
                slices_left -= 1
                yield before_and_after

    def _card_offers(self, cards: _Cards) -> tuple[NDArray[np.bool_], Floats]:
        """Return, by card and row, whether the card would take a pod of each group, and its free share."""
        profile, shape = self._profile, cards.shape[1:]
        card = cards.reshape(len(cards), -1)
        size, memory, cores = card[SIZE : CORES + 1].astype(np.float32)
        share = np.where(size > 0, np.maximum(memory, 0) / np.maximum(size, 1), 1) * (card[KIND] > 0)
        # The largest percentage that, rounded down as a grant is, would still fit.
        percent = (((card[MEMORY] + 1) * 100 - 1) // np.maximum(card[SIZE], 1)).astype(np.float32)
        takes = profile.accepted.take(card[KIND], 1)
        takes &= memory >= profile.memory
        takes &= percent >= profile.percent
        takes &= cores >= profile.cores
        return takes.reshape(len(takes), *shape), share.reshape(shape)

    def _stranded_gpu(self, cards_open: Floats, usable: Floats, free: Floats, hosts: Floats) -> Floats:
        """Return the free GPU of each row that the workload could not use, in whole cards."""
        profile = self._profile
        runs = (cards_open >= profile.count) & (hosts[0] >= profile.cpu) & (hosts[1] >= profile.host_memory)
        unfed = np.maximum(free - (np.maximum(hosts, 0) / profile.host_per_card).min(axis=0), 0)
        # Not a matrix product, which would wake BLAS's threads.
        served = np.einsum("g,gr->r", profile.weights, usable * runs)
        stranded: Floats = free - served + _UNFED_WEIGHT * unfed
        return stranded
