"""Gangs, which are groups of pods that start together or not at all, and how a pod declares its gang."""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata

MAX_GANG = 4096
MAX_OWNERS = 16
MAX_NAME_LENGTH = 63
_MAX_RECORD_LENGTH = 4096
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
_TOPOLOGY = keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY
_KINDS_THAT_NEVER_FINISH = "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"
_LabelKey = Annotated[str, Meta(max_length=317)]


class Gang(Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    """The gang that a pod declares: its name in the namespace, how many must start together, and where."""

    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    size: Annotated[int, Meta(ge=1, le=MAX_GANG)]
    # Keys of node labels. The members' nodes must, or should, have the same value for the label.
    required: _LabelKey = ""
    preferred: _LabelKey = ""
    owner: Annotated[str, Meta(max_length=64)] = NO_OWNER  # the pod's own, as `gang_owner` gives it
    sole_owner: bool = False  # the owner stands for the whole gang, so no other owner's pods are taken in
    # How many of its size are made only once the rest run. The scheduler keeps room for those.
    later: Annotated[int, Meta(ge=0, lt=MAX_GANG)] = 0

    @property
    def first_members(self) -> int:
        """How many members must have seats before any is bound."""
        return max(self.size - self.later, 1)

    @property
    def declaration(self) -> tuple[str, int, int, str, str]:
        """What all members must agree on, which is everything but their owners."""
        return self.name, self.size, self.later, self.required, self.preferred


class Segment(Struct, frozen=True, gc=False, omit_defaults=True):
    """Some members of a gang whose nodes must have one value of a label, as a tensor-parallel group's do."""

    key: _LabelKey
    name: str  # unique in the gang
    size: int = 0  # of members, if that is known


class Membership(Struct, frozen=True, gc=False):
    """A pod's gang, as the scheduler has read it from other objects.

    It is recorded on the pod, so that nothing else need read those, and so that it outlasts them.
    """

    version: Literal[1]
    gang: Gang
    segments: tuple[Segment, ...] = ()

    def segment_labels(self) -> dict[str, Segment]:
        """Return the pod's segments, by a label that only a segment's members have. It is never written."""
        prefix = f"segment of {self.gang.name}/{self.gang.owner}"
        return {f"{prefix}/{segment.name}/{segment.key}": segment for segment in self.segments}

    def segments_within_domain(self) -> dict[str, Segment]:
        """Return the `segment_labels` that the gang's required topology does not already see to."""
        return {
            label: each for label, each in self.segment_labels().items() if each.key != self.gang.required
        }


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
    """Return the name of the gang that the pod's own annotations put it in, or "".

    With the pod-group label and no size, only a PodGroup can say whether the pod is in a gang.
    """
    if recorded := read_membership(pod):
        return recorded.gang.name
    return pod.labels.get(keys.POD_GROUP, "") if keys.GANG_SIZE in pod.annotations else ""


def gang_size(pod: Metadata) -> int:
    """Return the size that the pod's own annotations give its gang, or 0 if they give no valid one."""
    if recorded := read_membership(pod):
        return recorded.gang.size
    return _size_or_zero(pod.annotations.get(keys.GANG_SIZE, ""))


def gang_owner(pod: Metadata) -> str:
    """Return what tells the pod's gang from others of its name."""
    return recorded.gang.owner if (recorded := read_membership(pod)) else controller_digest(pod)


def controller_digest(pod: Metadata) -> str:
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
    return owner_digest(identity)


def owner_digest(*identity: str) -> str:
    """Return a short digest that stands for an owner."""
    return sha256("/".join(identity).encode()).hexdigest()[:16]


def can_finish(pod: Metadata) -> bool:
    """Return whether the phase Succeeded means that the pod has done its work, and was not just stopped."""
    controller = pod.controller
    return pod.deletion_timestamp is None and not (controller and controller.kind in _KINDS_THAT_NEVER_FINISH)


def read_gang(pod: Metadata) -> Gang | None:
    """Return the gang that is recorded on the pod, or else its `own_gang`."""
    return recorded.gang if (recorded := read_membership(pod)) else own_gang(pod)


def own_gang(pod: Metadata) -> Gang | None:
    """Return the gang that the pod declares with a size, or None. Raises `Invalid` if that is faulty."""
    notes = pod.annotations
    if keys.GANG_SIZE not in notes:
        return None
    size, name = gang_size_in(notes[keys.GANG_SIZE], keys.GANG_SIZE), pod.labels.get(keys.POD_GROUP, "")
    if not re.fullmatch(_LABEL_VALUE, name):
        raise Invalid(f"{keys.GANG_SIZE} needs the label {keys.POD_GROUP}, with the gang's name")
    required, preferred = (label_key(notes[key], key) if key in notes else "" for key in _TOPOLOGY)
    return Gang(name, size, required, preferred, controller_digest(pod))


def check_no_topology(pod: Metadata) -> None:
    """Raise `Invalid` if a pod that is in no gang has an annotation that only a gang can follow."""
    for key in sorted(pod.annotations.keys() & _TOPOLOGY):
        raise Invalid(f"{key} is for gangs, so it needs {keys.GANG_SIZE} too, or another declaration of one")


def is_gang_meant(annotations: Mapping[str, str]) -> bool | None:
    """Return what `tonnage.io/gang` says, or None if it is absent. Raises `Invalid` for any other value."""
    if (text := annotations.get(keys.GANG)) is None:
        return None
    if (word := text.strip().lower()) not in ("true", "false"):
        raise Invalid(f"{keys.GANG} must be true or false, not {quoted(text)}")
    return word == "true"


def gang_size_in(given: str | int, field: str) -> int:
    """Return a number of members. Raises `Invalid`, with the name of its `field`, if no gang can have it."""
    if not (size := _size_or_zero(str(given))):
        raise Invalid(
            f"{field} must be a whole number from 1 to {MAX_GANG}, not {quoted(str(given).strip())}"
        )
    return size


def label_key(given: str, field: str) -> str:
    """Return the key of a node label. Raises `Invalid`, with the name of its `field`, if it is not one."""
    key = given.strip()
    if len(key) > 317 or not _LABEL_KEY.fullmatch(key):
        raise Invalid(
            f"{field} must be the key of a node label, such as {keys.LEAF_SWITCH}, not {quoted(key)}"
        )
    return key


def write_membership(membership: Membership) -> str:
    """Return the value of the annotation that records a pod's gang."""
    return msgspec.json.encode(membership).decode()


def read_membership(pod: Metadata) -> Membership | None:
    """Return the gang that the scheduler has recorded on a pod. Any other version counts as absent."""
    text = pod.annotations.get(keys.GANG_MEMBER)
    return _decoded_membership(text) if text and len(text) <= _MAX_RECORD_LENGTH else None


@lru_cache(1024)
def _decoded_membership(text: str) -> Membership | None:
    try:
        return msgspec.json.decode(text, type=Membership)
    except (ValueError, RecursionError):
        return None


def seat_seconds(size: int, bind_timeout: float) -> float:
    """Return how long a member keeps its seat while its gang is being bound. A large gang takes longer."""
    return min(bind_timeout * max(size / _MEMBERS_A_BIND_TIMEOUT, 1), _MAX_SEAT_SECONDS)


def _size_or_zero(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,9}", text.strip()) and int(text) <= MAX_GANG else 0
