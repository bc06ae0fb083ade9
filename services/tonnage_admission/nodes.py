"""Asks the API server whether a node is one whose cards Tonnage grants."""

from tonnage.deviceplugin.nodes import registers_cards
from tonnage.kube.client import Kube, node_path
from tonnage.model import keys
from tonnage.model.objects import Node
from tonnage.vendors.registry import Vendors


async def is_served(kube: Kube, vendors: Vendors, name: str) -> bool:
    """Return whether Tonnage grants this node's cards. Raises `Absent` if there is no such node.

    Registered cards count as well as the node's label, since the label comes a moment later.
    """
    node = await kube.get(node_path(name), Node)
    return keys.SERVED in node.metadata.labels or registers_cards(vendors, node)
