"""Reads the topology that annotations ask for: Tonnage's own, Kueue's and KAI's."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tonnage.model.errors import Invalid
from tonnage.model.gang import MAX_GANG, Segment, gang_size_in, label_key
from tonnage.model.keys import PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY
from tonnage.model.objects import Metadata
from tonnage.workloads import keys
from tonnage.workloads.controllers.base import Controller
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.pods import index_of, role_of

_MAX_LEVELS = 4


class _Level(Struct):
    topology: str
    size: Annotated[int, Meta(ge=1, le=MAX_GANG)]


_Levels = Annotated[list[_Level], Meta(max_length=_MAX_LEVELS)]


def with_topology(
    declared: Declaration, pod: Metadata, annotations: Mapping[str, str], controller: Controller | None
) -> Declaration:
    """Return a declaration with the topology in `annotations`, which are the pod's and its owners'."""

    def first(*names: str) -> str:
        return next((label_key(annotations[name], name) for name in names if name in annotations), "")

    pod_set, outer = (
        annotations.get(keys.KUEUE_PODSET_GROUP) or role_of(pod) or annotations.get(keys.KUEUE_ROLE, ""),
        [],
    )
    # Kueue's requirement is of one template's pods, which need not be the whole gang.
    if REQUIRED_TOPOLOGY not in annotations and (key := first(keys.KUEUE_REQUIRED)):
        outer.append(Segment(key, f"pod set {pod_set}"))
    preferred = first(
        PREFERRED_TOPOLOGY, keys.KUEUE_PREFERRED, keys.KAI_PREFERRED, keys.KAI_SEGMENT_PREFERRED
    )
    return replace(
        declared,
        required=first(REQUIRED_TOPOLOGY, keys.KAI_REQUIRED) or declared.required,
        preferred=preferred or declared.preferred,
        segments=(*outer, *declared.segments, *_equal_segments(pod, annotations, controller)),
    )


def shared_topology(members: Sequence[Declaration]) -> Declaration:
    """Return a member's declaration, with the topology of the gang as a whole.

    What only some members state holds for all, and a segment that has every member is a required topology.
    """
    in_common = set.intersection(*(set(member.segments) for member in members))
    of_segments = (segment.key for segment in members[0].segments if segment in in_common)
    required = chain((member.required for member in members), of_segments)
    preferred = (member.preferred for member in members)
    return replace(
        members[0], required=next(filter(None, required), ""), preferred=next(filter(None, preferred), "")
    )


def _equal_segments(
    pod: Metadata, annotations: Mapping[str, str], controller: Controller | None
) -> Iterator[Segment]:
    """Yield the runs of consecutive ranks that the pod is in, each of which must stay within one domain."""
    for source, key, size in _levels(annotations, controller.segment_size if controller else 0):
        index = index_of(pod)
        number = controller.segment_number(size) if controller else index and index // size
        if number is None:
            raise Invalid(
                f"{source} needs numbered pods, such as those of a Job with completionMode: Indexed"
            )
        yield Segment(key, f"{role_of(pod)}/{number} of {size}", size)


def _levels(annotations: Mapping[str, str], usual_size: int) -> Iterator[tuple[str, str, int]]:
    """Yield each level of segments, the widest first: the annotation that asks, a node label and a size."""
    if (text := annotations.get(source := keys.KUEUE_SLICE_LEVELS)) is not None:
        try:
            levels = msgspec.json.decode(text, type=_Levels)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"{source} cannot be read: {error}") from error
        yield from ((source, label_key(level.topology, source), level.size) for level in levels)
        return
    for source, size_key in (
        (keys.KUEUE_SLICE_TOPOLOGY, keys.KUEUE_SLICE_SIZE),
        (keys.KAI_SEGMENT_REQUIRED, keys.KAI_SEGMENT_SIZE),
    ):
        if source in annotations:
            if size_key not in annotations and not usual_size:
                raise Invalid(f"{source} needs {size_key} too")
            size = gang_size_in(annotations.get(size_key, usual_size), size_key)
            yield source, label_key(annotations[source], source), size
            return
