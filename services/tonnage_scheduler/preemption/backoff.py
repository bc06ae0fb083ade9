"""Keeps a preemptor that fails to start from evicting pods over and over."""

import re
from contextlib import suppress

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, Rejected, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Metadata
from tonnage_scheduler.clock import unix_time
from tonnage_scheduler.queue.entry import PendingPod

_FIRST_SECONDS = 15
# A policy that has rejected a pod's Binding will most likely do so again.
_FIRST_SECONDS_AFTER_REJECTION = 900
_MAX_SECONDS = 6 * 3600
_RECORD = re.compile("v1,([0-9]{1,12})")


def after_evictions(entry: PendingPod) -> None:
    """Count a round of evictions for a pod. If the pod starts, as it should, the delay never matters."""
    # No new round can have ended so soon. A replica that lags resumes the same one again and again.
    if unix_time() < entry.preempted_at + _FIRST_SECONDS:
        return
    entry.preemptions, entry.preempted_at = entry.preemptions + 1, unix_time()
    entry.preempt_after = max(entry.preempt_after, _after(_FIRST_SECONDS, entry))


def is_policy_rejection(error: Exception) -> bool:
    """Return whether the API server would most likely fail the pod's next bind too.

    A deleted node, an expired token, a lost race and a busy server say nothing about the pod.
    """
    return (
        isinstance(error, Rejected) and not isinstance(error, Absent) and error.status not in (401, 409, 429)
    )


async def after_rejected_binding(kube: Kube, entry: PendingPod) -> None:
    """Stop a pod from preempting for a long while, and record that on the pod for the other replicas."""
    if entry.preempt_after - unix_time() >= _FIRST_SECONDS_AFTER_REJECTION / 2:
        return
    entry.preempt_after, meta = _after(_FIRST_SECONDS_AFTER_REJECTION, entry), entry.pod.metadata
    # The bind can come before the preemption is counted.
    if entry.preemptions or not {keys.EARMARK, keys.GANG_EARMARK}.isdisjoint(meta.annotations):
        patch = annotation_patch(meta.uid, {keys.PREEMPT_AFTER: f"v1,{int(entry.preempt_after)}"})
        with suppress(KubeError):
            await kube.patch(pod_path(meta.namespace, meta.name), patch, KubeObject, accept=METADATA)


def recorded_preempt_after(pod: Metadata) -> float:
    """Return the time, in Unix seconds, before which a pod is recorded not to preempt; or else 0."""
    record = _RECORD.fullmatch(pod.annotations.get(keys.PREEMPT_AFTER, ""))
    return int(record[1]) if record else 0


def _after(first_seconds: int, entry: PendingPod) -> float:
    return unix_time() + min(first_seconds << min(max(entry.preemptions - 1, 0), 16), _MAX_SECONDS)
