"""The jobs of a history, from a CSV file."""

from dataclasses import dataclass
from operator import attrgetter

from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.history.amounts import read_amounts
from tonnage_simulate.history.dates import read_times

_COLUMNS = "timestamp", "duration", "num_gpus", "cluster"
_OTHER_NAMES = dict.fromkeys(("tenant", "vc", "namespace"), "cluster")
_MOST_SECONDS = 10**9
_MOST_GPUS = 10**6


@dataclass(frozen=True, slots=True)
class Job:
    """One job, as it was submitted and as long as it ran."""

    arrival: float  # in Unix seconds
    duration: float
    gpus: int
    tenant: str


def read_jobs(file: File) -> list[Job]:
    """Return the file's jobs by arrival. Those of one moment keep the file's order."""
    if not (rows := list(file.table(_COLUMNS, _OTHER_NAMES))):
        raise InputError(f"{file.path}: it has a heading, but no job")
    times, durations = read_times(rows, "timestamp"), read_amounts(rows, "duration", _MOST_SECONDS)
    jobs = []
    for row, arrival, duration in zip(rows, times, durations, strict=True):
        if not (tenant := row.cells.get("cluster")):
            raise row.error("cluster is empty; it must name the job's tenant")
        jobs.append(Job(arrival, duration, row.number("num_gpus", _MOST_GPUS), tenant))
    return sorted(jobs, key=attrgetter("arrival"))
