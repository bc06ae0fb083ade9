"""Every node's free capacity in NumPy arrays, to rule out and rank thousands of nodes at once."""

from collections.abc import Collection, Iterator
from itertools import repeat

import numpy as np
from msgspec.structs import replace

from tonnage.model.charge import Loads
from tonnage.model.devices import IDLE, Ask, Card, Demand, Inventory, Load
from tonnage.vendors.tariff import enlarge

_VENDOR, _SIZE, _MEMORY, _CORES, _SLICES = range(5)


class Table:
    """Row 0 stays empty and stands for every node without cards."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._inventories: dict[str, Inventory] = {}
        self._names = [""]
        self._vacant: list[int] = []
        self._vendor_codes: dict[str, int] = {}
        # By column, card and row. A card that takes no more pods has vendor code 0.
        self._cards = np.zeros((5, 1, 16), np.int64)
        self._scores = np.zeros(16)
        self.largest: dict[str, Card] = {}  # by vendor, of all the cards that there have been
        self._smallest: dict[str, Card] = {}
        self._stacking: set[str] = set()

    def update(self, name: str, inventory: Inventory | None, loads: Loads) -> None:
        if inventory is None:
            self._inventories.pop(name, None)
            if (row := self._rows.pop(name, None)) is not None:
                self._cards[:, :, row] = 0
                self._vacant.append(row)
            return
        row = self._row(name, len(inventory.cards))
        if self._inventories.get(name) is not inventory:
            self._inventories[name] = inventory
            self._note_sizes(inventory)
        values, used, total = [], IDLE, IDLE
        for card in inventory.cards:
            load = loads.get(card.id, IDLE)
            is_open = card.healthy and not card.cordoned and load.slots < card.slots
            code = self._vendor_codes.setdefault(card.vendor, len(self._vendor_codes) + 1) if is_open else 0
            # An instance can have fewer cores than were asked for.
            cores, slices = (100, card.slots - load.slots) if card.stacks else (card.cores - load.cores, 1)
            values.append((code, card.memory, card.memory - load.memory, cores, slices))
            used, total = used + load, total + Load(card.slots, card.memory, card.cores)
        self._cards[:, :, row] = 0
        self._cards[:, : len(values), row] = np.array(values).T
        self._scores[row] = _node_score(used, total)

    def least(self, ask: Ask) -> Ask:
        """With the amounts that it would be granted on any card, at the least."""
        card = self._smallest.get(ask.vendor)
        cores = 0 if ask.vendor in self._stacking else ask.cores
        return replace(ask, memory=ask.memory_on(card) if card else ask.memory, cores=cores)

    def score(self, name: str) -> float:
        return float(self._scores[self._rows.get(name, 0)])

    def rank(self, demand: Demand, offered: Collection[str]) -> Iterator[str]:
        """The offered nodes that might fit, best first. One that fits is never left out."""
        possible = np.zeros(len(self._scores), bool)
        possible[np.fromiter(map(self._rows.get, offered, repeat(0)), np.intp, len(offered))] = True
        cards = self._cards
        for ask in demand.asks:
            memory = ask.memory or cards[_SIZE] * ask.percent // 100
            roomy = (cards[_MEMORY] >= memory) & (cards[_CORES] >= ask.cores)
            roomy &= cards[_VENDOR] == self._vendor_codes.get(ask.vendor, -1)
            possible &= (roomy * cards[_SLICES]).sum(axis=0) >= ask.count
        rows = np.flatnonzero(possible)
        if not rows.size:
            return
        keys = self._scores[rows] if demand.policy.node == "spread" else -self._scores[rows]
        # The best node nearly always fits, so the rest are sorted only if it does not.
        yield self._names[rows[keys.argmin()]]
        for row in rows[keys.argsort(kind="stable")[1:]].tolist():
            yield self._names[row]

    def _note_sizes(self, inventory: Inventory) -> None:
        enlarge(self.largest, inventory.cards)
        for card in inventory.cards:
            if card.memory < self._smallest.setdefault(card.vendor, card).memory:
                self._smallest[card.vendor] = card
            if card.stacks:
                self._stacking.add(card.vendor)

    def _row(self, name: str, cards: int) -> int:
        if name not in self._rows:
            if not self._vacant:
                self._vacant.append(len(self._names))
                self._names.append("")
            row = self._rows[name] = self._vacant.pop()
            self._names[row] = name
        _, width, height = self._cards.shape
        taller = height if len(self._names) > height else 0
        if taller or cards > width:
            self._cards = np.pad(self._cards, ((0, 0), (0, max(cards - width, 0)), (0, taller)))
            self._scores = np.pad(self._scores, (0, taller))
        return self._rows[name]


def _node_score(used: Load, total: Load) -> float:
    shares = (used.slots, total.slots), (used.cores, total.cores), (used.memory, total.memory)
    return 10 * sum(part / whole for part, whole in shares if whole)
