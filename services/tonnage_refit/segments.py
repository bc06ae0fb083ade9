"""Checks a refit request against its pod, and works out the patch. It has no I/O.

A pod's device list has one segment for each container, and a refit rewrites one segment.
"""

from collections.abc import Sequence

from tonnage.api.accounting import Move
from tonnage.api.refit import RefitRequest
from tonnage.model.devices import Grant
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage.vendors.formats.device_list import write_device_list
from tonnage.vendors.formats.slice_annotations import reads_its_cards
from tonnage.vendors.registry import Vendors


def move_for(request: RefitRequest, pod: Pod, vendors: Vendors, policy: Policy) -> Move:
    """Return the ledger's `Move` for a refit request.

    Raises `Invalid` unless this version of the pod shows that container waiting for its cards.
    """
    meta, index = pod.metadata, request.container_index
    if meta.uid != request.pod_uid or pod.spec.node_name != request.node_name or pod.ended:
        raise Invalid("no such pod is on that node")
    demand = vendors.demand(pod, policy)
    asks = [
        ask
        for ask in (demand.asks if demand else ())
        if (ask.container, ask.vendor) == (index, request.device_type)
    ]
    if demand is None or not asks:
        raise Invalid(f"container {index} asks for no device of type {quoted(request.device_type)}")
    [ask] = asks
    if request.container_name not in ("", ask.name):
        raise Invalid(f"container {index} is {ask.name}, not {quoted(request.container_name)}")
    if reads_its_cards(pod.spec.all_containers[index]):
        raise Invalid(f"container {ask.name} reads its cards from an annotation, so it cannot be moved")
    spec = vendors[ask.vendor].spec
    granted, waiting = (
        meta.annotations.get(key, "").split(";") for key in (spec.allocated_key, spec.to_allocate_key)
    )
    # A list without its empty segments has this container somewhere else.
    if [position for position, text in enumerate(granted) if text] != [
        other.container for other in demand.asks if other.vendor == ask.vendor
    ]:
        raise Invalid(f"{spec.allocated_key} does not have one segment for each container")
    if _is_allocated(index, granted, waiting):
        raise Invalid(f"container {ask.name} has already been allocated")
    return Move(
        meta.uid,
        request.node_name,
        meta.version,
        index,
        ask.vendor,
        request.allowed,
        ask.selector,
        demand.policy,
    )


def segment(grants: Sequence[Grant], move: Move) -> str:
    """Return the moved container's segment of a device list with these grants, without its separator."""
    container_grants = [
        grant for grant in grants if (grant.container, grant.vendor) == (move.container, move.vendor)
    ]
    return write_device_list(container_grants, move.container + 1).strip(";")


def patch_for(pod: Pod, move: Move, text: str, vendors: Vendors) -> dict[str, object]:
    """Return the patch that makes `text` the container's segment in both of the pod's device lists."""
    spec, annotations = vendors[move.vendor].spec, {}
    for key in (spec.allocated_key, spec.to_allocate_key):
        segments = pod.metadata.annotations[key].split(";")
        segments[move.container] = text
        annotations[key] = ";".join(segments)
    return {"metadata": {**_preconditions(move), "annotations": annotations}}


def _is_allocated(container: int, granted: Sequence[str], waiting: Sequence[str]) -> bool:
    """Return whether the device plugin has already given the container its cards, which then cannot change.

    The plugin empties a container's segment in the list of those `waiting` when it serves the container.
    """
    return container >= len(waiting) or waiting[container] != granted[container]


def _preconditions(move: Move) -> dict[str, str]:
    """Return the fields that stop a patch from landing after Allocate, or after the pod has been settled."""
    return {"uid": move.uid, "resourceVersion": str(move.version)}
