"""The kubelet counts whole devices, so it is shown each card once for each slot, as `<card>-<n>`."""

from collections.abc import Iterable, Mapping, Sequence

from tonnage.model.devices import Card
from tonnage_agent.cards.scan import NO_NUMA

Cards = Mapping[str, Card]


def device_ids_of(card: Card) -> list[str]:
    return [f"{card.id}-{slot}" for slot in range(card.slots)]


def card_of(replica: str) -> str:
    return replica.rpartition("-")[0]


def cards_of(replicas: Iterable[str], cards: Cards) -> list[Card]:
    named = set(map(card_of, replicas))
    return [card for card in cards.values() if card.id in named]


def cards_on_same_numa_nodes(replicas: Iterable[str], cards: Cards) -> list[Card]:
    """Every card on the replicas' NUMA nodes."""
    nodes = {card.numa for card in cards_of(replicas, cards)}
    return [card for card in cards.values() if card.numa in nodes]


def is_numa_aligned(held: Iterable[str], candidates: Sequence[Card], cards: Cards) -> bool:
    """Whether the held cards are on the candidates' NUMA nodes. An unknown node rules nothing out."""
    nodes = {card.numa for card in candidates}
    return NO_NUMA in nodes or all(cards[id_].numa in {*nodes, NO_NUMA} for id_ in held if id_ in cards)


def preferred_device_ids(
    held: Sequence[str], available: Sequence[str], required: Sequence[str], size: int, cards: Cards
) -> list[str]:
    """`size` replicas: the required ones, then one of each held card, or else of its nearest neighbour."""
    chosen = list(required)
    free = sorted(set(available) - set(required))
    numa = {card.id: card.numa for card in cards.values()}
    covered = set(map(card_of, required))
    for card in [card for card in held if card not in covered][: max(size - len(chosen), 0)]:
        if free:
            ranks = [(card_of(r) != card, numa.get(card_of(r)) != numa.get(card)) for r in free]
            chosen.append(free.pop(ranks.index(min(ranks))))
    return chosen + free[: max(size - len(chosen), 0)]
