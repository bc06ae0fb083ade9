"""kube-scheduler's hard rules for one pod on one node, in its order and its words.

`mismatch` has the rules that depend on the node alone, so its answer can be kept until the node changes.
`shortage` has those that depend on what the node's other pods take.
"""

from collections import Counter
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
from tonnage.scheduling.kubernetes.labels import selects
from tonnage.scheduling.kubernetes.resources import amount, pod_requests

CORDONED = "node(s) were unschedulable"
NOT_SELECTED = "node(s) didn't match Pod's node affinity/selector"
PORTS_TAKEN = "node(s) didn't have free ports for the requested pod ports"
TOO_MANY_PODS = "Too many pods"

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_EVERY_ADDRESS = "0.0.0.0"


class NodeChoice(Struct, frozen=True):
    """Which nodes a pod accepts. The pods of one workload have equal choices, so a choice can key a cache."""

    labels: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()


class HostPort(Struct, frozen=True):
    """A port of the node that a pod listens on."""

    protocol: str
    number: int
    address: str


class Footprint(Struct, frozen=True):
    """What one pod takes of its node. Its resources include 1 of `pods`."""

    resources: dict[str, int]
    ports: tuple[HostPort, ...] = ()


class Taken:
    """The footprints of one node's pods, added up."""

    def __init__(self) -> None:
        self.resources = Counter[str]()
        # By protocol and number: the addresses on which that port is taken.
        self._ports: dict[tuple[str, int], Counter[str]] = {}

    def add(self, footprint: Footprint, times: int = 1) -> None:
        """Add a pod's footprint, or with `times=-1` take it away again."""
        for name, requested in footprint.resources.items():
            _count(self.resources, name, times * requested)
        for port in footprint.ports:
            key = port.protocol, port.number
            _count(self._ports.setdefault(key, Counter()), port.address, times)
            if not self._ports[key]:
                del self._ports[key]

    def has(self, port: HostPort) -> bool:
        """Return whether a port conflicts with one that is taken."""
        addresses = self._ports.get((port.protocol, port.number))
        if addresses is None:
            return False
        return port.address == _EVERY_ADDRESS or port.address in addresses or _EVERY_ADDRESS in addresses


def node_choice(spec: FullPodSpec) -> NodeChoice:
    """Return a pod's node selector, required node affinity and tolerations."""
    labels = tuple(sorted((spec.node_selector or {}).items()))
    return NodeChoice(labels, spec.node_affinity, spec.tolerations or ())


def footprint(spec: FullPodSpec, ignored: Collection[str]) -> Footprint:
    """Return what a pod takes of its node, without the resources `ignored`, which are left to Tonnage."""
    requests = {
        name: requested for name, requested in pod_requests(spec).items() if requested and name not in ignored
    }
    return Footprint(requests | {"pods": 1}, tuple(_host_ports(spec)))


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


def is_selected(choice: NodeChoice, node: FullNode) -> bool:
    """Return whether a node meets a pod's node selector and required node affinity."""
    if any(node.metadata.labels.get(key) != value for key, value in choice.labels):
        return False
    return not choice.affinity or any(_matches(term, node) for term in choice.affinity.node_selector_terms)


def preference(spec: FullPodSpec, node: FullNode) -> int:
    """Return the sum of the weights of a pod's preferred node affinities that a node meets."""
    rules = (spec.affinity or {}).get("nodeAffinity")
    preferred = rules.preferred_during_scheduling_ignored_during_execution if rules else ()
    return sum(term.weight for term in preferred if term.preference and _matches(term.preference, node))


def shortage(wanted: Footprint, node: FullNode, taken: Taken) -> str | None:
    """Return the ports or resources that a node lacks for a pod beside the pods that it has, or None."""
    if any(map(taken.has, wanted.ports)):
        return PORTS_TAKEN
    lacking = [
        name
        for name, requested in wanted.resources.items()
        if requested > amount(name, node.status.allocatable.get(name, 0)) - taken.resources[name]
    ]
    reasons = (TOO_MANY_PODS if name == "pods" else f"Insufficient {name}" for name in lacking)
    return ", ".join(sorted(reasons)) or None


def _count(counts: Counter[str], key: str, more: int) -> None:
    counts[key] += more
    if not counts[key]:
        del counts[key]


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


def _matches(term: NodeSelectorTerm, node: FullNode) -> bool:
    """Return whether a node meets a term. An empty term matches no node."""
    return (
        bool(term.match_expressions or term.match_fields)
        and selects(term.match_expressions, node.metadata.labels)
        and selects(term.match_fields, {"metadata.name": node.metadata.name})
    )


def _host_ports(spec: FullPodSpec) -> Iterator[HostPort]:
    sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
    for container in (*sidecars, *(spec.containers or ())):
        for port in container.ports or ():
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(port.protocol or "TCP", number, port.host_ip or _EVERY_ADDRESS)
