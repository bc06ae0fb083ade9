"""The four amounts that are counted, and what they are counted by."""

from collections.abc import Iterable, Sequence
from operator import add

DAY = 86_400_000

# A namespace, a queue and a model.
Key = tuple[str, str, str]
# Card-milliseconds: granted, the part of that whose use was measured, compute used, and memory used.
Amounts = Sequence[float]
Totals = dict[Key, Amounts]
# A start and an end.
Interval = tuple[int, int]


def add_to(totals: Totals, rows: Iterable[tuple[Key, Amounts]]) -> Totals:
    """Add rows to `totals`, and return it."""
    for key, amounts in rows:
        earlier = totals.get(key)
        totals[key] = amounts if earlier is None else tuple(map(add, earlier, amounts))
    return totals


def joined(intervals: Iterable[Interval], most: int) -> list[Interval]:
    """Return the intervals in order, with those that touch made one. Past `most`, the last are made one."""
    result: list[Interval] = []
    for start, end in sorted(intervals):
        if result and (start <= result[-1][1] or len(result) == most):
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result


def clipped(intervals: Iterable[Interval], start: int, end: int) -> list[Interval]:
    """Return the parts of the intervals that lie between `start` and `end`."""
    return [(max(a, start), min(b, end)) for a, b in intervals if max(a, start) < min(b, end)]
