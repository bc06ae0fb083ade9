"""Keeps the history of each slice that is measured, from round to round."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tonnage.model.use import SliceUse
from tonnage.model.use_history import UseHistory
from tonnage_agent.use.cache_format import Cache
from tonnage_agent.use.measuring import MIB, Sample

# The driver keeps its samples only for a while, so a longer gap between rounds could hide work.
_MAX_GAP_SECONDS = 60


class SliceHistories:
    """The latest sample of each of the node's slices, and its history. Times are monotonic."""

    def __init__(self, idle_after: float) -> None:
        self._idle_after = idle_after
        self._histories: dict[tuple[str, str], UseHistory] = {}
        self._added_at = 0.0
        self.samples: Sequence[Sample] = ()

    def add(self, samples: Sequence[Sample], paused: Mapping[str, float], now: float) -> None:
        """Take a round's samples, and forget the slices that have gone.

        `paused` has, by container, the Unix time at which its pause began.
        """
        before = {sample.key: sample.memory for sample in self.samples}
        unbroken = now - self._added_at <= _MAX_GAP_SECONDS
        histories = {}
        for sample in samples:
            history = self._histories.get(sample.key)
            if sample.memory is not None:
                history = history or UseHistory(now)
                # To allocate or free memory is work too.
                steady = unbroken and before.get(sample.key) == sample.memory
                quiet = sample.quiet and steady and not _may_be_waiting(sample, paused.get(sample.holder.key))
                history.add(now, -(-sample.memory // MIB), sample.cores, quiet=quiet, hidden=sample.hidden)
            elif history:
                history.quiet_since = None
            if history:
                histories[sample.key] = history
        self.samples, self._histories, self._added_at = samples, histories, now

    def take_report(self, now: float) -> list[SliceUse]:
        """Return the use of each slice that is measured now, and begin the means for the next report."""
        return [
            self._histories[sample.key].take_report(
                sample.holder.pod.uid, sample.holder.container, sample.grant.card, now, self._idle_after
            )
            for sample in self.samples
            if sample.memory is not None
        ]

    def idle_seconds(self, now: float) -> dict[str, list[int]]:
        """Return, by pod, how long each of its slices has been idle: 0 if it is busy or not measured."""
        by_pod: defaultdict[str, list[int]] = defaultdict(list)
        for sample in self.samples:
            history = self._histories.get(sample.key)
            by_pod[sample.holder.pod.uid].append(
                history.idle_seconds(now, self._idle_after) if history else 0
            )
        return by_pod


def _may_be_waiting(sample: Sample, paused_at: float | None) -> bool:
    """Return whether a paused container may have a launch that waits, so that it only seems idle.

    A launch records its time before it waits.
    """
    if paused_at is None or not isinstance(sample.cache, Cache):
        return False
    return sample.cache.last_kernel is None or sample.cache.launched_since(paused_at)
