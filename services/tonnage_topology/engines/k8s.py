"""Writes a graph as node labels."""

from collections.abc import Sequence
from functools import partial

from tonnage.model.objects import Metadata
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.node_labels import LabelKeys, LabelPlan, plan_labels
from tonnage_topology.core.params import K8sParams
from tonnage_topology.core.removal_limit import RemovalLimit
from tonnage_topology.engines.base import Context, Engine, Work


class K8sEngine(Engine):
    """The `k8s` engine, which labels each node with its switches and its accelerator domain."""

    repairs = True

    def __init__(self, params: K8sParams, context: Context) -> None:
        super().__init__(params, context)
        self._selector = params.node_selector
        self._keys = LabelKeys.of(params)

    def manages(self, key: str) -> bool:
        """Return whether `key` is one of the topology labels."""
        return self._keys.manages(key)

    @property
    def labels_read(self) -> Sequence[str]:
        """The label that states a node's domain, and the labels of the node selector."""
        return [self._keys.source, *self._selector]

    async def wanted_nodes(self) -> Sequence[Metadata]:
        """Return the nodes that the node selector matches."""
        return self.selected(self._selector)

    def plan(self, graph: Graph) -> LabelPlan:
        """Return the changes to labels that `graph` calls for."""
        return plan_labels(graph, self.cache.nodes, self._selector, self._keys)

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        """Return one patch for each node whose labels must change."""
        plan = self.plan(graph)
        limit.check(plan.losing, plan.labelled)
        return Work(
            plan.tally,
            {
                name: partial(self.patch_node, name, {"labels": labels})
                for name, labels in plan.changes.items()
            },
        )
