"""The pod statuses that a kubelet would report, as merge patches. `now` is in seconds since the epoch."""

from datetime import UTC, datetime

from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.objects import Container, Pod

_SIGTERM_EXIT = 143
_SIGKILL_EXIT = 137
_MISCONFIGURED = "CreateContainerConfigError"


def timestamp(now: float) -> str:
    """Return a time as the API server stores it, in whole seconds."""
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def addressed(address: str) -> Manifest:
    """Return the part of a status that gives a pod its IP address."""
    return {"podIP": address, "podIPs": [{"ip": address}]}


def initializing(pod: Pod, now: float) -> Manifest:
    """Return the status of a pod whose first ordinary init container runs, with any sidecars before it."""
    inits = pod.spec.init_containers
    first = next((index for index, container in enumerate(inits) if not _is_sidecar(container)), 0)
    waiting = _waiting("PodInitializing")
    return _started(pod, now, "Pending", initialized=False, ready=False) | {
        "initContainerStatuses": [
            *(_new(each) | _running(now, ready=_is_sidecar(each)) for each in inits[: first + 1]),
            *(_new(each) | waiting for each in inits[first + 1 :]),
        ],
        "containerStatuses": [_new(each) | waiting for each in pod.spec.containers],
    }


def misconfigured(pod: Pod, now: float, message: str) -> Manifest:
    """Return the status of a pod whose containers cannot be made until its author corrects it.

    It does not fail, because a ReplicaSet would then replace it without end.
    """
    inits, waiting = pod.spec.init_containers, _waiting(_MISCONFIGURED, message)
    return _started(pod, now, "Pending", initialized=not inits, ready=False) | {
        "initContainerStatuses": [_new(each) | waiting for each in inits],
        "containerStatuses": [_new(each) | waiting for each in pod.spec.containers],
    }


def is_misconfigured(pod: Pod) -> bool:
    """Return whether the pod shows the status that `misconfigured` gives."""
    states = (each.get("state", {}) for each in pod.status.container_statuses)
    return any(state.get("waiting", {}).get("reason") == _MISCONFIGURED for state in states)


def running(pod: Pod, now: float, *, ready: bool) -> Manifest:
    """Return the status of a pod whose init containers have finished, and whose other containers run."""
    return _started(pod, now, "Running", initialized=True, ready=ready) | {
        "initContainerStatuses": [
            _new(each) | (_running(now, ready=True) if _is_sidecar(each) else _ended({}, now, 0))
            for each in pod.spec.init_containers
        ],
        "containerStatuses": [_new(each) | _running(now, ready=ready) for each in pod.spec.containers],
    }


def shows_readiness(pod: Pod, ready: bool) -> bool:
    """Return whether a running pod's status agrees with its containers' readiness and its readiness gates."""
    if pod.status.container_statuses[0]["ready"] != ready:
        return False
    return not pod.spec.readiness_gates or _holds(pod, "Ready") == (ready and _gates_are_open(pod))


def probed(pod: Pod, now: float, *, ready: bool) -> Manifest:
    """Return the status of a running pod whose readiness has changed."""
    return _with_apps(pod, now, [old | {"ready": ready} for old in pod.status.container_statuses])


def backing_off(pod: Pod, now: float, exit_code: int, seconds: int) -> Manifest:
    """Return the status of a pod whose app containers have exited, and wait `seconds` to restart."""
    waiting = _waiting("CrashLoopBackOff", f"back-off {seconds}s restarting the container")
    apps = [
        old | waiting | {"lastState": _ended(old, now, exit_code)["state"]}
        for old in pod.status.container_statuses
    ]
    return _with_apps(pod, now, apps)


def restarted(pod: Pod, now: float, *, ready: bool, exit_code: int | None = None) -> Manifest:
    """Return the status of a pod whose app containers run again. `exit_code` ends a run that still shows."""
    apps = []
    for old in pod.status.container_statuses:
        last = {} if exit_code is None else {"lastState": _ended(old, now, exit_code)["state"]}
        apps.append(old | _running(now, ready=ready) | last | {"restartCount": old["restartCount"] + 1})
    return _with_apps(pod, now, apps)


def exited(pod: Pod, now: float, exit_code: int) -> Manifest:
    """Return the status of a pod whose app containers have exited for good, which stops its sidecars."""
    apps = [old | _ended(old, now, exit_code) for old in pod.status.container_statuses]
    return _final(pod, now, "Failed" if exit_code else "Succeeded", apps)


def stopped(pod: Pod, now: float) -> Manifest:
    """Return the status of a deleted pod, whose containers have died of SIGTERM.

    The pod has failed. If it had succeeded, its Job would count the work as done.
    """
    return _final(pod, now, "Failed", _stop(pod.spec.containers, pod.status.container_statuses, now))


def rejected(reason: str, now: float) -> Manifest:
    """Return the status of a pod that the kubelet refused because Allocate failed."""
    return {
        "phase": "Failed",
        "startTime": timestamp(now),
        "reason": "UnexpectedAdmissionError",
        "message": f"Pod was rejected: Allocate failed: {reason}",
    }


def _started(pod: Pod, now: float, phase: str, *, initialized: bool, ready: bool) -> Manifest:
    conditions = _conditions(pod, now, ready, PodReadyToStartContainers=True, Initialized=initialized)
    return {"phase": phase, "startTime": pod.status.start_time or timestamp(now), "conditions": conditions}


def _with_apps(pod: Pod, now: float, apps: list[Manifest]) -> Manifest:
    return {"conditions": _conditions(pod, now, all(app["ready"] for app in apps)), "containerStatuses": apps}


def _final(pod: Pod, now: float, phase: str, apps: list[Manifest]) -> Manifest:
    return {
        "phase": phase,
        "conditions": _conditions(pod, now, False, PodReadyToStartContainers=False),
        "initContainerStatuses": _stop(pod.spec.init_containers, pod.status.init_container_statuses, now),
        "containerStatuses": apps,
    }


def _stop(containers: list[Container], statuses: list[Manifest], now: float) -> list[Manifest]:
    """Return the containers' statuses with each one ended. One that had already ended keeps its exit code."""
    known = {old["name"]: old for old in statuses}
    ended = []
    for container in containers:
        old = known.get(container.name) or _new(container)
        state, last = old.get("state", {}), old.get("lastState", {})
        if "terminated" in state:
            ended.append(old)
        elif "running" in state:
            ended.append(old | _ended(old, now, _SIGTERM_EXIT))
        elif "terminated" in last:
            ended.append(old | {"state": last, "lastState": {}})
        else:
            ended.append(old | _ended(old, now, _SIGKILL_EXIT, "ContainerStatusUnknown"))
    return ended


def _conditions(pod: Pod, now: float, containers_ready: bool, **values: bool) -> list[Manifest]:
    values |= {"ContainersReady": containers_ready, "Ready": containers_ready and _gates_are_open(pod)}
    # A merge patch replaces the whole list, so other writers' conditions are carried over.
    conditions = {condition["type"]: condition for condition in pod.status.conditions}
    for kind, value in values.items():
        # An unchanged condition keeps its time, from which minReadySeconds counts.
        if conditions.get(kind, {}).get("status") != str(value):
            conditions[kind] = {"type": kind, "status": str(value), "lastTransitionTime": timestamp(now)}
    return list(conditions.values())


def _gates_are_open(pod: Pod) -> bool:
    return all(_holds(pod, gate.condition_type) for gate in pod.spec.readiness_gates)


def _holds(pod: Pod, kind: str) -> bool:
    return any(each["type"] == kind and each.get("status") == "True" for each in pod.status.conditions)


def _is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


def _new(container: Container) -> Manifest:
    return {"name": container.name, "image": container.image, "restartCount": 0}


def _running(now: float, *, ready: bool) -> Manifest:
    return {"state": {"running": {"startedAt": timestamp(now)}}, "ready": ready, "started": True}


def _waiting(reason: str, message: str = "") -> Manifest:
    return {"state": {"waiting": {"reason": reason, "message": message}}, "ready": False, "started": False}


def _ended(old: Manifest, now: float, exit_code: int, reason: str = "") -> Manifest:
    terminated = {
        "exitCode": exit_code,
        "reason": reason or ("Error" if exit_code else "Completed"),
        "startedAt": old.get("state", {}).get("running", {}).get("startedAt") or timestamp(now),
        "finishedAt": timestamp(now),
    }
    return {"state": {"terminated": terminated}, "ready": False, "started": False}
