"""Finds the pod of a process that the driver names by its id on the host."""

from pathlib import Path

from tonnage_agent.deleted_pods.cgroups import pod_of_cgroup

# The kernel gives the host's PID namespace this number.
_HOST_NAMESPACE = 0xEFFFFFFC


def sees_host_processes(proc: Path) -> bool:
    """Return whether this process is in the host's PID namespace, as under `hostPID`."""
    try:
        return (proc / "self/ns/pid").stat().st_ino == _HOST_NAMESPACE
    except OSError:
        return False


def pod_of_process(proc: Path, pid: int) -> str | None:
    """Return the UID of a process's pod, or None if it has none. Raises `OSError` if it is not found."""
    lines = (proc / str(pid) / "cgroup").read_text(errors="replace").splitlines()
    return next(filter(None, (pod_of_cgroup(line.split(":", 2)[-1]) for line in lines)), None)
