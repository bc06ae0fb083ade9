"""The kinds of object that declare gangs, and how a reader asks for one."""

import re
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Any, Generic, Protocol, TypeVar, cast

import msgspec
from msgspec import Raw, Struct, field

from tonnage.model.errors import Invalid
from tonnage.model.keys import GANG
from tonnage.model.objects import OwnerReference
from tonnage.model.timestamps import unix_seconds
from tonnage.workloads import keys

_READ_PREFIXES = "tonnage.io/", keys.KAI, f"alpha.{keys.JOBSET}"
_SPECS_CACHED = 256
_INDEXES = "[0-9]{1,10}(-[0-9]{1,10})?"


class Spec(Struct, frozen=True, rename="camel"):
    """The base of every part of an object that is read."""


class ObjectMetadata(Struct, rename="camel"):
    """An object's `metadata`, with only the annotations that are read, since all Jobs are kept in memory."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    labels: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    def __post_init__(self) -> None:
        read = {key: text for key, text in self.annotations.items() if key.startswith(_READ_PREFIXES)}
        # A label in the annotation's place can only mean the same, and no webhook sees it to say so.
        self.annotations = ({GANG: self.labels[GANG]} if GANG in self.labels else {}) | read
        self.labels = {}


class Object(Struct):
    """An object of any of the `KINDS`."""

    metadata: ObjectMetadata


S = TypeVar("S", bound=Spec)


class CustomObject(Object):
    """An object whose spec is decoded only when it is needed, so that a faulty one cannot fail a list."""

    spec: Raw = Raw(b"{}")

    def __post_init__(self) -> None:
        # Or it would keep its whole page in memory.
        self.spec = self.spec.copy()

    def read(self, kind: type[S], what: str) -> S:
        """Return the spec. Raises `Invalid`, with `what` the object is and the field that is at fault."""
        try:
            return cast(S, _decoded(bytes(self.spec), cast(Any, kind)))
        except (msgspec.ValidationError, RecursionError) as error:
            fault = str(error).replace("`$", "`spec")
            raise Invalid(f"{what} {self.metadata.name} cannot be read: {fault}") from error


@lru_cache(_SPECS_CACHED)
def _decoded(content: bytes, kind: type[Spec]) -> Spec:
    return msgspec.json.decode(content, type=kind)


class _PodCondition(Spec, frozen=True):
    type: str = ""
    status: str = "True"


class _FailureRule(Spec, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[_PodCondition, ...] | None = None


class _FailurePolicy(Spec, frozen=True):
    rules: tuple[_FailureRule, ...] | None = None


class JobSpec(Spec, frozen=True):
    """A Job's `spec`, without its template."""

    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None
    suspend: bool = False
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy | None = None

    def pods_at_once(self, finished: int = 0) -> int:
        """Return how many pods the Job runs together, once so many of its completions are over."""
        left = self.parallelism if self.completions is None else self.completions - finished
        return min(self.parallelism, left)


class _JobStatus(Spec, frozen=True):
    start_time: str | None = None
    succeeded: int = 0
    failed: int = 0
    failed_indexes: str = ""  # such as "1,3-5". These are not tried again.

    @property
    def finished(self) -> int:
        runs = (run.partition("-") for run in self.failed_indexes.split(",") if re.fullmatch(_INDEXES, run))
        return self.succeeded + sum(int(last or first) - int(first) + 1 for first, _, last in runs)


class Job(Object):
    """A Kubernetes Job."""

    spec: JobSpec = field(default_factory=JobSpec)
    status: _JobStatus = field(default_factory=_JobStatus)

    @property
    def deadline(self) -> int | None:
        """When the Job's controller deletes its pods, in Unix seconds. Suspending a Job resets its clock."""
        started, seconds = unix_seconds(self.status.start_time), self.spec.active_deadline_seconds
        return None if started is None or seconds is None or self.spec.suspend else started + seconds

    @property
    def evictions_left(self) -> float:
        """How many of the Job's pods could be evicted, and surely be made again."""
        spec, policy = self.spec, self.spec.pod_failure_policy
        # With no `completions`, a Job makes no more pods once one has succeeded.
        if spec.suspend or (spec.completions is None and self.status.succeeded):
            return 0
        may_count = False
        # The first rule that matches decides, and an evicted pod may exit with any code.
        for rule in (policy.rules if policy else None) or ():
            is_for_evictions = _PodCondition("DisruptionTarget") in (rule.on_pod_conditions or ())
            if rule.action not in ("Ignore", "Count"):
                return 0
            may_count |= rule.action == "Count"
            if is_for_evictions and not may_count:
                return inf
            if is_for_evictions:
                break
        return (
            0 if spec.backoff_limit_per_index is not None else max(spec.backoff_limit - self.status.failed, 0)
        )


class _Ordinals(Spec, frozen=True):
    start: int = 0


class _StatefulSetSpec(Spec, frozen=True):
    replicas: int = 1
    pod_management_policy: str = "OrderedReady"
    ordinals: _Ordinals = field(default_factory=_Ordinals)


class StatefulSet(Object):
    """A Kubernetes StatefulSet."""

    spec: _StatefulSetSpec = field(default_factory=_StatefulSetSpec)


T = TypeVar("T", bound=Object)


@dataclass(frozen=True, eq=False)
class Kind(Generic[T]):
    """A kind of object, and where the API server has it if it is served."""

    name: str
    group: str
    versions: tuple[str, ...]  # of which the first that is served is used
    plural: str
    type: type[T]


JOB = Kind("Job", "batch", ("v1",), "jobs", Job)
STATEFUL_SET = Kind("StatefulSet", "apps", ("v1",), "statefulsets", StatefulSet)
JOB_SET = Kind("JobSet", "jobset.x-k8s.io", ("v1alpha2",), "jobsets", CustomObject)
LEADER_WORKER_SET = Kind(
    "LeaderWorkerSet", "leaderworkerset.x-k8s.io", ("v1",), "leaderworkersets", CustomObject
)
MPI_JOB = Kind("MPIJob", "kubeflow.org", ("v2beta1",), "mpijobs", CustomObject)
PLUGINS_GROUP = Kind("PodGroup", "scheduling.x-k8s.io", ("v1alpha1",), "podgroups", CustomObject)
VOLCANO_GROUP = Kind("PodGroup", "scheduling.volcano.sh", ("v1beta1",), "podgroups", CustomObject)
KUBERNETES_GROUP = Kind(
    "PodGroup", "scheduling.k8s.io", ("v1beta1", "v1alpha3", "v1alpha2"), "podgroups", CustomObject
)
KUBERNETES_WORKLOAD = Kind("Workload", "scheduling.k8s.io", ("v1alpha1",), "workloads", CustomObject)
KINDS: tuple[Kind[Any], ...] = (
    JOB,
    STATEFUL_SET,
    JOB_SET,
    LEADER_WORKER_SET,
    MPI_JOB,
    PLUGINS_GROUP,
    VOLCANO_GROUP,
    KUBERNETES_GROUP,
    KUBERNETES_WORKLOAD,
)


class Undecided(Invalid):
    """It is not yet known whether a pod is in a gang. The pod must wait, or its gang could start in part."""


class Lookup(Protocol):
    """Finds objects in one pod's namespace. Each method raises `Undecided` until it is sure."""

    def get(self, kind: Kind[T], name: str, uid: str = "") -> T | None:
        """Return the object, or None if there is none of that name, and of that UID if one is given."""

    def wait_for(self, kind: Kind[T], name: str) -> T | None:
        """Return an object that may be made after its pods; or None if it has been waited for in vain.

        A kind that is not served is not waited for.
        """
