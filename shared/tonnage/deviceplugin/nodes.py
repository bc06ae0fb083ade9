"""Reads the cards that device plugins register on a node, in annotations or in the node's capacity."""

from collections.abc import Iterator

from tonnage.deviceplugin.deleted_pod import read_deleted_pods
from tonnage.model.devices import Inventory
from tonnage.model.host import parse_host_resources
from tonnage.model.node_info import NodeInfo
from tonnage.model.objects import Node
from tonnage.vendors.availability import mark_availability
from tonnage.vendors.base import Vendor
from tonnage.vendors.registry import Vendors


def read_node(vendors: Vendors, node: Node) -> NodeInfo:
    """Return all that the ledger needs to know of a node."""
    meta = node.metadata
    inventory, problems = read_inventory(vendors, node)
    return NodeInfo(
        meta.name,
        meta.resource_version,
        meta.labels,
        inventory,
        problems,
        parse_host_resources(node.status.allocatable),
        read_deleted_pods(meta.annotations),
    )


def read_inventory(vendors: Vendors, node: Node) -> tuple[Inventory | None, list[str]]:
    """Return the node's cards, or None if it has none, and what is wrong with their registration."""
    problems: list[str] = []
    total = Inventory((), {}, {})
    for vendor in _registered_on(vendors, node):
        part = vendor.discover(node, problems)
        if shared := {card.id for card in total.cards} & {card.id for card in part.cards}:
            problems.append(
                f"{vendor.spec.name} cards are not offered: another vendor has the id {min(shared)}"
            )
        else:
            total = Inventory(total.cards + part.cards, total.links | part.links, total.merits | part.merits)
    specs = [vendor.spec for vendor in vendors.of(total.cards)]
    return mark_availability(total, node, specs, problems) if total.cards else None, problems


def registers_cards(vendors: Vendors, node: Node) -> bool:
    """Return whether the node's cards are Tonnage's to grant, even if none can be offered just now."""
    return any(_registered_on(vendors, node))


def _registered_on(vendors: Vendors, node: Node) -> Iterator[Vendor]:
    for vendor in vendors:
        spec = vendor.spec
        counted = spec.capacity_layout and (
            spec.count_resource if spec.capacity_layout.slots == 1 else spec.cores_resource
        )
        if spec.register_key in node.metadata.annotations or counted in node.status.capacity:
            yield vendor
