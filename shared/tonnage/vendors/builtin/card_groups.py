"""For cards that come in groups, such as the dies of one board."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from tonnage.model.devices import Card, Grant


def by_group(cards: Iterable[Card]) -> dict[str, list[Card]]:
    groups: dict[str, list[Card]] = {}
    for card in cards:
        groups.setdefault(card.group, []).append(card)
    return groups


def from_largest(groups: Sequence[Sequence[Card]], count: int) -> Iterable[Sequence[Card]]:
    """Cards that span as few groups as can be. One card spans one group wherever it is."""
    for cards in groups:
        if 1 < count <= len(cards) and all(card.group for card in cards):
            largest_first = sorted(by_group(cards).values(), key=len, reverse=True)
            yield [card for group in largest_first for card in group][:count]


def cohesion(grants: Sequence[Grant], cards: Iterable[Card]) -> float:
    """Summed over containers: the share of its cards that its largest group has."""
    group_of = {card.id: card.group for card in cards}
    if not all(group_of[grant.card] for grant in grants):
        return 0
    sizes = [
        Counter(group_of[grant.card] for grant in own).values()
        for _, own in groupby(grants, key=lambda grant: grant.container)
    ]
    return sum(max(each) / sum(each) for each in sizes)
