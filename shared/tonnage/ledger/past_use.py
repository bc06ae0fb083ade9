"""Keeps each queue's past use: the average of what it has borrowed, in which older use counts less."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite

from tonnage.model.queue import CARD, PastUse

_FORMAT = 1
# Weights follow an average only once it has moved by this part, so that shares do not flicker.
_STEP = 0.02
_MOST_CARDS = 10**7


@dataclass
class PastUses:
    """The averages by queue, in billionths of a card. Times are Unix seconds."""

    half_life: float
    # As the division of the fleet is to see them.
    counted: dict[str, int] = field(default_factory=dict)
    _averages: dict[str, float] = field(default_factory=dict)
    _borrowed: Mapping[str, int] = field(default_factory=dict)
    _at: float | None = None

    def restore(self, queue: str, record: PastUse | None, now: float) -> None:
        """Go on from what an earlier writer stored. A record of another version counts as absent."""
        self._averages.pop(queue, None)
        self._borrowed = {name: amount for name, amount in self._borrowed.items() if name != queue}
        if record and record.version == _FORMAT and isfinite(record.cards) and 0 < record.cards < _MOST_CARDS:
            self._averages[queue] = record.cards * CARD * self._decay(now - record.at)

    def record(self, queue: str) -> PastUse:
        """Return what to store for the next writer."""
        return PastUse(_FORMAT, round(self._averages.get(queue, 0) / CARD, 6), int(self._at or 0))

    def drift(self, queue: str, stored: PastUse | None) -> float:
        """Return by how many cards a new writer would be wrong if it went on from a stored record."""
        restored = stored.cards * self._decay((self._at or 0) - stored.at) if stored else 0
        return abs(self._averages.get(queue, 0) / CARD - restored)

    def advance(self, borrowed: Mapping[str, int], now: float) -> None:
        """Count the time since the last call. `borrowed` has every queue, with what it now borrows."""
        kept, counted = self._decay(0 if self._at is None else now - self._at), {}
        self._averages = {
            queue: kept * self._averages.get(queue, 0) + (1 - kept) * self._borrowed.get(queue, 0)
            for queue in borrowed
        }
        for queue, average in self._averages.items():
            last = self.counted.get(queue, 0)
            counted[queue] = int(average) if abs(average - last) > _STEP * last else last
        self.counted, self._borrowed, self._at = counted, borrowed, now

    def _decay(self, seconds: float) -> float:
        return float(0.5 ** (max(seconds, 0) / self.half_life))
