"""What each node with cards has left of its CPU and memory, after the pods that hold no cards."""

from collections.abc import Set

from tonnage.accounts.changes import HostChange
from tonnage.ledger.state import WriterState
from tonnage.model.host import NO_HOST_RESOURCES, HostResources, add_to_node_total, pod_host_requests
from tonnage.model.node_info import NodeInfo
from tonnage.model.objects import Pod


class Hosts:
    def __init__(self, state: WriterState) -> None:
        self._state = state
        self._allocatable: dict[str, HostResources] = {}
        self._taken: dict[str, HostResources] = {}
        # By pod UID: its node and its request.
        self._tenants: dict[str, tuple[str, HostResources]] = {}

    def node_seen(self, node: NodeInfo) -> None:
        name, allocatable = node.name, node.allocatable
        if name in self._state.accounts.nodes and allocatable != NO_HOST_RESOURCES:
            self._allocatable[name] = allocatable
        else:
            self._allocatable.pop(name, None)
        self._publish(name)

    def pod_seen(self, pod: Pod) -> None:
        """Call it once the pod has its claim, if it is to have one."""
        uid, node, state = pod.metadata.uid, pod.spec.node_name, self._state
        if not node or pod.ended or uid in state.accounts.claims or uid in state.gone:
            self.pod_gone(uid)
        elif (tenant := (node, pod_host_requests(pod.spec))) != (before := self._tenants.get(uid)):
            self._tenants[uid] = tenant
            self._take(node, tenant[1] - (before[1] if before else NO_HOST_RESOURCES))

    def pod_gone(self, uid: str) -> None:
        if (tenant := self._tenants.pop(uid, None)) is not None:
            self._take(tenant[0], NO_HOST_RESOURCES - tenant[1])

    def known(self) -> Set[str]:
        """The UIDs of the pods that are counted here."""
        return self._tenants.keys()

    def _take(self, node: str, more: HostResources) -> None:
        add_to_node_total(self._taken, node, more)
        self._publish(node)

    def _publish(self, node: str) -> None:
        allocatable = self._allocatable.get(node)
        self._state.write(HostChange(node, allocatable and allocatable - self._taken.get(node, NO_HOST_RESOURCES)))
