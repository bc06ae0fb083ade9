"""Follows the Jobs' `activeDeadlineSeconds`, which bound how long their pods can hold cards."""

from collections.abc import Callable

from msgspec import Struct, field

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer
from tonnage.model.full_objects import FullPod
from tonnage.model.timestamps import unix_seconds


class _Metadata(Struct, rename="camel"):
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Spec(Struct, rename="camel"):
    active_deadline_seconds: int | None = None
    suspend: bool = False


class _Status(Struct, rename="camel"):
    start_time: str | None = None


class _Job(Struct):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def deadline(self) -> int | None:
        """When the Job's controller deletes its pods, in Unix seconds. Suspending a Job resets its clock."""
        started, seconds = unix_seconds(self.status.start_time), self.spec.active_deadline_seconds
        return None if started is None or seconds is None or self.spec.suspend else started + seconds


class JobDeadlines:
    """The deadline of each Job that has one. Most people set it on the Job, where its pods do not show it."""

    def __init__(self, kube: Kube) -> None:
        self._informer = Informer(kube, "/apis/batch/v1/jobs", _Job)
        self._deadlines: dict[str, int] = {}  # by the Job's UID
        self.synced = self._informer.synced

    def ends_by(self, pod: FullPod) -> float | None:
        """Return when the deadline of a pod's Job will have ended the pod, in Unix seconds; or else None."""
        for owner in pod.metadata.owner_references:
            if owner.controller and owner.uid in self._deadlines:
                return self._deadlines[owner.uid] + pod.spec.termination_grace_period_seconds
        return None

    async def run(self, on_change: Callable[[], object]) -> None:
        """Watch until cancelled, and call `on_change` for each deadline that is new or has changed."""

        def updated(job: _Job) -> None:
            if (deadline := job.deadline) is None:
                self._deadlines.pop(job.metadata.uid, None)
            elif self._deadlines.get(job.metadata.uid) != deadline:
                self._deadlines[job.metadata.uid] = deadline
                on_change()

        await self._informer.run(
            Handlers(
                on_update=updated,
                on_delete=lambda uid, _: self._deadlines.pop(uid, None),
                known_keys=lambda: list(self._deadlines),
            )
        )
