"""The links on a Kunlun board of eight cards, in two halves of four.

Each card is linked to the others in its half, and to the card across from it in the other half.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations

from tonnage.model.devices import Card

_HALF, _BOARD = 4, 8
# The order in which halves give a single card, by how many of their cards are free. A half with an odd
# number has a card that no pair could use.
_SPARE_FIRST = {1: 0, 3: 1, 2: 2, 4: 3}


def linked_sets(cards: Iterable[Card], count: int) -> Iterator[Sequence[Card]]:
    """Yield every linked set of `count` of these cards, starting with those that fragment a board least."""
    free = {card.index: card for card in cards}
    for board in sorted({index // _BOARD for index in free}):
        places = sorted(index % _BOARD for index in free if index // _BOARD == board)
        for chosen in _on_board(places, count):
            yield [free[board * _BOARD + place] for place in chosen]


def _on_board(free: list[int], count: int) -> Iterator[Sequence[int]]:
    """Yield the linked sets among the free places, from 0 to 7, of one board."""
    if count == _BOARD == len(free):
        yield free
    if count not in (1, 2, 4):
        return
    halves = [half for side in (0, 1) if (half := [place for place in free if place // _HALF == side])]
    for half in sorted(halves, key=lambda half: _SPARE_FIRST[len(half)] if count == 1 else len(half)):
        yield from combinations(half, count)
    if count > 1:
        columns = [place for place in free if place < _HALF and place + _HALF in free]
        # Neighbouring columns first, just as neighbours are taken first within a half.
        column_sets = sorted(combinations(columns, count // 2), key=lambda chosen: chosen[0] ^ chosen[-1])
        across = [[*chosen, *(place + _HALF for place in chosen)] for chosen in column_sets]
        yield from sorted(across, key=lambda taken: not _has_pair([p for p in free if p not in taken]))


def _has_pair(places: Sequence[int]) -> bool:
    return any(a // _HALF == b // _HALF or a % _HALF == b % _HALF for a, b in combinations(places, 2))


def fragmentation(indexes: Collection[int]) -> int:
    """Return how unevenly the cards cover a board: 0 for two whole halves, and most for one card on each."""
    if not indexes:
        return 1
    left = sum(index < _HALF for index in indexes)
    return sum({_HALF: 0, 1: 2}.get(size, 1) for size in (left, len(indexes) - left))
