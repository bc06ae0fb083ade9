"""Works out a node's cards from its capacity, for the vendors whose plugins do not list them."""

from collections.abc import Mapping

from tonnage.model.devices import MAX_CARDS, Card, Load
from tonnage.model.errors import Invalid
from tonnage.model.objects import Node
from tonnage.vendors.amounts import quantity_or_none
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.spec import CapacityLayout, VendorSpec


def whole_amount(amounts: Mapping[str, str | int], resource: str, default: int = 0) -> int:
    """Return a node's amount of a resource, rounded down, or `default` if it is absent or malformed."""
    value = quantity_or_none(amounts[resource]) if resource in amounts else None
    return default if value is None else min(max(int(value), 0), 2**31)


def cards_from_capacity(node: Node, spec: VendorSpec, layout: CapacityLayout) -> tuple[Card, ...]:
    """Return the cards that the node's capacity implies. Raises `Invalid` if there are too many.

    The plugin says how many cards are broken, and not which, so the last ones are marked unhealthy.
    """
    capacity, memory = node.status.capacity, layout.memory
    if layout.slots == 1:
        count = whole_amount(capacity, spec.count_resource)
        healthy = whole_amount(node.status.allocatable, spec.count_resource)
    else:
        cores = whole_amount(capacity, spec.cores_resource)
        count = -(-cores // layout.cores)
        # Such a plugin need not advertise the count resource, so its cores show how many cards work.
        healthy = -(-whole_amount(node.status.allocatable, spec.cores_resource) // layout.cores)
        memory = (
            whole_amount(capacity, spec.memory_resource) * spec.memory_factor * layout.cores // max(cores, 1)
        )
    if count > MAX_CARDS:
        raise Invalid(f"it comes to {count} cards, and a node may have {MAX_CARDS} at most")
    return tuple(
        Card(
            id=f"{node.metadata.name}-{layout.id_infix}-{index}",
            vendor=spec.name,
            index=index,
            slots=layout.slots,
            memory=min(memory, 2**31),
            cores=layout.cores,
            type=spec.name,
            numa=0,
            mode="",
            healthy=index < healthy,
            cordoned=False,
        )
        for index in range(count)
    )


def is_kept_for_broken_card(card: Card, load: Load, context: FitContext) -> bool:
    """Return whether this idle card must stay free, because the broken card may really be this one.

    The last cards count as the broken or lost ones. For each of those that is in use, an idle card is kept
    back in its place. Otherwise the kubelet would be sent more pods than it has working cards, and fail each.
    """
    working, id_prefix = {other.id for other in context.cards if other.healthy}, card.id.rpartition("-")[0]
    broken_in_use = sum(id_ not in working and id_.rpartition("-")[0] == id_prefix for id_ in context.loads)
    if not broken_in_use or load.slots:
        return False
    return (
        card
        in [other for other in context.cards if other.healthy and not context.load(other).slots][
            -broken_in_use:
        ]
    )
