"""Kunlun's board: two wings of four cards. Each card is linked to its own wing, and to the card across."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations

from tonnage.model.devices import Card

_WING, _BOARD = 4, 8
# For one card, by how many of a wing are free: an odd wing has a card that no pair could use.
_SPARE_FIRST = {1: 0, 3: 1, 2: 2, 4: 3}


def linked_sets(cards: Iterable[Card], count: int) -> Iterator[Sequence[Card]]:
    """Every set that is wired together, starting with those that break up the least."""
    free = {card.index: card for card in cards}
    for board in sorted({index // _BOARD for index in free}):
        places = sorted(index % _BOARD for index in free if index // _BOARD == board)
        for chosen in _on_board(places, count):
            yield [free[board * _BOARD + place] for place in chosen]


def _on_board(free: list[int], count: int) -> Iterator[Sequence[int]]:
    if count == _BOARD == len(free):
        yield free
    if count not in (1, 2, 4):
        return
    wings = [wing for side in (0, 1) if (wing := [place for place in free if place // _WING == side])]
    for wing in sorted(wings, key=lambda wing: _SPARE_FIRST[len(wing)] if count == 1 else len(wing)):
        yield from combinations(wing, count)
    if count > 1:
        columns = [place for place in free if place < _WING and place + _WING in free]
        # Neighbouring columns first, as pairs within a wing are taken.
        some_columns = sorted(combinations(columns, count // 2), key=lambda some: some[0] ^ some[-1])
        across = [[*some, *(place + _WING for place in some)] for some in some_columns]
        yield from sorted(across, key=lambda taken: not _has_pair([p for p in free if p not in taken]))


def _has_pair(places: Sequence[int]) -> bool:
    return any(a // _WING == b // _WING or a % _WING == b % _WING for a, b in combinations(places, 2))


def raggedness(indexes: Collection[int]) -> int:
    """0 for two whole wings, and most for a lone card on each."""
    if not indexes:
        return 1
    left = sum(index < _WING for index in indexes)
    return sum({_WING: 0, 1: 2}.get(size, 1) for size in (left, len(indexes) - left))
