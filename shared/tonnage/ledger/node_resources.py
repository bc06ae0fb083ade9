"""Counts what each node with cards has left of its CPU and memory, after the pods that have no claim."""

from collections.abc import Set

from tonnage.accounts.changes import HostChange
from tonnage.ledger.state import WriterState
from tonnage.model.host import NO_HOST_RESOURCES, HostResources, add_to_node_total, pod_host_requests
from tonnage.model.node_info import NodeInfo
from tonnage.model.objects import Pod


class NodeResources:
    """Keeps `Accounts.spare`: each node's allocatable CPU and memory, less what claimless pods request."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        self._allocatable: dict[str, HostResources] = {}  # by node with cards
        self._requested: dict[str, HostResources] = {}  # by node
        self._pods: dict[str, tuple[str, HostResources]] = {}  # by UID: the pod's node and its request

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
        if (node, request) != before:
            self._pods[uid] = node, request
            self._add(node, request - (before[1] if before else NO_HOST_RESOURCES))

    def pod_gone(self, uid: str) -> None:
        """Stop counting a pod's request."""
        if uid in self._pods:
            node, request = self._pods.pop(uid)
            self._add(node, NO_HOST_RESOURCES - request)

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
