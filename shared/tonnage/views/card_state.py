"""Whether a card is in service and whether it is full, as every command and the console judge it."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tonnage.api.feed import NodeAccount
from tonnage.model.devices import NO_LOAD, NO_PLUGIN, Card, Load

CardState = Literal[
    "ok", "cordoned", "node-cordoned", "node-not-ready", "no-plugin", "unhealthy", "overbooked", "missing"
]

_NO_CARD = Card("", "", -1, 0, 0, 0, "(no longer listed)", 0, "", healthy=False, cordoned=False)


class JudgedCard(NamedTuple):
    """One card of a node, with what claims hold of it."""

    id: str
    card: Card  # of no size, if the node no longer lists it
    load: Load
    state: CardState
    full: bool  # it can take no further slice

    @property
    def model(self) -> str:
        """The name under which it is added up."""
        return self.card.type or self.card.vendor


def judge_cards(node: NodeAccount) -> Iterator[JudgedCard]:
    """Yield each card that the node lists, and then any unlisted card that pods still hold."""
    listed = node.inventory.by_id if node.inventory else {}
    cordoned = bool(node.inventory and node.inventory.unschedulable)
    out_of_slots = _vendors_out_of_slots(node)
    for id_ in (*listed, *sorted(node.used.keys() - listed.keys())):
        card, load = listed.get(id_, _NO_CARD), node.used.get(id_, NO_LOAD)
        full = _is_full(card, load) or card.vendor in out_of_slots
        yield JudgedCard(id_, card, load, _state(card, load, node_cordoned=cordoned), full)


def _state(card: Card, load: Load, *, node_cordoned: bool) -> CardState:
    """Return the card's state. Where several apply, return the one that most needs attention."""
    if card is _NO_CARD:
        return "missing"
    if load.exceeds(card):
        return "overbooked"
    if card.failed:
        return "unhealthy"
    if card.closed:
        return "no-plugin" if card.closed == NO_PLUGIN else "node-not-ready"
    return "cordoned" if card.cordoned else "node-cordoned" if node_cordoned else "ok"


def _is_full(card: Card, load: Load) -> bool:
    return 0 < card.memory <= load.memory or 0 < card.cores <= load.cores or 0 < card.slots <= load.slots


def _vendors_out_of_slots(node: NodeAccount) -> set[str]:
    """Return the vendors whose slots the kubelet has all handed out, though the cards may have more."""
    if node.inventory is None:
        return set()
    taken = Counter[str]()
    for card in node.inventory.cards:
        taken[card.vendor] += node.used.get(card.id, NO_LOAD).slots
    return {vendor for vendor, slots in node.inventory.allocatable.items() if 0 < slots <= taken[vendor]}
