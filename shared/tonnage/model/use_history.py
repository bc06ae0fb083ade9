"""Turns samples of a slice's use into its peaks, its mean and its idleness."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tonnage.model.use import SliceUse

# A mark is worked out from two clocks, so it varies a little. Within this, it is not written again.
_MARK_TOLERANCE_SECONDS = 120


@dataclass(slots=True)
class _Cores:
    """The samples of a slice's cores that make up one report."""

    total: float = 0
    count: int = 0
    hidden: bool = False
    reported: bool = False

    @property
    def mean(self) -> float | None:
        return _unless_hidden(round(self.total / self.count, 1), self.hidden) if self.count else None


@dataclass(slots=True)
class UseHistory:
    """What has been seen of one slice. Times are in seconds, on any clock that never steps."""

    observed_since: float
    # When its present run of samples without any computing began.
    quiet_since: float | None = None
    peak_memory: int = 0
    peak_cores: float | None = None
    _memory: int = 0
    _cores: _Cores = field(default_factory=_Cores)
    _ever_hidden: bool = False

    def add(self, now: float, memory: int, cores: float | None, *, quiet: bool, hidden: bool = False) -> None:
        """Take one sample.

        `quiet` means that the slice certainly did not compute since the last one. `hidden` means that its
        card did, and that the slice's part of that is unknown.
        """
        if self._cores.reported:
            self._cores = _Cores()
        self._cores.hidden |= hidden
        self._ever_hidden |= hidden
        self._memory, self.peak_memory = memory, max(self.peak_memory, memory)
        if cores is not None:
            self._cores.total += cores
            self._cores.count += 1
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
        """Return the slice's part of a report. The next sample begins a new mean."""
        self._cores.reported = True
        return SliceUse(
            pod,
            container,
            card,
            memory=self._memory,
            cores=self._cores.mean,
            peak_memory=self.peak_memory,
            peak_cores=_unless_hidden(self.peak_cores, self._ever_hidden),
            observed_seconds=int(now - self.observed_since),
            idle_seconds=self.idle_seconds(now, idle_after),
        )


def _unless_hidden(cores: float | None, hidden: bool) -> float | None:
    """Return None for a 0 beside hidden work. Such a slice may be measured only while its card rests."""
    return None if hidden and not cores else cores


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
