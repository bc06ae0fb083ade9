"""Decides which of a node's cards take new pods: those that its kubelet can serve, unless cordoned."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tonnage.model import keys
from tonnage.model.devices import NO_PLUGIN, NODE_NOT_READY, Card, Inventory
from tonnage.model.errors import quoted
from tonnage.model.objects import Node
from tonnage.vendors.capacity import whole_amount
from tonnage.vendors.selectors import split_list
from tonnage.vendors.spec import VendorSpec


def mark_availability(
    inventory: Inventory, node: Node, specs: Sequence[VendorSpec], problems: list[str]
) -> Inventory:
    """Return the inventory that the vendors discovered, with each card marked by the state of its node.

    A kubelet that lists none of a resource runs a pod without calling any plugin, and so without limits. One
    that lists too few fails the pod. kube-scheduler is told to ignore our resources, so it catches neither.
    """
    listed = node.status.allocatable
    allocatable = {
        spec.name: whole_amount(listed, spec.count_resource) for spec in specs if spec.capacity_layout is None
    }
    no_plugin = {spec.name for spec in specs if not _has_plugin(spec, listed)}
    metered = {
        spec.name
        for spec in specs
        if any(whole_amount(node.status.capacity, name) for name in spec.quota_resources[1:])
    }
    cordoned = _cordoned(inventory.cards, node, problems)

    def with_state(card: Card) -> Card:
        closed = NO_PLUGIN if card.vendor in no_plugin else NODE_NOT_READY if node.not_ready else ""
        # Cards that come from capacity have no health of their own once nothing is allocatable.
        works = card.healthy or (closed == NO_PLUGIN and card.vendor not in allocatable)
        return replace(
            card,
            healthy=card.healthy and not closed,
            closed=closed if works else "",
            cordoned=card in cordoned,
            metered=card.vendor in metered,
        )

    cards = tuple(map(with_state, inventory.cards))
    return replace(inventory, cards=cards, allocatable=allocatable, unschedulable=node.spec.unschedulable)


def _has_plugin(spec: VendorSpec, allocatable: Mapping[str, str | int]) -> bool:
    if spec.capacity_layout is None or spec.capacity_layout.slots == 1 or spec.count_resource in allocatable:
        return whole_amount(allocatable, spec.count_resource) > 0
    return whole_amount(allocatable, spec.cores_resource) > 0


def _cordoned(cards: Sequence[Card], node: Node, problems: list[str]) -> list[Card]:
    """Return the cards that the node's cordon annotation names, by id or by index."""
    names = set(split_list(node.metadata.annotations.get(keys.CORDON, "")))
    if unknown := names.difference(*((card.id, str(card.index)) for card in cards)):
        more = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        problems.append(
            f"{keys.CORDON} names {quoted(min(unknown))}{more}, which is no card's id or index here"
        )
    return [card for card in cards if card.id in names or str(card.index) in names]
