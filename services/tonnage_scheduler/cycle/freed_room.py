"""Follows the ledger and the cluster, and passes on the room that comes free in either."""

from nats.aio.client import Client

from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.cycle.turns import Turns
from tonnage_scheduler.cycle.wakeup import Wakeup


class FreedRoom:
    """Keeps freed room from filter, and asks for a cycle to offer it in turn.

    The replica frees an ended pod's cards, and the watch its CPU and memory, in either order. The pod's node
    is kept from filter until both have.
    """

    def __init__(self, client: Client, kube: Kube, vendors: Vendors, turns: Turns, wakeup: Wakeup) -> None:
        self._turns, self._wakeup = turns, wakeup
        self.replica = Replica(client, vendors, self.record)
        self.watch = ClusterWatch(kube, vendors.resource_names, self._is_charged)
        self.watch.on_change(wakeup.soon)
        self.watch.objects.on_change(self._on_object)
        self.watch.on_pod_gone(self._on_pod_gone)
        self.watch.on_pod_left(self._on_pod_left)

    def record(self, node: str, namespace: str = "", ended: str = "") -> None:
        """Record that a node or a quota has more room. `ended` is the UID of a pod whose claim has gone."""
        self._turns.record_freed(node, namespace)
        if self.watch.is_running(ended):
            self._turns.record_ending(ended, node)
            self.watch.drop_if_ended(ended)
        self._wakeup.now()

    def _on_object(self, was_asked_for: bool) -> None:
        if was_asked_for:
            self._wakeup.now()
        else:
            self._wakeup.soon()

    def _is_charged(self, uid: str) -> bool:
        return uid in self.replica.accounts.claims

    def _on_pod_gone(self, uid: str) -> None:
        if (placed := self.watch.cluster.pod(uid)) is not None:
            self._turns.record_ending(uid, placed[0])

    def _on_pod_left(self, uid: str, node: str) -> None:
        self._turns.record_ended(uid)
        if node in self.replica.accounts.nodes:
            self.record(node)
