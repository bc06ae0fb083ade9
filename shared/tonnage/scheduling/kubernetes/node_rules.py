"""What a pod asks of a node, and kube-scheduler's rules that depend on the node alone, in its words.

Their answers can be kept until the node changes. `node_state` has those that depend on the node's other pods.
"""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from tonnage.model.full_objects import (
    FullNode,
    FullPodSpec,
    NodeSelector,
    NodeSelectorTerm,
    Taint,
    Toleration,
)
from tonnage.model.labels import selects
from tonnage.scheduling.kubernetes.interning import interned
from tonnage.scheduling.kubernetes.resources import pod_requests

CORDONED = "node(s) were unschedulable"
NOT_SELECTED = "node(s) didn't match Pod's node affinity/selector"
PORTS_TAKEN = "node(s) didn't have free ports for the requested pod ports"
TOO_MANY_PODS = "Too many pods"

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_EVERY_ADDRESS = "0.0.0.0"


class NodeChoice(Struct, frozen=True, cache_hash=True):
    """Which nodes a pod accepts. The pods of one workload have equal choices, so a choice can key a cache."""

    labels: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()


class HostPort(Struct, frozen=True):
    """A port of the node that a pod listens on."""

    protocol: str
    number: int
    address: str

    def conflicts(self, other: "HostPort") -> bool:
        """Return whether one node cannot have both ports."""
        return (self.number, self.protocol) == (other.number, other.protocol) and (
            self.address == other.address or _EVERY_ADDRESS in (self.address, other.address)
        )


class Footprint(Struct, frozen=True):
    """What one pod takes of its node. Its resources include 1 of `pods`."""

    resources: dict[str, int]
    ports: tuple[HostPort, ...] = ()

    def __hash__(self) -> int:
        return hash((frozenset(self.resources.items()), self.ports))


class Discouraging(Struct, frozen=True):
    """The nodes that a pod with these tolerations should take last."""

    tolerations: tuple[Toleration, ...]

    def includes(self, node: FullNode) -> bool:
        """Return whether the node has a PreferNoSchedule taint that is not tolerated."""
        return bool(soft_taints(self.tolerations, node))


def node_choice(spec: FullPodSpec) -> NodeChoice:
    """Return a pod's node selector, required node affinity and tolerations."""
    labels = tuple(sorted((spec.node_selector or {}).items()))
    return interned(NodeChoice(labels, spec.node_affinity, spec.tolerations or ()))


def footprint(spec: FullPodSpec, ignored: Collection[str]) -> Footprint:
    """Return what a pod takes of its node, without the resources `ignored`, which are left to Tonnage."""
    requests = {
        name: requested for name, requested in pod_requests(spec).items() if requested and name not in ignored
    }
    return interned(Footprint(requests | {"pods": 1}, tuple(_host_ports(spec))))


def mismatch(choice: NodeChoice, node: FullNode) -> str | None:
    """Return why a pod may not run on a node even if the node is empty, or None."""
    if node.spec.unschedulable and not _tolerated(_CORDON, choice.tolerations):
        return CORDONED
    if taint := untolerated_taint(choice, node):
        return f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
    return None if is_selected(choice, node) else NOT_SELECTED


def untolerated_taint(choice: NodeChoice, node: FullNode) -> Taint | None:
    """Return the first taint that keeps a pod off a node, or None."""
    hard = (taint for taint in node.spec.taints or () if taint.effect in ("NoSchedule", "NoExecute"))
    return next((taint for taint in hard if not _tolerated(taint, choice.tolerations)), None)


def soft_taints(tolerations: Iterable[Toleration], node: FullNode) -> int:
    """Return how many of a node's PreferNoSchedule taints are not tolerated."""
    taints = node.spec.taints or ()
    return sum(taint.effect == "PreferNoSchedule" and not _tolerated(taint, tolerations) for taint in taints)


def is_selected(choice: NodeChoice, node: FullNode) -> bool:
    """Return whether a node meets a pod's node selector and required node affinity."""
    if any(node.metadata.labels.get(key) != value for key, value in choice.labels):
        return False
    return not choice.affinity or any(matches(term, node) for term in choice.affinity.node_selector_terms)


def matches(term: NodeSelectorTerm, node: FullNode) -> bool:
    """Return whether a node meets a term. An empty term matches no node."""
    return (
        bool(term.match_expressions or term.match_fields)
        and selects(term.match_expressions, node.metadata.labels)
        and selects(term.match_fields, {"metadata.name": node.metadata.name})
    )


def _tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (
            toleration.operator == "Exists"
            or (toleration.operator in ("", "Equal") and toleration.value == taint.value)
        )
        for toleration in tolerations
    )


def _host_ports(spec: FullPodSpec) -> Iterator[HostPort]:
    sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
    for container in (*sidecars, *(spec.containers or ())):
        for port in container.ports or ():
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(port.protocol or "TCP", number, port.host_ip or _EVERY_ADDRESS)
