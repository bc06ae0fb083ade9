"""Every node's free capacity in NumPy arrays, with one row for each node."""

from functools import reduce
from operator import and_

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.model.charge import Loads
from tonnage.model.devices import NO_LOAD, Ask, Card, Inventory, Selector
from tonnage.model.host import HostResources
from tonnage.placement import rules
from tonnage.vendors.quota_charges import update_largest_cards

# The columns of `NodeArrays.cards`: a card's kind and its whole memory; its free memory and free cores;
# how many slices one container could have of it; and its free slots.
KIND, SIZE, MEMORY, CORES, SLICES, SLOTS = range(6)
Rows = NDArray[np.intp]

_UNKNOWN = HostResources(2**31, 2**31)
# Plugins choose these names. Past this many, the rest are told apart only by the exact fit.
_MAX_KINDS = 1024
# For no more rows than this, a loop is faster than calls into NumPy.
_FEW_ROWS = 8


class NodeArrays:
    """The arrays, which are updated in place. Row 0 stays empty, and stands for every node without cards.

    A kind of card is a vendor, a model and a mode, which is all that the arrays know of a pod's selector.
    """

    def __init__(self, cards_a_node: int = 1) -> None:
        self.rows: dict[str, int] = {}
        self.names = [""]
        # By column, card and row. A card that takes no more pods is of kind 0.
        self.cards = np.zeros((6, cards_a_node, 16), np.int64)
        self.hosts = np.zeros((2, 16), np.float32)  # free CPU and memory
        self.fullness = np.zeros(16)  # from 0 to 30
        self.versions = np.zeros(16, np.int64)  # by row; rises at each update
        self.largest: dict[str, Card] = {}  # by vendor, of all the cards that there have been
        self.smallest: dict[str, Card] = {}
        self.mig_vendors: set[str] = set()
        # By vendor, type and mode: its number, counted from 1, and a card that stands for it.
        self.kinds: dict[tuple[str, ...], tuple[int, Card]] = {}
        # By node: its cards, their kinds, and their slots, cores and memory in all.
        self._inventories: dict[str, tuple[Inventory, list[int], list[int]]] = {}
        self._free_rows: list[int] = []

    def copy(self) -> "NodeArrays":
        """Return arrays that later updates of these do not reach."""
        twin = NodeArrays()
        # Every attribute is a flat container or an array.
        vars(twin).update({name: value.copy() for name, value in vars(self).items()})
        return twin

    def empty_like(self) -> "NodeArrays":
        """Return arrays without nodes, which number the kinds of card and know their sizes as these do."""
        empty = NodeArrays(self.cards.shape[1])
        empty.kinds, empty.mig_vendors = self.kinds.copy(), self.mig_vendors.copy()
        empty.largest, empty.smallest = self.largest.copy(), self.smallest.copy()
        return empty

    def update(
        self, name: str, inventory: Inventory | None, loads: Loads, host: HostResources | None = None
    ) -> None:
        """Rewrite a node's row. A node with no inventory gives up its row, and `host` is None if unknown."""
        if inventory is None:
            self._inventories.pop(name, None)
            if (row := self.rows.pop(name, None)) is not None:
                self.cards[:, :, row] = 0
                self.versions[row] += 1
                self._free_rows.append(row)
            return
        row = self._row(name, len(inventory.cards))
        if name not in self._inventories or self._inventories[name][0] is not inventory:
            sizes = zip(*((card.slots, card.cores, card.memory) for card in inventory.cards), strict=True)
            self._inventories[name] = inventory, list(map(self._kind, inventory.cards)), list(map(sum, sizes))
            self.cards[:, :, row] = 0
            self._record_sizes(inventory)
        values, slots, cores, memory = [], 0, 0, 0
        _, kinds, total = self._inventories[name]
        for card, kind in zip(inventory.cards, kinds, strict=True):
            load = loads.get(card.id, NO_LOAD)
            spare = card.slots - load.slots
            is_open = card.healthy and not card.cordoned and spare > 0
            # A MIG instance can have fewer cores than were asked for.
            free, slices = (100, spare) if card.is_mig else (card.cores - load.cores, 1)
            values.append((kind * is_open, card.memory, card.memory - load.memory, free, slices, spare))
            slots, cores, memory = slots + load.slots, cores + load.cores, memory + load.memory
        self.cards[:, : len(values), row].T[:] = values
        self.hosts[0, row], self.hosts[1, row] = (host or _UNKNOWN).cpu, (host or _UNKNOWN).memory
        shares = zip((slots, cores, memory), total, strict=True)
        self.fullness[row] = 10 * sum(part / whole for part, whole in shares if whole)
        self.versions[row] += 1

    def mark_possible(self, asks: tuple[Ask, ...], rows: Rows, possible: NDArray[np.bool_]) -> None:
        """Set `possible` at each of `rows` to whether the row might have the slices for every ask."""
        if len(rows) > _FEW_ROWS or len(asks) > 1:
            cards = self.cards.take(rows, 2)
            enough = ((self.has_room(ask, cards) * cards[SLICES]).sum(0) >= ask.count for ask in asks)
            possible[rows] = reduce(and_, enough)
            return
        ask, accepted = asks[0], self._accepted(asks[0].vendor, asks[0].selector)
        for row in rows.tolist():
            found = 0
            for kind, size, memory, cores, slices, _ in self.cards[:, :, row].T.tolist():
                if cores >= ask.cores and memory >= (ask.memory or size * ask.percent // 100):
                    found += slices * accepted[kind]
            possible[row] = found >= ask.count

    def has_room(self, ask: Ask, cards: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each card might take one slice, by card and row, for some rows of `self.cards`."""
        room: NDArray[np.bool_] = self.accepted(ask.vendor, ask.selector)[cards[KIND]]
        room &= cards[MEMORY] >= (ask.memory or cards[SIZE] * ask.percent // 100)
        room &= cards[CORES] >= ask.cores
        return room

    def accepted(self, vendor: str, selector: Selector) -> NDArray[np.bool_]:
        """Return whether a selector might accept a card of each kind."""
        return np.array(self._accepted(vendor, selector))

    def _accepted(self, vendor: str, selector: Selector) -> list[bool]:
        kinds = (
            card.vendor == vendor and (len(key) == 1 or rules.type_accepted(card, selector))
            for key, (_, card) in self.kinds.items()
        )
        return [False, *kinds]

    def _kind(self, card: Card) -> int:
        """Return the number of a card's kind, which is added if it is new."""
        key: tuple[str, ...] = card.vendor, card.type, card.mode
        if key not in self.kinds and len(self.kinds) >= _MAX_KINDS:
            key = (card.vendor,)
        if key not in self.kinds:
            self.kinds[key] = len(self.kinds) + 1, replace(card, profiles=())
        return self.kinds[key][0]

    def _record_sizes(self, inventory: Inventory) -> None:
        update_largest_cards(self.largest, inventory.cards)
        for card in inventory.cards:
            if card.memory < self.smallest.setdefault(card.vendor, card).memory:
                self.smallest[card.vendor] = card
            if card.is_mig:
                self.mig_vendors.add(card.vendor)

    def _row(self, name: str, cards: int) -> int:
        """Return a node's row, first growing the arrays if they lack rows or places for this many cards."""
        if name not in self.rows:
            if not self._free_rows:
                self._free_rows.append(len(self.names))
                self.names.append("")
            row = self.rows[name] = self._free_rows.pop()
            self.names[row] = name
        _, width, height = self.cards.shape
        more_rows = height if len(self.names) > height else 0
        if more_rows or cards > width:
            self.cards = np.pad(self.cards, ((0, 0), (0, max(cards - width, 0)), (0, more_rows)))
            self.hosts = np.pad(self.hosts, ((0, 0), (0, more_rows)))
            self.fullness = np.pad(self.fullness, (0, more_rows))
            self.versions = np.pad(self.versions, (0, more_rows))
        return self.rows[name]
