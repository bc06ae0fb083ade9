"""Replays a history, and adds up how long its jobs waited. The structs' attributes are the fields of JSON."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

from tonnage.model.errors import quoted
from tonnage.model.queue import CARD
from tonnage.runtime.settings import Settings
from tonnage.views.text import counted
from tonnage_simulate.history.cluster import VirtualCluster
from tonnage_simulate.history.selection import History, LeftOut, as_text
from tonnage_simulate.history.timeline import LOST_SECONDS, Run, Timeline

Order = Literal["fifo", "fair"]
LARGE_ABOVE = 8  # cards
_POINTS = 200
_HOUR = 3600
_END_OF_9999 = 253_402_300_799


class Waits(Struct, frozen=True):
    """What some jobs went through. Only those that ended count in the figures, each 0 if there is none."""

    jobs: int
    jobs_never_started: int
    large_jobs: int
    gpu_hours: float
    mean_wait_seconds: float
    p99_wait_seconds: float
    large_mean_wait_seconds: float
    evictions: int
    lost_gpu_hours: float


class TenantReport(Waits, frozen=True):
    """One tenant's part of a replay."""

    tenant: str
    guarantee: float | None  # of its queue, in cards; None under `fifo`, which has no queues


class HistoryReport(Waits, frozen=True):
    """The whole result of a replay."""

    order: str
    nodes: int
    gpus: int
    left_out: LeftOut
    tenants: list[TenantReport]
    first_arrival: str
    last_start: str
    # For equal steps between those two: the mean of the GPUs in use, and of those that waiting jobs want.
    curve: list[tuple[float, float]]
    notes: list[str]


def replay_history(
    history: History, settings: Settings, order: Order, advance: Callable[[], object] = lambda: None
) -> HistoryReport:
    """Replay the jobs on a cluster that starts empty. `advance` is called as each one ends."""
    tenants, by_tenant, runs = history.tenants, defaultdict[str, list[Run]](list), []
    for job in history.jobs:
        name = tenants.listed[job.tenant]
        runs.append(Run(job, tenants.namespaces[name].metadata.name, job.duration))
        by_tenant[name].append(runs[-1])
    cluster = VirtualCluster(settings, history.fleet, tenants, queues=order == "fair")
    (timeline := Timeline(cluster, runs, strict=order == "fifo")).play(advance)
    rows = [
        TenantReport(
            **asdict(_waits(by_tenant[name])), tenant=name, guarantee=_guarantee(cluster, own.metadata.name)
        )
        for name, own in sorted(tenants.namespaces.items())
    ]
    times, in_use, wanted = np.array(timeline.steps).T
    seconds = max(timeline.last_start, history.jobs[-1].arrival - history.jobs[0].arrival, 1)
    return HistoryReport(
        **asdict(_waits(runs)),
        order=order,
        nodes=history.fleet.nodes,
        gpus=history.fleet.gpus,
        left_out=history.left_out,
        tenants=rows,
        first_arrival=as_text(history.jobs[0].arrival),
        last_start=as_text(min(history.jobs[0].arrival + seconds, _END_OF_9999)),
        curve=list(zip(_means(times, in_use, seconds), _means(times, wanted, seconds), strict=True)),
        notes=[*_notes(cluster, rows), *history.notes],
    )


def _waits(runs: Sequence[Run]) -> Waits:
    ended = [run for run in runs if run.has_ended]
    waits = [run.waited for run in ended] or [0]
    large = [run.waited for run in ended if run.job.gpus > LARGE_ABOVE]
    return Waits(
        len(runs),
        len(runs) - len(ended),
        len(large),
        round(sum(run.job.gpus * run.job.duration for run in ended) / _HOUR, 3),
        round(float(np.mean(waits)), 3),
        round(float(np.percentile(waits, 99)), 3),
        round(float(np.mean(large or [0])), 3),
        sum(run.evictions for run in runs),
        round(sum(run.job.gpus * run.evictions for run in runs) * LOST_SECONDS / _HOUR, 6),
    )


def _guarantee(cluster: VirtualCluster, namespace: str) -> float | None:
    queues = cluster.ledger.accounts.queues
    queue = queues.node(queues.path(namespace, ""))
    return None if queue is None else round(sum(queue.guarantee.values()) / CARD, 3)


def _means(times: NDArray[np.float64], steps: NDArray[np.float64], seconds: float) -> list[float]:
    """Return the mean, in each equal part of `seconds`, of an amount that changes by `steps` at `times`."""
    times, steps = np.append(times, max(times[-1], seconds)), np.append(steps, 0)
    area = np.append(0, np.cumsum(np.cumsum(steps)[:-1] * np.diff(times)))
    means = np.diff(np.interp(np.linspace(0, seconds, _POINTS + 1), times, area)) * _POINTS / seconds
    return [round(float(mean), 2) for mean in means]


def _notes(cluster: VirtualCluster, rows: Sequence[TenantReport]) -> list[str]:
    tree = cluster.ledger.accounts.queues.tree
    problems = [
        f"queue {name}: {problem.message}"
        for name, queue in (tree.queues.items() if tree else ())
        for problem in queue.problems
    ]
    return problems + [
        f"the queues' limits never let {counted(row.jobs_never_started, 'job')} of {quoted(row.tenant)} start"
        for row in rows
        if row.jobs_never_started
    ]
