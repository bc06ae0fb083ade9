"""Gangs, which are groups of pods that start together or not at all, and how a pod declares its gang."""

import re
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata

MAX_GANG = 4096
MAX_OWNERS = 16
# Binding a gang of this size takes a fraction of a bind's timeout, even on a slow control plane.
_MEMBERS_A_BIND_TIMEOUT = 512
_MAX_SEAT_SECONDS = 3600

# The owners whose pods are members of one gang, sorted. Together with its namespace and name, they identify
# the gang. They are empty where any owner's pod may join: in a gang of more than `MAX_OWNERS` owners, and in
# one that began before owners were recorded.
Owners = tuple[str, ...]
NO_OWNER = ""  # of a pod that has no controller

_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(rf"((?=.{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_LABEL_VALUE}")
_GANG_ANNOTATIONS = frozenset((keys.GANG_SIZE, keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY))
_KINDS_THAT_NEVER_FINISH = "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"
_LabelKey = Annotated[str, Meta(max_length=317)]


class Gang(Struct, frozen=True, gc=False, omit_defaults=True):
    """The gang that a pod declares: its name in the namespace, how many must start together, and where."""

    name: Annotated[str, Meta(min_length=1, max_length=63)]
    size: Annotated[int, Meta(ge=1, le=MAX_GANG)]
    # Keys of node labels. The members' nodes must, or should, have the same value for the label.
    required: _LabelKey = ""
    preferred: _LabelKey = ""
    owner: Annotated[str, Meta(max_length=64)] = NO_OWNER  # the pod's own, as `gang_owner` gives it

    @property
    def declaration(self) -> tuple[str, int, str, str]:
        """What all members must agree on, which is everything but their owners."""
        return self.name, self.size, self.required, self.preferred


class Succeeded(Struct, frozen=True, gc=False, omit_defaults=True):
    """A member of a gang that has finished its work. It still counts, for as long as its pod exists."""

    namespace: str
    name: str
    node: str
    gang: str
    owner: str = NO_OWNER
    owners: Owners = ()


class GangEviction(Struct, frozen=True, gc=False, omit_defaults=True):
    """The mark on each member of a gang that is being evicted: once the member `first` is lost, it follows.

    A mark condemns only the pod that carries it, so nobody can aim one at another tenant.
    """

    first: str  # a UID
    preemptor: str = ""  # as namespace/name; empty if the gang is evicted for being below its size


def gang_name(pod: Metadata) -> str:
    """Return the name of the pod's gang, or "" if the pod is in none.

    A pod with the pod-group label and no size annotation belongs to another scheduler's group.
    """
    return pod.labels.get(keys.POD_GROUP, "") if keys.GANG_SIZE in pod.annotations else ""


def gang_size(pod: Metadata) -> int:
    """Return the size that the pod declares for its gang, or 0 if it declares no valid one."""
    size = pod.annotations.get(keys.GANG_SIZE, "").strip()
    return int(size) if re.fullmatch("[0-9]{1,9}", size) and int(size) <= MAX_GANG else 0


def gang_owner(pod: Metadata) -> str:
    """Return a short digest that stands for the pod's controller, or `NO_OWNER`.

    All of a Deployment's ReplicaSets are one owner. A rollout makes only a few new pods at a time, so they
    could never be a gang of their own.
    """
    if (controller := pod.controller) is None:
        return NO_OWNER
    identity, (deployment, _, revision) = controller.uid, controller.name.rpartition("-")
    revisions = (value for key, value in pod.labels.items() if key.endswith("pod-template-hash"))
    if controller.kind == "ReplicaSet" and revision in revisions:
        identity = f"Deployment/{deployment}"
    return sha256(identity.encode()).hexdigest()[:16]


def can_finish(pod: Metadata) -> bool:
    """Return whether the phase Succeeded means that the pod has done its work, and was not just stopped."""
    controller = pod.controller
    return pod.deletion_timestamp is None and not (controller and controller.kind in _KINDS_THAT_NEVER_FINISH)


def read_gang(pod: Metadata) -> Gang | None:
    """Return the gang that the pod declares, or None. Raises `Invalid` for a faulty declaration."""
    annotations = pod.annotations
    if _GANG_ANNOTATIONS.isdisjoint(annotations):
        return None
    if keys.GANG_SIZE not in annotations:
        key = min(_GANG_ANNOTATIONS.intersection(annotations))
        raise Invalid(f"{key} is for gangs, so it needs {keys.GANG_SIZE} too")
    size, name = gang_size(pod), gang_name(pod)
    if not size:
        given = quoted(annotations[keys.GANG_SIZE].strip())
        raise Invalid(f"{keys.GANG_SIZE} must be a whole number from 1 to {MAX_GANG}, not {given}")
    if not re.fullmatch(_LABEL_VALUE, name):
        raise Invalid(f"{keys.GANG_SIZE} needs the label {keys.POD_GROUP}, with the gang's name")
    return Gang(
        name,
        size,
        _topology_key(pod, keys.REQUIRED_TOPOLOGY),
        _topology_key(pod, keys.PREFERRED_TOPOLOGY),
        gang_owner(pod),
    )


def seat_seconds(size: int, bind_timeout: float) -> float:
    """Return how long a member keeps its seat while its gang is being bound. A large gang takes longer."""
    return min(bind_timeout * max(size / _MEMBERS_A_BIND_TIMEOUT, 1), _MAX_SEAT_SECONDS)


def _topology_key(pod: Metadata, annotation: str) -> str:
    key = pod.annotations.get(annotation, "").strip()
    if annotation in pod.annotations and (len(key) > 317 or not _LABEL_KEY.fullmatch(key)):
        raise Invalid(
            f"{annotation} must be the key of a node label, such as {keys.LEAF_SWITCH}, not {quoted(key)}"
        )
    return key
