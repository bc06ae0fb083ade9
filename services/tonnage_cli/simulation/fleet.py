"""The simulated nodes that a stack starts with: their hardware, and their place in the fabric."""

import msgspec

from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.nodes import REGISTER, simulated_node

NODES_A_LEAF = 4


class PlannedNode(msgspec.Struct, frozen=True):
    """One simulated node. `memory` is the MiB of each card, and `cpu` and `node_memory` are quantities."""

    name: str
    leaf: str
    nvlink_domain: str = ""
    model: str = "NVIDIA A30"
    cards: int = 4
    memory: int = 24576
    cpu: str = "128"
    node_memory: str = "1Ti"

    def manifest(self, count_resource: str) -> Manifest:
        """Return the Node object. One without cards shows no sign of a device plugin."""
        node = simulated_node(
            self.name, cards=self.cards, memory=self.memory, model=self.model, count_resource=count_resource
        )
        for resources in (node["status"]["capacity"], node["status"]["allocatable"]):
            resources.update(cpu=self.cpu, memory=self.node_memory)
            if not self.cards:
                del resources[count_resource]
        if not self.cards:
            del node["metadata"]["annotations"][REGISTER]
        return node


Fleet = list[PlannedNode]


def uniform_fleet(count: int) -> Fleet:
    """Return `count` equal GPU nodes."""
    return named_fleet([f"gpu-node-{index}" for index in range(count)])


def named_fleet(names: list[str]) -> Fleet:
    """Return equal GPU nodes with those names, four under each leaf, which is also an NVLink domain."""
    return [
        PlannedNode(name, f"leaf-{index // NODES_A_LEAF}", f"nvl-{index // NODES_A_LEAF}")
        for index, name in enumerate(names)
    ]
