"""Bounds how often the scheduler runs while work waits, which is what a long replay spends its time on."""

from dataclasses import dataclass

PERIOD_SECONDS = 300
BURST = 100


@dataclass
class Pace:
    """A token bucket: one pass that leaves work waiting for each period, of which `BURST` may be saved up.

    So a short backlog is replayed exactly. In a long one, an arrival or an end waits for up to one period.
    """

    _full_at: float = 0  # when the bucket will be full again

    def spend(self, now: float) -> float:
        """Count one pass, and return the earliest time for the next."""
        self._full_at = max(self._full_at, now) + PERIOD_SECONDS
        return max(self._full_at - BURST * PERIOD_SECONDS, now)
