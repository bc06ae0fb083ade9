"""The pod statuses that a kubelet would report."""

from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.objects import Container, Pod


def initializing(pod: Pod, now: str) -> Manifest:
    """Return the status of a pod whose first ordinary init container runs, with any sidecars before it."""
    inits = pod.spec.init_containers
    first = next((index for index, container in enumerate(inits) if not _is_sidecar(container)), 0)
    return {
        "phase": "Pending",
        "startTime": pod.status.start_time or now,
        "conditions": _conditions(pod, now, Initialized=False, ContainersReady=False, Ready=False),
        "initContainerStatuses": [
            *(_running(container, now, ready=_is_sidecar(container)) for container in inits[: first + 1]),
            *(_waiting(container) for container in inits[first + 1 :]),
        ],
        "containerStatuses": [_waiting(container) for container in pod.spec.containers],
    }


def running(pod: Pod, now: str) -> Manifest:
    """Return the status of a pod whose init containers have finished, and whose other containers run."""
    return {
        "phase": "Running",
        "startTime": pod.status.start_time or now,
        "conditions": _conditions(pod, now, Initialized=True, ContainersReady=True, Ready=True),
        "initContainerStatuses": [
            _running(container, now) if _is_sidecar(container) else _completed(container, now)
            for container in pod.spec.init_containers
        ],
        "containerStatuses": [_running(container, now) for container in pod.spec.containers],
    }


def stopped(pod: Pod, now: str) -> Manifest:
    """Return the status of a deleted pod whose containers have exited.

    A pod that had not yet reached Running has failed.
    """
    ran = pod.status.phase == "Running"
    ended = _completed if ran else _killed
    return {
        "phase": "Succeeded" if ran else "Failed",
        "conditions": _conditions(pod, now, ContainersReady=False, Ready=False),
        "initContainerStatuses": [ended(container, now) for container in pod.spec.init_containers],
        "containerStatuses": [ended(container, now) for container in pod.spec.containers],
    }


def rejected(reason: str, now: str) -> Manifest:
    """Return the status of a pod that the kubelet refused because Allocate failed."""
    return {
        "phase": "Failed",
        "startTime": now,
        "reason": "UnexpectedAdmissionError",
        "message": f"Pod was rejected: Allocate failed: {reason}",
    }


def _is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


def _conditions(pod: Pod, now: str, **values: bool) -> list[Manifest]:
    # A merge patch replaces the whole list, so other writers' conditions are carried over.
    others = [condition for condition in pod.status.conditions if condition["type"] not in values]
    return others + [
        {"type": kind, "status": str(value), "lastTransitionTime": now} for kind, value in values.items()
    ]


def _running(container: Container, now: str, *, ready: bool = True) -> Manifest:
    return _status(container, {"running": {"startedAt": now}}) | {"ready": ready, "started": True}


def _waiting(container: Container) -> Manifest:
    return _status(container, {"waiting": {"reason": "PodInitializing"}})


def _completed(container: Container, now: str) -> Manifest:
    return _status(container, {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}})


def _killed(container: Container, now: str) -> Manifest:
    return _status(container, {"terminated": {"exitCode": 137, "reason": "Error", "finishedAt": now}})


def _status(container: Container, state: Manifest) -> Manifest:
    return {
        "name": container.name,
        "image": container.image,
        "state": state,
        "ready": False,
        "started": False,
    }
