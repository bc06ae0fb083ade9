"""The jobs of a history, from a CSV file."""

from dataclasses import dataclass
from operator import attrgetter

from tonnage.model.errors import quoted
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.history.amounts import read_amounts
from tonnage_simulate.history.dates import read_times
from tonnage_simulate.history.tenant_names import name_in

_COLUMNS = "timestamp", "duration", "num_gpus", "cluster"
_OTHER_NAMES = dict.fromkeys(("tenant", "vc", "namespace"), "cluster")
_OTHER_NAMES |= dict.fromkeys(("num gpus", "gpus"), "num_gpus")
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
    jobs, counts = [], read_amounts(rows, "num_gpus", _MOST_GPUS)
    for row, arrival, duration, gpus in zip(rows, times, durations, counts, strict=True):
        if not gpus.is_integer():
            raise row.error(f"num_gpus must be a whole number, not {quoted(row.cells['num_gpus'])}")
        if not (tenant := name_in(row, "cluster")):
            raise row.error("cluster is empty; it must name the job's tenant")
        jobs.append(Job(arrival, duration, int(gpus), tenant))
    return sorted(jobs, key=attrgetter("arrival"))
