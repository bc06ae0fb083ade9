"""Refuses a waiting pod again with its last messages, once very many pods wait.

kube-scheduler retries every waiting pod at every change, and a new pod queues behind them all. New messages
cost Tonnage a fit on every node, and cost kube-scheduler a write to the pod before it turns to the next. No
room is missed by this: the cycle reserves for a waiting pod that fits.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.bus.replica import Replica
from tonnage.model.devices import Demand
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.refusal_messages import NodeMessage, PackedMessages, refusals

# With no more pods waiting than this, nothing is cached.
_MANY_PODS = 100
# One pod's messages are worked out afresh in each interval, which is the greater of these.
_REFRESH_SECONDS = 0.1
_REFRESH_SECONDS_A_NODE = 0.001


@dataclass
class RefusalCache:
    """Keeps and reuses the refusal messages of waiting pods."""

    replica: Replica
    pending: PendingPods
    _refresh_at: float = 0

    def refuse_again(self, entry: PendingPod, demand: Demand) -> dict[str, NodeMessage] | None:
        """Return the cached messages, by node, or None if the pod must be filtered in full."""
        cached = entry.messages
        if (
            cached is None
            or len(self.pending.waiting) <= _MANY_PODS
            or entry.uid in self.replica.accounts.claims
        ):
            return None
        nodes = entry.offered or frozenset()
        if (now := loop_time()) >= self._refresh_at:
            self._refresh_at = now + max(_REFRESH_SECONDS, _REFRESH_SECONDS_A_NODE * len(nodes))
            return None
        if cached.nodes is not nodes:
            added = refusals(self.replica.planner, entry.pod, demand, nodes - cached.nodes)
            cached = entry.messages = PackedMessages(nodes, cached.by_node() | added)
        return cached.by_node()

    def record(self, entry: PendingPod, messages: Mapping[str, NodeMessage]) -> None:
        """Keep a refused pod's messages, if very many pods wait."""
        many = len(self.pending.waiting) > _MANY_PODS
        entry.messages = PackedMessages(entry.offered, messages) if many and entry.offered else None
