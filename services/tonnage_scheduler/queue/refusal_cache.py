"""Refuses a waiting pod again in the words that it last had, once very many wait.

kube-scheduler retries every waiting pod at every change, and a new pod queues behind them all. New words
cost us a fit on every node, and cost kube-scheduler a write to the pod before it turns to the next.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tonnage.model.devices import Demand
from tonnage.model.objects import Pod
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.refusal_messages import PackedMessages, refusals

_MANY = 100
# How long it is between any two pods' new words: the greater of these.
_SECONDS = 0.1
_SECONDS_A_NODE = 0.001


@dataclass
class RefusalCache:
    line: SchedulingQueue
    _reword_at: float = 0

    def refuse_again(self, pod: Pod, demand: Demand, offered: Sequence[str]) -> dict[str, str] | None:
        """None unless the pod still fits nowhere, and has to make do with its old words."""
        pending = self.line.pending
        if len(pending.waiting) <= _MANY or (entry := pending.waiting.get(pod.metadata.uid)) is None:
            return None
        nodes = pending.shared(offered)
        pending.refused(pod, demand, nodes)
        if entry.words is None or self.line.plan(entry):
            return None
        if (now := asyncio.get_running_loop().time()) >= self._reword_at:
            self._reword_at = now + max(_SECONDS, _SECONDS_A_NODE * len(nodes))
            return None
        if entry.words.nodes is not nodes:
            new = refusals(self.line.replica.planner, pod, demand, nodes - entry.words.nodes)
            entry.words = PackedMessages(nodes, entry.words.by_node() | new)
        return entry.words.by_node()

    def refused(self, pod: Pod, demand: Demand, offered: Sequence[str], words: Mapping[str, str]) -> bool:
        """True the first time."""
        pending = self.line.pending
        nodes = pending.shared(offered)
        first = pending.refused(pod, demand, nodes)
        if (entry := pending.waiting.get(pod.metadata.uid)) is not None:
            # Its fits are still cached, so this is the cheap time to record that they failed.
            keep = len(pending.waiting) > _MANY and not self.line.plan(entry)
            entry.words = PackedMessages(nodes, words) if keep else None
        return first
