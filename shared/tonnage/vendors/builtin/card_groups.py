"""Selection rules for cards that come in groups (`Card.group`), such as the dies of one board."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from tonnage.model.devices import Card, Grant


def by_group(cards: Iterable[Card]) -> dict[str, list[Card]]:
    """Return the cards by their group. Those in no group are under ""."""
    groups: dict[str, list[Card]] = {}
    for card in cards:
        groups.setdefault(card.group, []).append(card)
    return groups


def sets_from_largest_groups(groups: Sequence[Sequence[Card]], count: int) -> Iterable[Sequence[Card]]:
    """Yield, from each list of candidates, the `count` cards that span the fewest card groups.

    Nothing is yielded for a single card, which spans one group wherever it is.
    """
    for cards in groups:
        if 1 < count <= len(cards) and all(card.group for card in cards):
            largest_first = sorted(by_group(cards).values(), key=len, reverse=True)
            yield [card for group in largest_first for card in group][:count]


def cohesion(grants: Sequence[Grant], cards: Iterable[Card]) -> float:
    """Return the fraction of each container's cards that are in its largest group, summed over containers."""
    group_of = {card.id: card.group for card in cards}
    if not all(group_of[grant.card] for grant in grants):
        return 0
    sizes = [
        Counter(group_of[grant.card] for grant in container_grants).values()
        for _, container_grants in groupby(grants, key=lambda grant: grant.container)
    ]
    return sum(max(group_sizes) / sum(group_sizes) for group_sizes in sizes)
