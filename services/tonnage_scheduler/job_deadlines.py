"""Follows the Jobs' `activeDeadlineSeconds`, which bound how long their pods can hold cards."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from tonnage.model.full_objects import FullPod
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.workloads.objects import Job


class JobDeadlines:
    """The deadline of each Job that has one. Most people set it on the Job, where its pods do not show it."""

    def __init__(self, on_change: Callable[[Mapping[str, Resident]], object]) -> None:
        """When a deadline changes, `on_change` gets the Job's tracked pods, by UID."""
        self._on_change = on_change
        self._deadlines: dict[str, int] = {}  # by the Job's UID
        # By Job and then by pod: the bound pods, each as it would be with no deadline on its Job.
        self._residents: dict[str, dict[str, Resident]] = {}
        self._jobs_of_pods: dict[str, str] = {}

    def ends_by(self, pod: FullPod) -> float | None:
        """Return when the deadline of a pod's Job will have ended the pod, in Unix seconds; or else None."""
        deadline = self._deadlines.get(_job_of(pod))
        return None if deadline is None else deadline + pod.spec.termination_grace_period_seconds

    def track(self, pod: FullPod, resident: Resident) -> Resident:
        """Return a bound pod's resident with its Job's deadline, and remember it in case that changes."""
        self.forget(uid := pod.metadata.uid)
        if job := _job_of(pod):
            self._jobs_of_pods[uid] = job
            self._residents.setdefault(job, {})[uid] = resident
        return self._with_deadline(job, resident)

    def forget(self, uid: str) -> None:
        """Stop tracking a pod."""
        if job := self._jobs_of_pods.pop(uid, ""):
            del self._residents[job][uid]
            if not self._residents[job]:
                del self._residents[job]

    def job_changed(self, old: Job | None, new: Job | None) -> None:
        """Take a Job's change. A Job that was deleted and made again has another UID."""
        deadlines = {job.metadata.uid: job.deadline if job is new else None for job in (old, new) if job}
        for job, deadline in deadlines.items():
            earlier = self._deadlines.pop(job, None)
            if deadline is not None:
                self._deadlines[job] = deadline
            if deadline != earlier:
                tracked = self._residents.get(job, {}).items()
                self._on_change({uid: self._with_deadline(job, resident) for uid, resident in tracked})

    def _with_deadline(self, job: str, resident: Resident) -> Resident:
        if job not in self._deadlines:
            return resident
        ends_by = self._deadlines[job] + resident.grace_seconds
        return replace(resident, ends_by=min(ends_by, resident.ends_by or ends_by))


def _job_of(pod: FullPod) -> str:
    controller = pod.metadata.controller
    return controller.uid if controller and controller.kind == "Job" else ""
