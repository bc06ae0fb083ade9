"""What a pod's own labels and annotations say of its group, its role and its rank."""

from collections.abc import Iterator

from tonnage.model.keys import GANG, POD_GROUP
from tonnage.model.objects import Metadata, Pod
from tonnage.workloads import keys
from tonnage.workloads.declaration import Group, short_name

# Sorts a job's pods as its framework numbers them: by replica, and then within the replica.
Rank = tuple[int, int]
# What a controller would make again if a pod were lost: the pod's role and rank.
Slot = tuple[str, Rank | None]

_FIRST_ROLES = "launcher", "master"


def groups_of(pod: Pod) -> dict[str, Group]:
    """Return every group that a pod names, by the source that defines it."""
    return {group.source: group for group in _groups(pod)}


def _groups(pod: Pod) -> Iterator[Group]:
    meta, labels = pod.metadata, pod.metadata.labels
    if name := labels.get(POD_GROUP):
        yield Group("scheduler-plugins", name)
    if name := meta.annotations.get(keys.VOLCANO_GROUP):
        yield Group("volcano", name)
    if name := label_or_annotation(meta, keys.KUEUE_GROUP):
        yield Group("kueue", name)
    if (group := pod.spec.scheduling_group) and group.pod_group_name:
        yield Group("kubernetes", group.pod_group_name)
    if reference := pod.spec.workload_ref:
        yield Group(
            "workload",
            reference.name,
            (
                reference.pod_group,
                reference.pod_group_replica_key,
            ),
        )
    if (name := labels.get(keys.LWS_NAME)) and keys.LWS_SIZE in meta.annotations:
        # The group's key and index both survive a rollout.
        index = labels.get(keys.LWS_GROUP_INDEX) or labels.get(keys.LWS_GROUP_KEY, "")
        yield Group("lws", f"{name}-{index}", (labels.get(keys.LWS_REVISION, ""),))
    if name := labels.get(keys.JOBSET_NAME):
        yield Group(
            "jobset",
            name,
            (
                labels.get(keys.JOBSET_UID, ""),
                labels.get(keys.JOBSET_ATTEMPT, ""),
            ),
        )
    if (name := labels.get(keys.KUBEFLOW_JOB)) and labels.get(keys.KUBEFLOW_OPERATOR) == "mpi-operator":
        yield Group("mpi", name)
    if (owner := meta.controller) and owner.kind in ("Job", "StatefulSet"):
        yield Group("controller", owner.name, (owner.uid,))


def may_be_in_gang(pod: Pod) -> bool:
    """Return whether anything but Tonnage's own size annotation could put a pod in a gang."""
    return GANG in pod.metadata.annotations or any(_groups(pod))


def possible_gang_names(pod: Pod) -> set[str]:
    """Return the names that a pod's gang could have. Only other objects say whether it has one."""
    return {gang_name_of(group) for group in _groups(pod)}


def gang_name_of(group: Group) -> str:
    """Return the name of the gang that a group's pods form."""
    return short_name(
        "-".join(filter(None, (group.name, *group.details))) if group.source == "workload" else group.name
    )


def task_of(pod: Metadata) -> str:
    """Return the name under which a Volcano PodGroup may state a minimum for the pod's like."""
    return label_or_annotation(pod, keys.VOLCANO_TASK)


def role_of(pod: Metadata) -> str:
    """Return the name of the template, among its job's several, from which a pod was made."""
    if (owner := pod.controller) and owner.kind == "StatefulSet":
        return ""
    roles = keys.JOBSET_ROLE, keys.KUBEFLOW_TYPE, keys.KUBEFLOW_ROLE, keys.RAY_GROUP, keys.VOLCANO_TASK
    if pod.labels.get(keys.KUBEFLOW_ROLE) == "launcher":
        return "launcher"
    return next(filter(None, (label_or_annotation(pod, key) for key in (*roles, keys.KUEUE_ROLE))), "")


def index_of(pod: Metadata) -> int | None:
    """Return a pod's number within its Job, its replica or its role, or None if it has none."""
    sources = (
        keys.LWS_WORKER_INDEX,
        keys.KUBEFLOW_INDEX,
        keys.COMPLETION_INDEX,
        keys.RAY_HOST_INDEX,
        keys.RAY_REPLICA_INDEX,
        keys.VOLCANO_TASK_INDEX,
        keys.POD_INDEX,
        pod.annotations.get(keys.KUEUE_INDEX_LABEL, keys.KUEUE_INDEX),
    )
    return next((index for key in sources if (index := number_in(pod, key)) is not None), None)


def rank_of(pod: Metadata) -> Rank | None:
    """Return where a pod comes among its job's pods, or None if they are not numbered."""
    if pod.labels.get(keys.KUBEFLOW_ROLE) in _FIRST_ROLES:
        return -1, 0
    if (index := index_of(pod)) is None:
        return None
    replicas = keys.JOBSET_GLOBAL_INDEX, keys.JOBSET_JOB_INDEX, keys.RAY_REPLICA_INDEX
    return next((number for key in replicas if (number := number_in(pod, key)) is not None), 0), index


def slot_of(pod: Metadata) -> Slot:
    """Return what a pod has in common with its replacement, and with no other pod of its job."""
    return role_of(pod), rank_of(pod)


def label_or_annotation(pod: Metadata, key: str) -> str:
    """Return the value of a key that some controllers write as a label and others as an annotation."""
    return pod.labels.get(key) or pod.annotations.get(key, "")


def number_in(pod: Metadata, key: str) -> int | None:
    """Return the whole number in a label or annotation, or None if it holds none."""
    text = label_or_annotation(pod, key)
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 9 else None
