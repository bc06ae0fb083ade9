"""Gangs, which are groups of pods that start together or not at all, and how a pod declares its gang."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata

MAX_GANG = 512

_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(rf"((?=.{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_LABEL_VALUE}")
_GANG_ANNOTATIONS = frozenset((keys.GANG_SIZE, keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY))
_LabelKey = Annotated[str, Meta(max_length=317)]


class Gang(Struct, frozen=True, gc=False, omit_defaults=True):
    """The gang that a pod declares: its name in the namespace, how many must start together, and where."""

    name: Annotated[str, Meta(min_length=1, max_length=63)]
    size: Annotated[int, Meta(ge=1, le=MAX_GANG)]
    # Keys of node labels. The members' nodes must, or should, have the same value for the label.
    required: _LabelKey = ""
    preferred: _LabelKey = ""


def gang_name(pod: Metadata) -> str:
    """Return the name of the pod's gang, or "" if the pod is in none.

    A pod with the pod-group label and no size annotation belongs to another scheduler's group.
    """
    return pod.labels.get(keys.POD_GROUP, "") if keys.GANG_SIZE in pod.annotations else ""


def read_gang(pod: Metadata) -> Gang | None:
    """Return the gang that the pod declares, or None. Raises `Invalid` for a faulty declaration."""
    annotations = pod.annotations
    if _GANG_ANNOTATIONS.isdisjoint(annotations):
        return None
    if keys.GANG_SIZE not in annotations:
        key = min(_GANG_ANNOTATIONS.intersection(annotations))
        raise Invalid(f"{key} is for gangs, so it needs {keys.GANG_SIZE} too")
    size, name = annotations[keys.GANG_SIZE].strip(), gang_name(pod)
    if not re.fullmatch("[0-9]{1,9}", size) or not 1 <= int(size) <= MAX_GANG:
        raise Invalid(f"{keys.GANG_SIZE} must be a whole number from 1 to {MAX_GANG}, not {quoted(size)}")
    if not re.fullmatch(_LABEL_VALUE, name):
        raise Invalid(f"{keys.GANG_SIZE} needs the label {keys.POD_GROUP}, with the gang's name")
    return Gang(
        name,
        int(size),
        _topology_key(pod, keys.REQUIRED_TOPOLOGY),
        _topology_key(pod, keys.PREFERRED_TOPOLOGY),
    )


def _topology_key(pod: Metadata, annotation: str) -> str:
    key = pod.annotations.get(annotation, "").strip()
    if annotation in pod.annotations and (len(key) > 317 or not _LABEL_KEY.fullmatch(key)):
        raise Invalid(
            f"{annotation} must be the key of a node label, such as {keys.LEAF_SWITCH}, not {quoted(key)}"
        )
    return key
