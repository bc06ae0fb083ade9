"""Chooses cards by how well they are connected to each other."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import comb

from tonnage.model.devices import Card

Links = Mapping[str, Mapping[str, int]]

# Covers every choice among 12 cards. Past it, a filter would stall the cluster to find the very best.
_MAX_SUBSETS = 1000


def best_connected(groups: Sequence[Sequence[Card]], count: int, links: Links) -> list[Sequence[Card]]:
    """Best first. A lone card is the worst connected, which leaves good links to pods that use them."""

    def pull(card: Card, others: Iterable[Card]) -> int:
        scores = links.get(card.id, {})
        return sum(scores.get(other.id, 0) for other in others if other is not card)

    def grown(seed: Card, group: Sequence[Card]) -> list[Card]:
        chosen, pulls = [seed], {card: pull(card, [seed]) for card in group if card is not seed}
        while len(chosen) < count:
            chosen.append(best := max(pulls, key=pulls.__getitem__))
            pulls = {card: total + pull(card, [best]) for card, total in pulls.items() if card is not best}
        return chosen

    if count == 1:
        cards = [card for group in groups for card in group]
        return [[card] for card in sorted(cards, key=lambda card: pull(card, cards))]
    subsets: list[Sequence[Card]] = []
    for group in groups:
        if comb(len(group), count) <= _MAX_SUBSETS:
            subsets += combinations(group, count)
        else:
            subsets += (grown(seed, group) for seed in group)
    return sorted(subsets, key=lambda subset: -sum(pull(card, subset) for card in subset))
