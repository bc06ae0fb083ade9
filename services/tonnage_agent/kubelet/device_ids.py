"""The device ids that the kubelet sees, and their relation to cards and NUMA nodes.

The kubelet counts whole devices, so it is shown each card once for each slot, as `<card>-<n>`.
"""

from collections.abc import Iterable, Mapping, Sequence

from tonnage.model.devices import Card
from tonnage_agent.cards.scan import NO_NUMA

Cards = Mapping[str, Card]


def device_ids_of(card: Card) -> list[str]:
    """Return a device id for each of the card's slots."""
    return [f"{card.id}-{slot}" for slot in range(card.slots)]


def card_of(device_id: str) -> str:
    """Return the id of the card that a device id stands for."""
    return device_id.rpartition("-")[0]


def cards_of(device_ids: Iterable[str], cards: Cards) -> list[Card]:
    """Return the cards that the device ids stand for."""
    named = set(map(card_of, device_ids))
    return [card for card in cards.values() if card.id in named]


def cards_on_same_numa_nodes(device_ids: Iterable[str], cards: Cards) -> list[Card]:
    """Return every card that shares a NUMA node with one of the devices."""
    nodes = {card.numa for card in cards_of(device_ids, cards)}
    return [card for card in cards.values() if card.numa in nodes]


def is_numa_aligned(granted: Iterable[str], candidates: Sequence[Card], cards: Cards) -> bool:
    """Return whether the granted cards are on the candidates' NUMA nodes. An unknown node matches any."""
    nodes = {card.numa for card in candidates}
    return NO_NUMA in nodes or all(cards[id_].numa in {*nodes, NO_NUMA} for id_ in granted if id_ in cards)


def preferred_device_ids(
    granted: Sequence[str], available: Sequence[str], required: Sequence[str], size: int, cards: Cards
) -> list[str]:
    """Return `size` device ids: the required ones, and then one for each granted card.

    That one is on the card itself if possible, or else on the card's NUMA node, or else anywhere.
    """
    chosen = list(required)
    free = sorted(set(available) - set(required))
    numa = {card.id: card.numa for card in cards.values()}
    covered = set(map(card_of, required))
    for card in [card for card in granted if card not in covered][: max(size - len(chosen), 0)]:
        if free:
            ranks = [(card_of(id_) != card, numa.get(card_of(id_)) != numa.get(card)) for id_ in free]
            chosen.append(free.pop(ranks.index(min(ranks))))
    return chosen + free[: max(size - len(chosen), 0)]
