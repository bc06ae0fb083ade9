"""Refuses an unschedulable pod again with its last messages, once very many pods wait.

kube-scheduler retries every waiting pod at every change, and a new pod queues behind them all. New messages
cost Tonnage a fit on every node, and cost kube-scheduler a write to the pod before it turns to the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.devices import Demand
from tonnage.model.objects import Pod
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.refusal_messages import NodeMessage, PackedMessages, refusals

# With no more pods waiting than this, nothing is cached.
_MANY_PODS = 100
# One pod's messages are worked out afresh in each interval, which is the greater of these.
_REFRESH_SECONDS = 0.1
_REFRESH_SECONDS_A_NODE = 0.001


@dataclass
class RefusalCache:
    """Keeps and reuses the refusal messages of unschedulable pods."""

    queue: SchedulingQueue
    _refresh_at: float = 0

    def refuse_again(self, pod: Pod, demand: Demand, offered: Sequence[str]) -> dict[str, NodeMessage] | None:
        """Return the cached messages, by node, of a pod that still fits nowhere.

        Returns None if the pod must be filtered in full.
        """
        pending = self.queue.pending
        queued = pending.unschedulable.get(pod.metadata.uid)
        if len(pending.unschedulable) <= _MANY_PODS or queued is None:
            return None
        nodes = pending.intern_nodes(offered)
        pending.record_refused(pod, demand, nodes)
        if queued.messages is None or self.queue.plan(queued):
            return None
        if (now := loop_time()) >= self._refresh_at:
            self._refresh_at = now + max(_REFRESH_SECONDS, _REFRESH_SECONDS_A_NODE * len(nodes))
            return None
        if queued.messages.nodes is not nodes:
            added = refusals(self.queue.replica.planner, pod, demand, nodes - queued.messages.nodes)
            queued.messages = PackedMessages(nodes, queued.messages.by_node() | added)
        return queued.messages.by_node()

    def record(
        self, pod: Pod, demand: Demand, offered: Sequence[str], messages: Mapping[str, NodeMessage]
    ) -> bool:
        """Queue a refused pod with its messages, and return whether this is the pod's first refusal."""
        pending = self.queue.pending
        nodes = pending.intern_nodes(offered)
        first = pending.record_refused(pod, demand, nodes)
        if (queued := pending.unschedulable.get(pod.metadata.uid)) is not None:
            # The pod's fits are still cached, so this is the cheap time to record that they failed.
            keep = len(pending.unschedulable) > _MANY_PODS and not self.queue.plan(queued)
            queued.messages = PackedMessages(nodes, messages) if keep else None
        return first
