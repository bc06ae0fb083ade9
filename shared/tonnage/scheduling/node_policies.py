"""The node policies: how a pod ranks the nodes that it fits. docs/internals/code-tour.md says how to add one.

A node's score may depend on:

- that node's own row in the arrays, and the pod's `asks`;
- the pod's CPU and memory, `host`, which is zero unless the policy is in `HOST_AWARE_POLICIES`;
- the sample of recent pods, if the policy is in `WORKLOAD_POLICIES`.

It must not depend on other nodes, since the planner keeps a node's score until that node changes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonnage.model.devices import Ask
from tonnage.model.host import HostResources
from tonnage.model.policy import NodePolicy
from tonnage.scheduling.fragmentation import Fragmentation
from tonnage.scheduling.node_arrays import NodeArrays, Rows

Scores = NDArray[np.float64]  # one for each row that was asked about; higher is better

# Under `tight`, a whole card then weighs about as much against vendors' scores as under the other policies.
_POINTS_A_CARD = 10


@dataclass(frozen=True, slots=True)
class NodeMeasures:
    """What a policy can know of the nodes."""

    arrays: NodeArrays
    fragmentation: Fragmentation


def binpack(nodes: NodeMeasures, rows: Rows, asks: tuple[Ask, ...], host: HostResources) -> Scores:
    """Prefer the fullest node, which keeps other nodes empty."""
    return nodes.arrays.fullness[rows]


def spread(nodes: NodeMeasures, rows: Rows, asks: tuple[Ask, ...], host: HostResources) -> Scores:
    """Prefer the emptiest node."""
    return -nodes.arrays.fullness[rows]


def tight(nodes: NodeMeasures, rows: Rows, asks: tuple[Ask, ...], host: HostResources) -> Scores:
    """Prefer the node where the pod leaves the least GPU that pods like the recent ones could not use."""
    return -_POINTS_A_CARD * nodes.fragmentation.costs(asks, host, rows)


NODE_POLICIES: Mapping[NodePolicy, Callable[[NodeMeasures, Rows, tuple[Ask, ...], HostResources], Scores]] = {
    "binpack": binpack,
    "spread": spread,
    "tight": tight,
}

# The policies whose scores all change when the sample of recent pods does.
WORKLOAD_POLICIES: frozenset[NodePolicy] = frozenset({"tight"})
