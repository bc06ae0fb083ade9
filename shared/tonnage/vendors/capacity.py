"""Cards that no plugin lists, worked out from a node's capacity."""

from collections.abc import Mapping

from tonnage.model.devices import MAX_CARDS, Card, Load
from tonnage.model.errors import Invalid
from tonnage.model.objects import Node
from tonnage.vendors.amounts import quantity
from tonnage.vendors.hooks import Scene
from tonnage.vendors.spec import Layout, VendorSpec


def whole(amounts: Mapping[str, str | int], resource: str, default: int = 0) -> int:
    value = quantity(amounts[resource]) if resource in amounts else None
    return default if value is None else min(max(int(value), 0), 2**31)


def from_capacity(node: Node, spec: VendorSpec, layout: Layout) -> tuple[Card, ...]:
    capacity, memory = node.status.capacity, layout.memory
    if layout.slots == 1:
        count = whole(capacity, spec.count_resource)
        # The plugin says how many cards are broken, and not which.
        healthy = whole(node.status.allocatable, spec.count_resource)
    else:
        cores = whole(capacity, spec.cores_resource)
        count = -(-cores // layout.cores)
        # Such a plugin need not advertise the count resource, so its cores show how many cards work.
        healthy = -(-whole(node.status.allocatable, spec.cores_resource) // layout.cores)
        memory = whole(capacity, spec.memory_resource) * spec.memory_factor * layout.cores // max(cores, 1)
    if count > MAX_CARDS:
        raise Invalid(f"it comes to {count} cards, and a node may have {MAX_CARDS}")
    return tuple(
        Card(
            id=f"{node.metadata.name}-{layout.infix}-{index}",
            vendor=spec.word,
            index=index,
            slots=layout.slots,
            memory=min(memory, 2**31),
            cores=layout.cores,
            type=spec.word,
            numa=0,
            mode="",
            healthy=index < healthy,
            cordoned=False,
        )
        for index in range(count)
    )


def stands_in_for_broken(card: Card, load: Load, scene: Scene) -> bool:
    """The last cards count as the broken or lost ones. For each that is in use, an idle one takes its place.

    Otherwise the kubelet would be sent more pods than it has working cards, and fail each.
    """
    working, stem = {other.id for other in scene.cards if other.healthy}, card.id.rpartition("-")[0]
    owed = sum(id_ not in working and id_.rpartition("-")[0] == stem for id_ in scene.loads)
    if not owed or load.slots:
        return False
    return card in [other for other in scene.cards if other.healthy and not scene.load(other).slots][-owed:]
