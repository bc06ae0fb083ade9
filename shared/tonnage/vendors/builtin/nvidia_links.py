"""Chooses NVIDIA cards by how well they are connected to each other, by NVLink or PCIe."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import comb

from tonnage.model.devices import Card

Links = Mapping[str, Mapping[str, int]]

# Covers every choice among 12 cards. Past it, a filter would stall the cluster to find the very best.
_MAX_SUBSETS = 1000


def best_connected(groups: Sequence[Sequence[Card]], count: int, links: Links) -> list[Sequence[Card]]:
    """Return sets of `count` cards, each from one group, with the best connected first.

    For a single card the worst connected comes first, which leaves good links to pods that use them.
    """

    def link_score(card: Card, others: Iterable[Card]) -> int:
        scores = links.get(card.id, {})
        return sum(scores.get(other.id, 0) for other in others if other is not card)

    def greedy_set(seed: Card, group: Sequence[Card]) -> list[Card]:
        chosen, totals = [seed], {card: link_score(card, [seed]) for card in group if card is not seed}
        while len(chosen) < count:
            chosen.append(best := max(totals, key=totals.__getitem__))
            totals = {
                card: total + link_score(card, [best]) for card, total in totals.items() if card is not best
            }
        return chosen

    if count == 1:
        cards = [card for group in groups for card in group]
        return [[card] for card in sorted(cards, key=lambda card: link_score(card, cards))]
    subsets: list[Sequence[Card]] = []
    for group in groups:
        if comb(len(group), count) <= _MAX_SUBSETS:
            subsets += combinations(group, count)
        else:
            subsets += (greedy_set(seed, group) for seed in group)
    return sorted(subsets, key=lambda subset: -sum(link_score(card, subset) for card in subset))
