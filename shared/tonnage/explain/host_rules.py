"""Says which of Kubernetes' own rules keep a pod off a node, and what would get the pod past them."""

from collections.abc import Iterable
from dataclasses import dataclass

from tonnage.api.explain import Change
from tonnage.model.steps import Steps
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.kubernetes.node_state import node_state
from tonnage.scheduling.kubernetes.requirements import PodRequirements


@dataclass(frozen=True)
class HostRules:
    """One pod, in the model of Kubernetes."""

    cluster: ClusterView
    pod: PodRequirements

    def passing(self, nodes: Iterable[str]) -> Steps[list[str]]:
        """Return those of the nodes that kube-scheduler would offer."""
        passing = []
        for node in nodes:
            yield
            if self.cluster.objection(self.pod, node) is None:
                passing.append(node)
        return passing

    def lacking(self, node: str, *, idle: bool = False) -> dict[str, tuple[int, int]]:
        """Return each resource of which a node has too little, with what is wanted and what there is."""
        free = node_state(self.cluster.nodes.get(node), {} if idle else self.cluster.pods_on(node)).free
        amounts = (
            (name, wanted, free.get(name, 0)) for name, wanted in self.pod.shape.footprint.resources.items()
        )
        return {name: (wanted, max(has, 0)) for name, wanted, has in amounts if wanted > max(has, 0)}

    def nearest_first(self, nodes: Iterable[str]) -> Steps[list[str]]:
        """Return the nodes that a change to the pod could open, those that need the least change first."""
        eligible, ranks = self.cluster.eligible(self.pod), {}
        for node in nodes:
            yield
            share = min((has / wanted for wanted, has in self.lacking(node).values()), default=1.0)
            if share:
                ranks[node] = node not in eligible, -share
        return sorted(ranks, key=ranks.__getitem__)

    def changes_for(self, node: str) -> list[Change]:
        """Return the changes with which the pod would pass on a node. They are none if no rule objects."""
        changes = [
            Change("constraints", f"request at most {written(name, has)} of {name}", name, has, [node])
            for name, (_, has) in self.lacking(node).items()
        ]
        objection = self.cluster.objection(self.pod, node)
        if objection and not (changes and node in self.cluster.eligible(self.pod)):
            text = f"change the pod or {node}, which is ruled out: {objection.removeprefix('node(s) ')}"
            changes.insert(0, Change("constraints", text, "", 1, [node]))
        return changes


def written(resource: str, amount: int) -> str:
    """Return an amount of a node's resource as a manifest would have it, rounded down."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    is_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return f"{amount >> 20}Mi" if is_bytes and amount >> 20 else str(amount)
