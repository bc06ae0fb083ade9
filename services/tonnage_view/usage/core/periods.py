"""What one replica has counted and not yet seen stored, as a row of periods in local time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tonnage.model.queue import CARD
from tonnage_view.usage.core.amounts import Amounts, Interval, Key, Totals, add_to, clipped, joined

# Before any local time.
LONG_AGO = -(2**60)
# A shorter time without the ledger is within what the totals promise, and is not shown.
SHORTEST_GAP = 60_000
MAX_GAPS = 200
_MAX_PERIODS = 16


@dataclass(frozen=True)
class Followed:
    """A period whose totals are known. A part of it is taken to have its share of them."""

    start: int
    end: int
    totals: Totals
    gaps: Sequence[Interval] = ()

    def rows(self, start: int, end: int) -> Iterator[tuple[Key, Amounts]]:
        """Yield the amounts of a part of the period."""
        if (share := (end - start) / (self.end - self.start)) == 1:
            yield from self.totals.items()
        else:
            for key, amounts in self.totals.items():
                yield key, [amount * share for amount in amounts]


@dataclass(frozen=True)
class Missed:
    """A period in which the ledger was not followed. Only the pods that ran at its end are known."""

    start: int
    end: int
    running: Sequence[tuple[Key, int, int]]  # with when each began, and what it is granted

    def rows(self, start: int, end: int) -> Iterator[tuple[Key, Amounts]]:
        """Yield what each pod was granted in a part of the period. Its use then is unknown."""
        for key, began, granted in self.running:
            if began < end:
                yield key, (granted * (end - max(start, began)) / CARD, 0, 0, 0)


Period = Followed | Missed


def summed(periods: Sequence[Period], start: int, end: int) -> Followed:
    """Return what lies between two times as one period. Nothing before `start` is still to be counted."""
    totals: Totals = {}
    gaps: list[Interval] = []
    for period in periods:
        for part in clipped([(period.start, period.end)], start, end):
            add_to(totals, period.rows(*part))
            if isinstance(period, Followed):
                gaps += clipped(period.gaps, *part)
            elif period.end - part[0] > SHORTEST_GAP:
                gaps.append(part)
    return Followed(start, end, totals, joined(gaps, MAX_GAPS))


class Backlog:
    """The periods that may not be stored yet, oldest first. Each begins where the one before ends."""

    def __init__(self) -> None:
        self.periods: list[Period] = []

    def add(self, period: Period) -> None:
        """Append a period. While nothing can be stored, short periods are made one, to bound the memory."""
        periods = self.periods
        if period.start < period.end:
            periods.append(period)
        if len(periods) > _MAX_PERIODS:
            # The first may reach back without end.
            at = min(range(1, len(periods) - 1), key=lambda n: periods[n + 1].end - periods[n].start)
            periods[at : at + 2] = [summed(periods[at : at + 2], periods[at].start, periods[at + 1].end)]

    def drop_until(self, time: int) -> None:
        """Forget the periods that are stored in full."""
        self.periods = [period for period in self.periods if period.end > time]
