"""Counts what each node with cards has left of its CPU and memory, after the pods that have no claim."""

from collections.abc import Set

from tonnage.accounts.changes import HostChange
from tonnage.ledger.state import ClaimlessPod, WriterState
from tonnage.model.host import NO_HOST_RESOURCES, HostResources, add_to_node_total, pod_host_requests
from tonnage.model.node_info import NodeInfo
from tonnage.model.objects import Pod


class NodeResources:
    """Keeps `Accounts.spare`: each node's allocatable CPU and memory, less what claimless pods request."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        self._allocatable: dict[str, HostResources] = {}  # by node with cards
        self._requested: dict[str, HostResources] = {}  # by node
        self._pods = state.claimless

    def node_seen(self, node: NodeInfo) -> None:
        """Take in a node's allocatable CPU and memory."""
        if node.inventory and node.allocatable != NO_HOST_RESOURCES:
            self._allocatable[node.name] = node.allocatable
        else:
            self._allocatable.pop(node.name, None)
        self._publish(node.name)

    def pod_seen(self, pod: Pod, *, counts: bool) -> None:
        """Count a pod's request while the pod is live on a node, unless `counts` is false."""
        uid, node = pod.metadata.uid, pod.spec.node_name
        if not counts or not node or pod.ended:
            self.pod_gone(uid)
            return
        request, before = pod_host_requests(pod.spec), self._pods.get(uid)
        self._pods[uid] = ClaimlessPod(node, request, pod.metadata.deletion_timestamp is not None)
        if before is None or before.host != request:
            self._add(node, request - (before.host if before else NO_HOST_RESOURCES))

    def pod_gone(self, uid: str) -> None:
        """Stop counting a pod's request."""
        if (pod := self._pods.pop(uid, None)) is not None:
            self._add(pod.node, NO_HOST_RESOURCES - pod.host)
            self._state.outcome.claimless_gone.append(uid)

    def counted_pods(self) -> Set[str]:
        """Return the UIDs of the pods whose requests are counted here."""
        return self._pods.keys()

    def _add(self, node: str, request: HostResources) -> None:
        add_to_node_total(self._requested, node, request)
        self._publish(node)

    def _publish(self, node: str) -> None:
        allocatable = self._allocatable.get(node)
        spare = allocatable and allocatable - self._requested.get(node, NO_HOST_RESOURCES)
        self._state.write(HostChange(node, spare))
