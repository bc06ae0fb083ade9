"""A node as the ledger knows it, free of any annotation format."""

from msgspec import Struct

from tonnage.model.deleted_pod import DeletedPod
from tonnage.model.devices import Inventory
from tonnage.model.host import NO_HOST_RESOURCES, HostResources


class NodeInfo(Struct, frozen=True):
    """What matters for accounting in one version of a node."""

    name: str
    resource_version: str = ""
    labels: dict[str, str] = {}
    inventory: Inventory | None = None  # None for a node without cards
    problems: list[str] = []  # what is wrong with the way in which the node registers its cards
    allocatable: HostResources = NO_HOST_RESOURCES
    # By UID: the records of the node's pods that were deleted by force. None is a malformed record.
    deleted_pods: dict[str, DeletedPod | None] = {}
