"""JobSet, whose gang is the pods of all the Jobs that run at the same time.

A Job that is made only once another has completed never runs beside it. So a JobSet falls into stages, and
each stage is a gang of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from msgspec import field
from msgspec.structs import replace

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import MAX_GANG, Segment, gang_size_in, label_key, owner_digest
from tonnage.model.objects import Metadata
from tonnage.workloads import keys
from tonnage.workloads.controllers.base import Controller, LaterPod, alone_in_domain, hashed_key, imagined_pod
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.objects import CustomObject, JobSpec, Spec
from tonnage.workloads.pods import gang_name_of, index_of, number_in


class _JobSpec(JobSpec, frozen=True):
    completion_mode: str = "Indexed"
    template: FullPod = field(default_factory=FullPod)


class _JobTemplate(Spec, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _JobSpec = field(default_factory=_JobSpec)


class _Dependency(Spec, frozen=True):
    name: str
    status: str


class _ReplicatedJob(Spec, frozen=True):
    name: str
    replicas: int = 1
    template: _JobTemplate = field(default_factory=_JobTemplate)
    depends_on: tuple[_Dependency, ...] = ()

    @property
    def pods_per_job(self) -> int:
        return min(max(self.template.spec.pods_at_once(), 0), MAX_GANG + 1)


class _StartupPolicy(Spec, frozen=True):
    startup_policy_order: str = "AnyOrder"


class _Spec(Spec, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy = field(default_factory=_StartupPolicy)


@dataclass(frozen=True)
class JobSetController(Controller):
    """One stage of one attempt of a JobSet."""

    job_set: CustomObject

    def declaration(self) -> Declaration:
        """Return a gang of all the pods of the stage."""
        size = gang_size_in(max(self._pods, 1), f"JobSet {self.job_set.metadata.name}'s count of pods")
        return Declaration(gang_name_of(self.group), self.group.digest, size, self.group)

    def refine(self, declared: Declaration) -> Declaration:
        """Leave out the other stages, and add the domain to which the pod's Job must keep."""
        if (own := self._own) is None:
            return declared
        if len(self._stage) < len(self._spec.replicated_jobs) and declared.group.source != "controller":
            roles = frozenset(job.name for job in self._stage)
            size, owner = min(declared.size, self._pods), owner_digest(declared.owner, *sorted(roles))
            minimums = tuple(each for each in declared.task_minimums if each[0] in roles)
            declared = replace(declared, size=size, owner=owner, roles=roles, task_minimums=minimums)
        if key := self._exclusive_topology(own):
            job = Segment(key, f"{own.name}/{self._job_index}", own.pods_per_job)
            declared = replace(declared, segments=(job, *declared.segments))
        return declared

    def later_pods(self, gang: Group) -> Iterator[LaterPod]:
        """Yield the pods of Jobs that wait for others to be ready, and those that follow a Job's first."""
        return islice(self._later_pods(own_job_only=gang.source == "controller"), MAX_GANG)

    def _later_pods(self, *, own_job_only: bool) -> Iterator[LaterPod]:
        in_order, first_index = self._spec.startup_policy.startup_policy_order == "InOrder", 0
        names = {job.name for job in self._stage}
        for job in self._spec.replicated_jobs:
            waits = (in_order and first_index > 0) or any(each.name in names for each in job.depends_on)
            exclusive = self._exclusive_topology(job)
            if job.name in names and (waits or exclusive) and (job is self._own or not own_job_only):
                for number in [self._job_index] if own_job_only else range(min(job.replicas, MAX_GANG)):
                    for index in range(0 if waits else 1, job.pods_per_job):
                        pod = self._imagined(job, number, first_index + number, index)
                        # JobSet refuses each further pod of an exclusive Job until the first has a node.
                        yield LaterPod(pod, pod.metadata.name if exclusive and index else job.name)
            first_index += job.replicas

    def _imagined(self, job: _ReplicatedJob, number: int, global_number: int, index: int) -> FullPod:
        meta, name = self.pod.metadata, f"{self.job_set.metadata.name}-{job.name}-{number}"
        labels = {
            keys.JOBSET_ROLE: job.name,
            keys.JOBSET_JOB_INDEX: str(number),
            keys.JOBSET_JOB_KEY: hashed_key(meta.namespace, name),
        }
        if keys.JOBSET_GLOBAL_INDEX in meta.labels:
            labels[keys.JOBSET_GLOBAL_INDEX] = str(global_number)
        notes = {keys.COMPLETION_INDEX: str(index)} if job.template.spec.completion_mode == "Indexed" else {}
        pod = imagined_pod(job.template.spec.template, self.pod, f"{name}-{index}", labels, notes)
        if (job, number) != (self._own, self._job_index):
            pod = replace(pod, metadata=replace(pod.metadata, owner_references=()))
        key = self._exclusive_topology(job)
        return alone_in_domain(pod, keys.JOBSET_JOB_KEY, key) if key and not index else pod

    @property
    def segment_size(self) -> int:
        """The pods of one Job."""
        return self._own.pods_per_job if self._own else 0

    def segment_number(self, size: int) -> int | None:
        """Return the pod's segment, counting through all the Jobs of its role."""
        if size == self.segment_size:
            return self._job_index
        index = index_of(self.pod.metadata)
        return None if index is None else (self._job_index * self.segment_size + index) // size

    @cached_property
    def _spec(self) -> _Spec:
        return self.job_set.read(_Spec, "JobSet")

    @cached_property
    def _own(self) -> _ReplicatedJob | None:
        role = self.pod.metadata.labels.get(keys.JOBSET_ROLE)
        return next((job for job in self._spec.replicated_jobs if job.name == role), None)

    @cached_property
    def _stage(self) -> list[_ReplicatedJob]:
        """The replicated Jobs that wait for as many completions in a row as the pod's own does."""
        depths: dict[str, int] = {}
        for job in self._spec.replicated_jobs:
            after = (depths.get(each.name, 0) + (each.status == "Complete") for each in job.depends_on)
            depths[job.name] = max(after, default=0)
        own = depths[self._own.name] if self._own else 0
        return [job for job in self._spec.replicated_jobs if depths[job.name] == own]

    @property
    def _pods(self) -> int:
        return sum(job.replicas * job.pods_per_job for job in self._stage)

    @property
    def _job_index(self) -> int:
        return number_in(self.pod.metadata, keys.JOBSET_JOB_INDEX) or 0

    def _exclusive_topology(self, job: _ReplicatedJob) -> str:
        """Return the label of which each of these Jobs has a value to itself, if JobSet sees to that."""
        for notes in job.template.metadata.annotations, self.annotations:
            if keys.JOBSET_EXCLUSIVE in notes:
                key = label_key(notes[keys.JOBSET_EXCLUSIVE], keys.JOBSET_EXCLUSIVE)
                return "" if keys.JOBSET_NODE_SELECTOR in notes else key
        return ""
