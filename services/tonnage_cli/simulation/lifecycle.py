"""Decides when a running pod becomes ready, exits and restarts.

Every time is read from the pod's own status, so a stand-in that restarts carries on where it was.
"""

from datetime import datetime

from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation import status
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.script import Script

# A kubelet's own figures.
_FIRST_BACK_OFF_SECONDS = 10
_MAX_BACK_OFF_SECONDS = 300
_BACK_OFF_RESET_SECONDS = 600


def next_step(pod: Pod, script: Script, now: float) -> Manifest | float | None:
    """Return the status to report now, or else the time at which one is due, or None if none will be."""
    # The app containers all do the same, so the first speaks for them.
    first = next(iter(pod.status.container_statuses), {})
    state, last_run = first.get("state", {}), first.get("lastState", {}).get("terminated", {})
    if started := state.get("running", {}).get("startedAt"):
        return _while_running(pod, script, _seconds(started), now)
    if "waiting" in state and (finished := last_run.get("finishedAt")):
        due = _seconds(finished) + _back_off(first["restartCount"])
        return due if now < due else status.restarted(pod, now, ready=not script.ready_seconds)
    return None


def _while_running(pod: Pod, script: Script, started: float, now: float) -> Manifest | float | None:
    ends = None if script.run_seconds is None else started + script.run_seconds
    if ends is not None and now >= ends:
        return _exit(pod, script, now - started, now)
    ready_at = started + script.ready_seconds
    ready = not script.ready_seconds or now >= ready_at
    if not status.shows_readiness(pod, ready):
        return status.probed(pod, now, ready=ready)
    if ready:
        return ends
    return ready_at if ends is None else min(ready_at, ends)


def _exit(pod: Pod, script: Script, ran_seconds: float, now: float) -> Manifest:
    policy, code = pod.spec.restart_policy, script.exit_code
    if policy == "Never" or (policy == "OnFailure" and code == 0):
        return status.exited(pod, now, code)
    restarts = pod.status.container_statuses[0]["restartCount"]
    if restarts and ran_seconds < _BACK_OFF_RESET_SECONDS:
        return status.backing_off(pod, now, code, _back_off(restarts))
    return status.restarted(pod, now, ready=not script.ready_seconds, exit_code=code)


def _back_off(restarts: int) -> int:
    doublings = min(max(restarts - 1, 0), 10)
    return min(_FIRST_BACK_OFF_SECONDS << doublings, _MAX_BACK_OFF_SECONDS)


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
