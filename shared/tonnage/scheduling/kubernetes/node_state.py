"""One node with its pods, and kube-scheduler's rules for what they leave free."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from msgspec import Struct

from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullNode
from tonnage.scheduling.kubernetes.node_rules import PORTS_TAKEN, TOO_MANY_PODS, Footprint, HostPort
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.kubernetes.resources import amount


class NodeState(Struct, frozen=True, eq=False):
    """A node at one moment. A change makes a new state, so an old one can be kept and compared."""

    node: FullNode | None  # None while pods name a node that does not exist
    pods: dict[str, Resident]  # by UID
    free: dict[str, int]
    ports: dict[str, tuple[HostPort, ...]]  # by the UID of each pod that has any

    def with_pod(self, uid: str, pod: Resident | None) -> "NodeState":
        """Return the state in which the pod with this UID is `pod`, or is gone."""
        state = NodeState(self.node, self.pods.copy(), self.free.copy(), self.ports.copy())
        if (old := state.pods.pop(uid, None)) is not None:
            state.ports.pop(uid, None)
            for name, requested in old.footprint.resources.items():
                state.free[name] += requested
        if pod is not None:
            _add(state, uid, pod)
        return state

    def shortage(self, wanted: Footprint, without: Collection[str]) -> str | None:
        """Return the ports or resources that are lacking for a pod, once the pods `without` are gone."""
        if wanted.ports and any(
            port.conflicts(taken)
            for uid, ports in self.ports.items()
            if uid not in without
            for taken in ports
            for port in wanted.ports
        ):
            return PORTS_TAKEN
        lacking = []
        for name, requested in wanted.resources.items():
            missing = requested - self.free.get(name, 0)
            if missing > 0 and (not without or missing > self._held(name, without)):
                lacking.append(TOO_MANY_PODS if name == "pods" else f"Insufficient {name}")
        return ", ".join(sorted(lacking)) if lacking else None

    def is_easier_than(self, before: "NodeState") -> bool:
        """Return whether the node itself has changed, or has more of a resource or a port free."""
        if self.node is not before.node and not are_alike(self.node, before.node):
            return True
        for name, free in self.free.items():
            if free > before.free.get(name, 0):
                return True
        return bool(before.ports and set().union(*before.ports.values()).difference(*self.ports.values()))

    def _held(self, resource: str, uids: Collection[str]) -> int:
        return sum(self.pods[uid].footprint.resources.get(resource, 0) for uid in self.pods.keys() & uids)


def node_state(node: FullNode | None, pods: Mapping[str, Resident]) -> NodeState:
    """Return the state of a node that has these pods."""
    state = NodeState(node, {}, {}, {})
    for name, quantity in node.status.allocatable.items() if node else ():
        with suppress(Invalid):
            state.free[name] = amount(name, quantity)
    for uid, pod in pods.items():
        _add(state, uid, pod)
    return state


def are_alike(one: FullNode | None, other: FullNode | None) -> bool:
    """Return whether no rule can tell two versions of a node apart."""
    if one is other or one is None or other is None:
        return one is other
    return (
        one.metadata.labels == other.metadata.labels
        and one.spec == other.spec
        and one.status.allocatable == other.status.allocatable
    )


def _add(unfinished: NodeState, uid: str, pod: Resident) -> None:
    unfinished.pods[uid] = pod
    if pod.footprint.ports:
        unfinished.ports[uid] = pod.footprint.ports
    for name, requested in pod.footprint.resources.items():
        unfinished.free[name] = unfinished.free.get(name, 0) - requested
