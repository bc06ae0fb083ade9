"""Turns a graph or a label plan into the message that the command shows."""

from collections import defaultdict
from collections.abc import Mapping

from tonnage.api.topology import GraphView, LabelChange, NodeChanges, NodeGroup
from tonnage.model.objects import Metadata
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.node_labels import LabelPlan


def view_graph(graph: Graph) -> GraphView:
    """Return a graph as a message, with the nodes that have the same place grouped together."""
    alike: dict[tuple[tuple[str, ...], str, str], list[str]] = defaultdict(list)
    for name, host in sorted(graph.hosts.items()):
        alike[host.tiers or (), host.domain, host.sub_domain].append(name)
    return GraphView([NodeGroup(*place, nodes) for place, nodes in alike.items()], graph.unreported)


def view_changes(plan: LabelPlan, nodes: Mapping[str, Metadata]) -> list[NodeChanges]:
    """Return a plan's changes, with the nodes that get the same changes grouped together."""
    alike: dict[tuple[LabelChange, ...], list[str]] = defaultdict(list)
    for name, changes in sorted(plan.changes.items()):
        old = nodes[name].labels
        alike[tuple(LabelChange(key, old.get(key), new) for key, new in sorted(changes.items()))].append(name)
    return [NodeChanges(names, labels) for labels, names in alike.items()]
