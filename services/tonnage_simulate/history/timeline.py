"""Moves the virtual clock from one arrival, end or cycle to the next. The scheduler learns no duration."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import inf

from tonnage.scheduling.cycle import Proposal
from tonnage_simulate.history.cluster import VirtualCluster
from tonnage_simulate.history.job_pods import Submitted
from tonnage_simulate.history.jobs import Job
from tonnage_simulate.history.lines import Lines
from tonnage_simulate.history.pace import Pace

# The work that a job must do again after each eviction.
LOST_SECONDS = 60
# The clock at the first arrival. A pod's bind time must be above 0, with ten digits at most.
_START = 1_000_000_000
_DIVIDE_SECONDS = 900
_SOONEST_SECONDS = 0.1


@dataclass(slots=True)
class Run:
    """What has become of one job so far."""

    job: Job
    namespace: str
    seconds_left: float
    since: float = 0  # when it last began to wait or to run
    waited: float = 0
    evictions: int = 0
    has_ended: bool = False


class Timeline:
    """One replay of some jobs, which must be in the order of their arrivals.

    With `strict`, the oldest waiting job blocks all others. Times that it gives are since the first arrival.
    """

    def __init__(self, cluster: VirtualCluster, runs: Sequence[Run], *, strict: bool) -> None:
        # Each change: its time, and by how much the GPUs in use and those waited for rise.
        self.steps: list[tuple[float, int, int]] = []
        self.last_start = 0.0
        self._cluster, self._lines = cluster, Lines(strict=strict)
        self._to_come, self._offset = deque(runs), _START - runs[0].job.arrival
        self._jobs: dict[str, tuple[Run, Submitted]] = {}  # by the UID of each pod that waits or runs
        self._ends: list[tuple[float, str]] = []  # a heap, with the UID of one pod of each job
        # A cycle for one job that still does not fit is quick, so the strict order needs no bound.
        self._pace, self._not_before = None if strict else Pace(), 0.0
        self._is_backlog = False

    def play(self, advance: Callable[[], object]) -> None:
        """Run until every job has ended, or can never start. `advance` is called as each one ends."""
        cycle_at = inf
        while (now := min(event_at := min(self._next_arrival(), self._next_end()), cycle_at)) < inf:
            self._cluster.now = now
            if event_at == now:
                cycle_at = min(cycle_at, max(now, self._not_before))
            while self._next_end() <= now:
                self._stop(heappop(self._ends)[1]).has_ended = True
                advance()
            while self._next_arrival() <= now:
                self._submit(self._to_come.popleft())
            if cycle_at <= now:
                cycle_at = self._schedule()

    def _next_arrival(self) -> float:
        return self._to_come[0].job.arrival + self._offset if self._to_come else inf

    def _next_end(self) -> float:
        # A job that was evicted has new pods.
        while self._ends and self._ends[0][1] not in self._jobs:
            heappop(self._ends)
        return self._ends[0][0] if self._ends else inf

    def _schedule(self) -> float:
        """Give every waiting job its turn, and return when to do so again if nothing changes.

        Shares decide nothing while every job fits, so they are then worked out only to follow past use.
        """
        cluster, now = self._cluster, self._cluster.now
        if is_divided := self._is_backlog or now >= cluster.divided_at + _DIVIDE_SECONDS:
            cluster.divide()
        again_at = self._run_cycles()
        if self._lines and not is_divided and cluster.divide():
            again_at = self._run_cycles()
        self._is_backlog = bool(self._lines)
        if self._is_backlog and self._pace:
            self._not_before = self._pace.spend(now)
        # What does not fit the empty cluster never will.
        is_over = not self._to_come and self._next_end() == inf
        return inf if is_over else max(again_at, self._not_before)

    def _run_cycles(self) -> float:
        """Run cycles until no job is left that has not had its turn, and return when the next is due."""
        lines, now = self._lines, self._cluster.now
        while lines:
            outcome = self._cluster.cycle(lines.heads(self._cluster.free_gpus))
            granted = []
            for proposal in outcome.proposals:
                granted.append(self._carry_out(proposal))
                # The turn of a job that the cycle was not shown may come before the later proposals'.
                if lines.has_new_head:
                    break
            if lines and not (any(granted) and (not outcome.complete or lines.has_new_head)):
                return max(outcome.again_at if all(granted) else now, now + _SOONEST_SECONDS)
        return inf

    def _carry_out(self, proposal: Proposal) -> bool:
        """Evict a proposal's victims and start its job, unless the writer refuses."""
        if not self._cluster.reserve(proposal):
            return False
        now = self._cluster.now
        for victim in proposal.victims:
            # All of a gang goes with its first member.
            if victim.uid in self._jobs:
                evicted = self._stop(victim.uid)
                evicted.seconds_left += LOST_SECONDS - (now - evicted.since)
                evicted.evictions += 1
                self._submit(evicted)
        self._cluster.bind(proposal)
        run, job = self._jobs[uid := proposal.placements[0].member.uid]
        run.waited, run.since, self.last_start = run.waited + now - run.since, now, now - _START
        heappush(self._ends, (now + run.seconds_left, uid))
        self._lines.remove(job)
        self.steps.append((now - _START, job.gpus, -job.gpus))
        return True

    def _submit(self, run: Run) -> None:
        job, run.since = self._cluster.submit(run.namespace, run.job.gpus), self._cluster.now
        self._jobs |= dict.fromkeys(job.pods, (run, job))
        self._lines.add(job)
        self.steps.append((run.since - _START, 0, job.gpus))

    def _stop(self, uid: str) -> Run:
        run, job = self._jobs[uid]
        self._cluster.end(job)
        for each in job.pods:
            del self._jobs[each]
        self.steps.append((self._cluster.now - _START, -job.gpus, 0))
        return run
