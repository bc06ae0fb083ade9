"""Finds which pods have processes on this node, from the cgroups that the kubelet makes for them."""

import os
import re
from pathlib import Path

# `pod<UID>` under the cgroupfs driver, and `kubepods-<class>-pod<UID, with _ for ->.slice` under systemd.
_POD = re.compile(r"(?:.*-)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice)?")
_ALL_PODS = re.compile(r"kubepods|(?:.*-)?kubepods\.slice")


class CgroupsUnreadable(Exception):
    """The cgroups do not show whether a pod runs."""


def running_pods(mount: Path) -> set[str]:
    """Return the UIDs of the pods that have a process. It reads the disk, so call it off the event loop.

    A container's own view of the cgroups has no pods in it. That must not pass for an idle node, so
    `CgroupsUnreadable` is raised if the parent of all pods is not found.
    """
    unified = (mount / "cgroup.controllers").exists()
    root, running, has_kubepods = mount if unified else mount / "pids", set(), False
    try:
        for folder, children, _ in os.walk(root, onerror=_unless_removed):
            name = Path(folder).name
            has_kubepods |= bool(_ALL_PODS.fullmatch(name))
            if pod := _POD.fullmatch(name):
                children.clear()
                if _populated(Path(folder), unified):
                    running.add(pod[1].replace("_", "-"))
    except OSError as error:
        raise CgroupsUnreadable(f"the cgroups in {root} cannot be read: {error}") from error
    if not has_kubepods:
        raise CgroupsUnreadable(
            f"{root} has no cgroup for the kubelet's pods; agent.cgroupDir must be the host's"
        )
    return running


def pod_of_cgroup(path: str) -> str | None:
    """Return the UID of the pod that a cgroup belongs to, if any.

    The outermost name counts, because a container may be able to name cgroups below its own.
    """
    pods = filter(None, map(_POD.fullmatch, path.split("/")))
    return next((pod[1].replace("_", "-") for pod in pods), None)


def _populated(cgroup: Path, unified: bool) -> bool:
    # Both files count the cgroups below too. `cgroup.procs` would leave out other PID namespaces' processes.
    try:
        if unified:
            return "populated 0" not in (cgroup / "cgroup.events").read_text().splitlines()
        return (cgroup / "pids.current").read_text().strip() != "0"
    except OSError:
        # Only an empty cgroup can be removed.
        if cgroup.exists():
            raise
        return False


def _unless_removed(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
