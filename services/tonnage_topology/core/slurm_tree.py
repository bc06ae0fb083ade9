"""A graph's switches as Slurm's topology/tree plugin wants them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.graph import Graph

NO_TOPOLOGY = "no-topology"


@dataclass
class Switch:
    """The switches and nodes directly under one switch."""

    switches: set[str] = field(default_factory=set)
    nodes: list[str] = field(default_factory=list)


def paths(graph: Graph) -> dict[str, tuple[str, ...]]:
    """Return each node's switches from the root down.

    Slurm must have every node somewhere, so a node with no place goes under `NO_TOPOLOGY`.
    """
    placed = {name: host.tiers[::-1] for name, host in graph.hosts.items() if host.tiers}
    if graph.hosts and not placed:
        raise Invalid("the provider reports no switches, which topology/tree needs; try topology/block")
    if graph.multi_homed:
        raise Invalid(f"the fabric is not a tree: {quoted(graph.multi_homed[0])} is under several switches")
    return dict.fromkeys([*graph.hosts, *graph.unreported], (NO_TOPOLOGY,)) | placed


def switches(node_paths: Mapping[str, tuple[str, ...]]) -> dict[str, Switch]:
    """Return the switches on these paths by id, breadth first and in order of id."""
    by_id: dict[str, Switch] = defaultdict(Switch)
    parents: dict[str, str] = {}
    for node, path in node_paths.items():
        by_id[path[-1]].nodes.append(node)
        for parent, child in zip(("", *path), path, strict=False):
            if parents.setdefault(child, parent) != parent:
                raise Invalid(f"the fabric is not a tree: switch {quoted(child)} is in two places")
            by_id[parent].switches.add(child)
    order = sorted(by_id[""].switches)
    for id_ in order:
        order += sorted(by_id[id_].switches)
    return {id_: by_id[id_] for id_ in order}
