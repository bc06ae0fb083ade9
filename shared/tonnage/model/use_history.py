"""Turns samples of a slice's use into its peaks, its mean and its idleness."""

from collections.abc import Sequence
from dataclasses import dataclass

from tonnage.model.use import SliceUse

# A mark is worked out from two clocks, so it varies a little. Within this, it is not written again.
_MARK_TOLERANCE_SECONDS = 120


@dataclass(slots=True)
class UseHistory:
    """What has been seen of one slice. Times are in seconds, on any clock that never steps."""

    observed_since: float
    # When its present run of samples without any computing began.
    quiet_since: float | None = None
    peak_memory: int = 0
    peak_cores: float | None = None
    _memory: int = 0
    # The samples of its cores since the last report.
    _cores_sum: float = 0
    _cores_count: int = 0

    def add(self, now: float, memory: int, cores: float | None, *, quiet: bool) -> None:
        """Take one sample. `quiet` means that the slice certainly did not compute since the last one."""
        self._memory, self.peak_memory = memory, max(self.peak_memory, memory)
        if cores is not None:
            self._cores_sum, self._cores_count = self._cores_sum + cores, self._cores_count + 1
            self.peak_cores = max(self.peak_cores or 0, cores)
        if not quiet:
            self.quiet_since = None
        elif self.quiet_since is None:
            self.quiet_since = now

    def idle_seconds(self, now: float, idle_after: float) -> int:
        """Return for how long the slice has been quiet, or 0 if that is less than `idle_after`."""
        quiet = 0 if self.quiet_since is None else now - self.quiet_since
        return int(quiet) if quiet >= idle_after else 0

    def take_report(self, pod: str, container: str, card: str, now: float, idle_after: float) -> SliceUse:
        """Return the slice's part of a report, and begin the mean for the next one."""
        cores = round(self._cores_sum / self._cores_count, 1) if self._cores_count else None
        self._cores_sum, self._cores_count = 0, 0
        return SliceUse(
            pod,
            container,
            card,
            memory=self._memory,
            cores=cores,
            peak_memory=self.peak_memory,
            peak_cores=self.peak_cores,
            observed_seconds=int(now - self.observed_since),
            idle_seconds=self.idle_seconds(now, idle_after),
        )


def idle_mark(idle_seconds: Sequence[int], unix_time: float, current: str | None) -> str | None:
    """Return what a pod's `tonnage.io/idle-since` should be, or None if it should have none.

    `idle_seconds` has an item for each of the pod's slices, with 0 for one that is busy or not measured.
    """
    if not idle_seconds or not all(idle_seconds):
        return None
    since = max(int(unix_time) - min(idle_seconds), 1)
    readable = current is not None and current.isascii() and current.isdecimal() and len(current) < 20
    if readable and abs(int(current or 0) - since) <= _MARK_TOLERANCE_SECONDS:
        return current
    return str(since)
