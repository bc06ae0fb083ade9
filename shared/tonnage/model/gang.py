"""Pods that start together or not at all, and the label and annotations that say so."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata

MAX_GANG = 512

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(rf"((?=.{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_WORD}")
_KEYS = frozenset((keys.GANG_SIZE, keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY))
_Key = Annotated[str, Meta(max_length=317)]


class Gang(Struct, frozen=True, gc=False, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1, max_length=63)]
    size: Annotated[int, Meta(ge=1, le=MAX_GANG)]
    # Keys of node labels.
    required: _Key = ""
    preferred: _Key = ""


def gang_name(pod: Metadata) -> str:
    """The label alone is another scheduler's business."""
    return pod.labels.get(keys.POD_GROUP, "") if keys.GANG_SIZE in pod.annotations else ""


def read_gang(pod: Metadata) -> Gang | None:
    notes = pod.annotations
    if _KEYS.isdisjoint(notes):
        return None
    if keys.GANG_SIZE not in notes:
        raise Invalid(f"{min(_KEYS.intersection(notes))} is for gangs, so it needs {keys.GANG_SIZE} too")
    size, name = notes[keys.GANG_SIZE].strip(), gang_name(pod)
    if not re.fullmatch("[0-9]{1,9}", size) or not 1 <= int(size) <= MAX_GANG:
        raise Invalid(f"{keys.GANG_SIZE} must be a whole number from 1 to {MAX_GANG}, not {quoted(size)}")
    if not re.fullmatch(_WORD, name):
        raise Invalid(f"{keys.GANG_SIZE} needs the label {keys.POD_GROUP}, with the gang's name")
    return Gang(name, int(size), _key(pod, keys.REQUIRED_TOPOLOGY), _key(pod, keys.PREFERRED_TOPOLOGY))


def _key(pod: Metadata, annotation: str) -> str:
    key = pod.annotations.get(annotation, "").strip()
    if annotation in pod.annotations and (len(key) > 317 or not _LABEL_KEY.fullmatch(key)):
        raise Invalid(
            f"{annotation} must be the key of a node label, such as {keys.LEAF_SWITCH}, not {quoted(key)}"
        )
    return key
