"""The jobs that wait, and which of them a cycle is shown."""

from collections import deque
from collections.abc import Hashable
from itertools import islice
from operator import attrgetter

from tonnage.scheduling.workload import Workload
from tonnage_simulate.history.job_pods import Submitted

_MOST_SHOWN = 8


class Lines:
    """Keeps like jobs in one line, since a job cannot start while a like one before it cannot.

    With `strict`, all jobs are in one line, so the oldest blocks the rest.
    """

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._lines: dict[Hashable, deque[Submitted]] = {}
        self._shown: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, job: Submitted) -> None:
        """Put a job at the end of its line."""
        self._lines.setdefault(self._line_of(job), deque()).append(job)

    def remove(self, job: Submitted) -> None:
        """Take out a job that has started."""
        line = self._lines[key := self._line_of(job)]
        line.remove(job)
        if not line:
            del self._lines[key]

    def heads(self, free_gpus: int) -> list[Workload]:
        """Return the first few of each line in their turns: those that could fit, and one more."""
        heads = [
            job.workload
            for line in self._lines.values()
            for job in islice(line, 1 if self._strict else min(free_gpus // line[0].gpus + 1, _MOST_SHOWN))
        ]
        self._shown = {each.key for each in heads}
        return sorted(heads, key=attrgetter("turn"))

    @property
    def has_new_head(self) -> bool:
        """Whether some line begins with a job that the last `heads` did not have."""
        return any(line[0].workload.key not in self._shown for line in self._lines.values())

    def _line_of(self, job: Submitted) -> Hashable:
        return None if self._strict else (job.workload.namespace, job.gpus)
