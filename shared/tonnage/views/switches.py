"""Groups nodes by their topology labels, for the console's map."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tonnage.model.steps import Steps
from tonnage.scheduling.domains import Topology
from tonnage.views.survey import batches

# The most nodes that the map draws with names on their slices. No group is larger, so each can be opened.
MAX_DETAILED = 96

_HOSTNAME = "kubernetes.io/hostname"
_DIGITS = re.compile(r"\d+")


class NodeGroup(NamedTuple):
    """Nodes under one switch, or one run of them if they are many."""

    id: str
    path: tuple[str, ...]  # from the widest tier to the switch; empty for nodes without labels
    nodes: Sequence[str]


def path_of(labels: Mapping[str, str], tiers: Sequence[str]) -> tuple[str, ...]:
    """Return a node's value in each tier above the node itself, the widest first, and each value once."""
    return tuple(
        dict.fromkeys([labels[tier] for tier in tiers[::-1] if labels.get(tier) and tier != _HOSTNAME])
    )


def group_nodes(names: Sequence[str], topology: Topology) -> Steps[list[NodeGroup]]:
    """Return the nodes in groups, in order, with those that have no labels last."""
    tiers = yield from _grouping_tiers(names, topology)
    by_path = defaultdict[tuple[str, ...], list[tuple[str, str]]](list)
    for batch in batches(names):
        for name in batch:
            by_path[path_of(topology.labels.get(name, {}), tiers)].append((_natural(name), name))
        yield
    groups = []
    for path in sorted(by_path, key=lambda path: (not path, [_natural(value) for value in path])):
        runs = list(batches([name for _, name in sorted(by_path[path])], MAX_DETAILED))
        for number, run in enumerate(runs, 1):
            suffix = f"#{number}" if len(runs) > 1 or not path else ""
            groups.append(NodeGroup("/".join(path) + suffix, path, run))
    return groups


def _grouping_tiers(names: Sequence[str], topology: Topology) -> Steps[list[str]]:
    """Return the tiers that some node has, less any that would give most nodes a line of their own.

    An NVLink domain, for example, is often one node.
    """
    labels, tiers = [topology.labels.get(name, {}) for name in names], []
    for tier in topology.tiers:
        values = [each[tier] for each in labels if tier in each]
        if values and len(set(values)) <= max(len(values) // 2, 4):
            tiers.append(tier)
        yield
    return tiers


@lru_cache(maxsize=32_768)
def _natural(name: str) -> str:
    """Return a key by which gpu-9 comes before gpu-10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)
