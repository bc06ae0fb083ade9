"""Graphs made of the labels that nodes already have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.objects import Metadata
from tonnage_topology.core.graph import Graph, Host

CLIQUE = "nvidia.com/gpu.clique"
INSTANCE_KEYS = ("topograph.run/instance", "topograph.nvidia.com/instance")


@dataclass(frozen=True)
class SourceLabels:
    """The node labels from which a graph's tiers and accelerator domains are read."""

    tiers: Sequence[str] = ()  # nearest first
    domain: str = ""


PRESETS = {
    # Layer 1 is the top, and only some instance types have a layer 4.
    "eks": SourceLabels(
        [f"topology.k8s.aws/network-node-layer-{n}" for n in (4, 3, 2, 1)], "topology.k8s.aws/ultraserver-id"
    ),
    "gke": SourceLabels(
        ["cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"], CLIQUE
    ),
}


def selects(selector: Mapping[str, str], node: Metadata) -> bool:
    """Return whether a node has all the labels in `selector`."""
    return selector.items() <= node.labels.items()


def instance_of(node: Metadata) -> str:
    """Return a node's instance id from Topograph's annotations, or else the node's name."""
    return next(filter(None, (node.annotations.get(key, "").strip() for key in INSTANCE_KEYS)), node.name)


def graph_from_labels(nodes: Iterable[Metadata], source: SourceLabels) -> Graph:
    """Return the graph of the nodes that have any of the source labels."""
    hosts = {}
    for node in nodes:
        tiers = tuple(value for key in source.tiers if (value := node.labels.get(key)))
        if (domain := node.labels.get(source.domain, "")) or tiers:
            hosts[node.name] = Host(instance_of(node), tiers, domain)
    return Graph(hosts, from_cluster=True)
