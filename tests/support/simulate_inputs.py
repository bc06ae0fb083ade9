"""Files for `tonnage simulate`."""

from datetime import datetime, timedelta

NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,4096,2,A10\nn2,8000,4096,2,A100\n"
HEADING = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
PODS = HEADING + "half,1000,1,1,500,\n" * 2 + "odd,1000,1,1,125,\nweb,1000,1,0,0,\npair,1000,1,2,1000,\n"


def listed(**kinds):
    return {"kind": "List", "items": [item | {"kind": kind} for kind, some in kinds.items() for item in some]}


def jobs_sheet(*jobs):
    """Each job is its seconds since 2017-10-01, its duration, its GPUs and its tenant."""
    start = datetime(2017, 10, 1)  # noqa: DTZ001
    rows = (f"{start + timedelta(seconds=at)},{rest[0]},{rest[1]},{rest[2]}\n" for at, *rest in jobs)
    return "timestamp,duration,num_gpus,cluster\n" + "".join(rows)
