"""Refuses a pod whose annotations leave no space for those that Tonnage and the device plugin add.

Kubernetes rejects every change to a pod whose annotations pass its limit. A plugin could then never mark such
a pod as served, and the pod would keep its node's lock.
"""

from collections.abc import Iterable

from tonnage.model import keys
from tonnage.model.devices import MAX_ID_LENGTH, Demand, Inventory
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod

# Kubernetes' limit on all keys and values together.
LIMIT = 256 << 10
# Left free after the Binding, for the plugin and for the writer's settling patch.
SPARE = 4 << 10
# The node's name, times, the pod's quota scopes, and the keys of one vendor's annotations.
_BYTES_A_VENDOR = 1536
# Every container has a separator in each device list, even one that asks for nothing.
_BYTES_A_CONTAINER = 8
# What stands beside a card's id each time that a slice is listed.
_BYTES_A_MENTION = 112
# In the two device lists, and in a list of the vendor's own.
_MENTIONS = 3
# These are written while the pod waits. They are allowed for from the start, and so are not counted twice.
_WRITTEN_WHILE_WAITING = (keys.WOKEN, keys.GANG_SEAT, keys.EARMARK, keys.GANG_EARMARK, keys.GANG_MEMBER)
# Apart from one list of the pod's cards: a node's name, and the UIDs of some dozens of pods to evict.
_BYTES_WHILE_WAITING = 2048


def check_annotation_size(pod: Pod, demand: Demand, nodes: Iterable[Inventory]) -> None:
    """Raise `Invalid` unless the pod could be bound to any of `nodes` with `SPARE` bytes left."""
    # Nearly every pod has enough space whatever its cards are called, which saves reading them all.
    if _excess(pod, demand, MAX_ID_LENGTH) <= 0:
        return
    longest = max((len(card.id.encode()) for node in nodes for card in node.cards), default=0)
    if (excess := _excess(pod, demand, longest)) > 0:
        raise Invalid(
            f"the pod's annotations leave too little of Kubernetes' {LIMIT >> 10} KiB for its allocation; "
            f"shorten them by {excess} bytes"
        )


def binding_size(pod: Pod, demand: Demand, id_length: int) -> int:
    """Return the most bytes of annotations that a Binding adds, if no card's id exceeds `id_length`."""
    vendors = len({ask.vendor for ask in demand.asks})
    fixed = _BYTES_A_VENDOR + _BYTES_A_CONTAINER * len(pod.spec.all_containers)
    return vendors * fixed + _MENTIONS * _list_size(demand, id_length)


def _excess(pod: Pod, demand: Demand, id_length: int) -> int:
    """Return by how many bytes the pod's annotations could come to be too large."""
    annotations = pod.metadata.annotations
    allowed = _BYTES_WHILE_WAITING + _list_size(demand, id_length)
    written = _size((key, annotations[key]) for key in _WRITTEN_WHILE_WAITING if key in annotations)
    to_come = max(allowed - written, 0) + binding_size(pod, demand, id_length)
    return _size(annotations.items()) + to_come + SPARE - LIMIT


def _list_size(demand: Demand, id_length: int) -> int:
    return sum(ask.count for ask in demand.asks) * (id_length + _BYTES_A_MENTION)


def _size(annotations: Iterable[tuple[str, str]]) -> int:
    return sum(len(key.encode()) + len(value.encode()) for key, value in annotations)
