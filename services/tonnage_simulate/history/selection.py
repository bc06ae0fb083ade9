"""Reads a history's files, and chooses the jobs that are replayed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from pathlib import Path

from msgspec import Struct

from tonnage.model.errors import quoted
from tonnage.views.text import counted
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.history.fleet import Fleet
from tonnage_simulate.history.jobs import Job, read_jobs
from tonnage_simulate.history.tenants import Tenants, of_equal_size, read_queues, read_sizes


class LeftOut(Struct, frozen=True):
    """How many jobs of the period are not replayed, by cause."""

    unlisted_tenant: int
    larger_than_cluster: int
    no_gpu: int


@dataclass(frozen=True)
class History:
    """The jobs to replay, by arrival, with where and for whom."""

    fleet: Fleet
    tenants: Tenants
    jobs: Sequence[Job]
    left_out: LeftOut
    notes: Sequence[str]


def read_history(
    jobs: Path, cluster: str, *, sizes: Path | None, queues: Path | None, since: str = "", until: str = ""
) -> History:
    """Return the jobs that arrive from `since` to just before `until`. Either may be empty."""
    fleet = Fleet.parse(cluster)
    start, end = _moment("--from", since) if since else -inf, _moment("--to", until) if until else inf
    if start >= end:
        raise InputError("--to must be later than --from, since it is the first moment that is left out")
    every = read_jobs(File.read(jobs))
    names = {job.tenant for job in every}
    if queues:
        tenants = read_queues(File.read(queues), names)
    else:
        tenants = read_sizes(File.read(sizes), fleet, names) if sizes else of_equal_size(names, fleet)
    if not (in_period := [job for job in every if start <= job.arrival < end]):
        first, last = as_text(every[0].arrival), as_text(every[-1].arrival)
        raise InputError(f"{jobs}: no job arrives in that period; they arrive from {first} to {last}")
    return choose_jobs(in_period, tenants, fleet)


def choose_jobs(jobs: Sequence[Job], tenants: Tenants, fleet: Fleet) -> History:
    """Return the history without the jobs of unlisted tenants, and those of no GPU or of too many."""
    if not (listed := [job for job in jobs if job.tenant in tenants.listed]):
        raise InputError(f"none of the jobs' tenants is listed, such as {quoted(jobs[0].tenant)}")
    if not (kept := [job for job in listed if 0 < job.gpus <= fleet.largest_job]):
        raise InputError(f"no job of a listed tenant asks for 1 to {fleet.largest_job} GPUs")
    no_gpu = sum(not job.gpus for job in listed)
    left_out = LeftOut(len(jobs) - len(listed), len(listed) - len(kept) - no_gpu, no_gpu)
    return History(fleet, tenants, kept, left_out, _notes(jobs, tenants))


def as_text(unix_seconds: float) -> str:
    """Return a time as the files and the options give it."""
    return datetime.fromtimestamp(int(unix_seconds), UTC).replace(tzinfo=None).isoformat(" ")


def _moment(option: str, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{option} must be a date such as 2017-10-01, perhaps with a time, not {quoted(text)}"
        ) from error


def _notes(jobs: Sequence[Job], tenants: Tenants) -> list[str]:
    notes = []
    for name, count in Counter(job.tenant for job in jobs).most_common():
        if name not in tenants.listed:
            notes.append(f"the tenant {quoted(name)} is not listed, which leaves out {counted(count, 'job')}")
        elif tenants.listed[name] != name:
            listed = quoted(tenants.listed[name])
            notes.append(f"the tenant {quoted(name)} is taken for {listed}, since they are the same number")
    return notes
