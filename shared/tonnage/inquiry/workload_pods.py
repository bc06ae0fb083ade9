"""Finds a pod, or the pods of a Job, Deployment, StatefulSet or gang, with no right but to read pods."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tonnage.api.explain import JudgedPod, WorkloadSummary
from tonnage.kube.client import Absent, Kube, pod_path, segment
from tonnage.kube.listing import list_all
from tonnage.model.gang import gang_name
from tonnage.model.objects import Pod
from tonnage.workloads.pods import possible_gang_names


class NoSuchWork(Exception):
    """There is no such pod, or the workload has none. The message says where to look."""


def _is_owned(kind: str, pod: Pod, name: str) -> bool:
    return any((owner.kind, owner.name) == (kind, name) for owner in pod.metadata.owner_references)


def _is_deployed(pod: Pod, name: str) -> bool:
    return _is_owned("ReplicaSet", pod, f"{name}-{pod.metadata.labels.get('pod-template-hash')}")


def _is_in_gang(pod: Pod, name: str) -> bool:
    known = gang_name(pod.metadata)
    return name == known if known else name in possible_gang_names(pod)


# For each kind of workload: whether a pod belongs to the one with a name.
KINDS: dict[str, Callable[[Pod, str], bool]] = {
    "job": partial(_is_owned, "Job"),
    "deployment": _is_deployed,
    "statefulset": partial(_is_owned, "StatefulSet"),
    "gang": _is_in_gang,
}
_SHORT_NAMES = {"deploy": "deployment", "sts": "statefulset"}


def kind_named(word: str) -> str:
    """Return the kind that a word names as kubectl would take it, such as `deploy` or `jobs.batch`; or ""."""
    name = word.lower().removesuffix(".batch").removesuffix(".apps")
    kind = _SHORT_NAMES.get(name, name.removesuffix("s"))
    return kind if kind in KINDS else ""


async def find_pod(
    kube: Kube, namespace: str, kind: str, name: str
) -> tuple[JudgedPod, WorkloadSummary | None]:
    """Return the pod to explain for a workload, or with no `kind` the pod of that name."""
    if kind and (found := await _first_pod_of(kube, namespace, kind, name)):
        return found
    if not kind:
        with suppress(Absent):
            return await kube.get(pod_path(namespace, name), JudgedPod), None
    if kind == "job":
        raise NoSuchWork(
            f"there is no pod of job/{name} in namespace {namespace}; a suspended Job has none, and if "
            "admission denied them, the Job's events say why"
        )
    missing = f"pod of {kind}/{name} in namespace {namespace}" if kind else f"pod {namespace}/{name}"
    raise NoSuchWork(f"there is no {missing}; if admission denied it, its controller's events say why")


async def _first_pod_of(
    kube: Kube, namespace: str, kind: str, name: str
) -> tuple[JudgedPod, WorkloadSummary] | None:
    """Return the workload's pod whose turn is first, or else one that runs; or None if it has no pod."""
    pods = list[JudgedPod]()

    def take(some: list[JudgedPod]) -> None:
        pods.extend(pod for pod in some if KINDS[kind](pod, name))

    await list_all(kube, f"/api/v1/namespaces/{segment(namespace)}/pods", JudgedPod, take=take)
    if not pods:
        return None
    first, ended = min(pods, key=_most_telling_first), sum(pod.ended for pod in pods)
    bound = sum(bool(pod.spec.node_name) and not pod.ended for pod in pods)
    return first, WorkloadSummary(kind, name, first.metadata.name, len(pods) - bound - ended, bound, ended)


def _most_telling_first(pod: JudgedPod) -> tuple[bool, bool, bool, int, str, str]:
    meta = pod.metadata
    # Of a job's pods, one that another scheduler places has no card, and says nothing of the gang.
    is_others = pod.spec.scheduler_name == "default-scheduler"
    return (
        pod.ended,
        bool(pod.spec.node_name),
        is_others,
        -pod.spec.priority,
        meta.creation_timestamp or "",
        meta.name,
    )
