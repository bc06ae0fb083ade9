"""Decides what to store next, so that each moment is counted once, by whichever replica.

Every write stores a mark with the totals: its number, and the time that has been counted up to. The next
write goes to the record of that time's day, on the condition that the record has not changed. So two replicas
that would count the same time write the same object, and Kubernetes accepts only one.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tonnage_view.usage.core.amounts import DAY, Interval, Totals
from tonnage_view.usage.core.periods import LONG_AGO, SHORTEST_GAP, Backlog, summed

# A clock that is wrong by years must not fill every kept day.
MAX_CATCH_UP = 31 * DAY
# The API server gives its time in whole seconds.
_CLOCK_TOLERANCE = 2000


class Mark(NamedTuple):
    """How far the totals go. Of all records' marks, the greatest is the latest."""

    sequence: int
    until: int  # a server time


@dataclass(frozen=True)
class Write:
    """An addition to one day's record. Times are the server's."""

    start: int
    totals: Totals
    gaps: list[Interval]
    mark: Mark

    @property
    def day(self) -> int:
        """The day, counted from 1970."""
        return self.start // DAY


class Progress:
    """Which part of a replica's backlog is stored."""

    def __init__(self, backlog: Backlog) -> None:
        self.mark: Mark | None = None
        self._backlog = backlog
        self._stored_until = LONG_AGO  # a local time
        # The last write that this replica planned, and the local time that it reaches.
        self._planned: tuple[Write, int] | None = None

    @property
    def is_caught_up(self) -> bool:
        """Whether all of the backlog is stored."""
        return not self._backlog.periods

    def see(self, mark: Mark | None, now: int, offset: int) -> Write | None:
        """Take note of the latest stored mark, and return this replica's write if the mark is its own."""
        own = None
        if mark is None:
            reached = now if self._stored_until == LONG_AGO else self._stored_until
        elif mark == self.mark:
            return None
        elif self._planned and self._planned[0].mark == mark:
            (own, reached), self._planned = self._planned, None
        else:
            reached = mark.until - offset
        # The mark was written since the last look, whatever the server's clock has done.
        self.mark, self._stored_until = mark, min(max(reached, self._stored_until), now)
        self._backlog.drop_until(self._stored_until)
        return own

    def plan(self, offset: int) -> Write | None:
        """Return the write that follows the mark last seen, or None if all is stored. It ends by midnight."""
        periods, begin = self._backlog.periods, self._stored_until
        if not periods or begin == LONG_AGO:
            return None
        sequence, start = self.mark or (0, begin + offset)
        last, shift = periods[-1].end, start - begin
        if last - begin > MAX_CATCH_UP + DAY:
            end, totals = last - MAX_CATCH_UP, {}
            gaps = [(start, end + shift)]
        else:
            end = min(last, begin + DAY - start % DAY)
            counted = summed(periods, begin, end)
            totals, gaps = counted.totals, [(a + shift, b + shift) for a, b in counted.gaps]
        until = end + shift
        # A step of the server's clock moves the mark, and adds nothing to the totals.
        if end == last and abs(offset - shift) > _CLOCK_TOLERANCE:
            gaps += [(until, end + offset)] if offset - shift > SHORTEST_GAP else []
            until = end + offset
        self._planned = Write(start, totals, gaps, Mark(sequence + 1, until)), end
        return self._planned[0]
