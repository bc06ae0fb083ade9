"""The extender's `prioritize` and `preempt` verbs, which only judge the nodes that kube-scheduler names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from tonnage.accounts import eviction
from tonnage.bus.replica import Replica
from tonnage.model.errors import Invalid
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Pod
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.pods import PendingPods

_TOP_SCORE = 10


@dataclass(frozen=True)
class NodeJudge:
    """Scores nodes, and vetoes kube-scheduler's own preemptions. It holds nothing."""

    replica: Replica
    nodes: NodeWatch
    pending: PendingPods

    def prioritize(self, pod: Pod, offered: Sequence[str]) -> dict[str, int]:
        """Return a score from 0 to 10 for each node, by the pod's node policy. Only the very best get 10."""
        ranks = self._ranks(pod, offered) if self.replica.synced.is_set() else {}
        places = {rank: place for place, rank in enumerate(sorted(set(ranks.values()), reverse=True))}
        last = max(len(places) - 1, 1)
        scores = {node: _TOP_SCORE - ceil(_TOP_SCORE * places[rank] / last) for node, rank in ranks.items()}
        return dict.fromkeys(offered, 0) | scores

    def worth_preempting(self, pod: Pod, victims: Mapping[str, Collection[str]]) -> list[str]:
        """Return the nodes where evicting kube-scheduler's victims would leave the cards and quota needed."""
        try:
            entry, meta = self.pending.all.get(pod.metadata.uid), pod.metadata
            demand = self.pending.demand_of(entry) if entry and entry.reading else self.pending.demand(pod)
        except Invalid:
            return []
        # kube-scheduler knows nothing of gangs, and would leave the rest of one running to no purpose.
        accounts = self.replica.accounts
        victims = {node: uids for node, uids in victims.items() if not eviction.broken_gang(accounts, uids)}
        if demand is None:
            return list(victims)
        if not self.replica.synced.is_set() or demand.gang is not None:
            return []
        planner, stuck = self.replica.planner, self.nodes.stuck(demand)
        return [
            node
            for node, uids in victims.items()
            if node not in stuck and planner.fits_without(meta.uid, meta.namespace, demand, node, uids)
        ]

    def _ranks(self, pod: Pod, offered: Sequence[str]) -> dict[str, float]:
        planner, meta = self.replica.planner, pod.metadata
        if (demand := self.pending.demand(pod)) is not None:
            return {plan.node: plan.rank for plan in planner.plans(meta.uid, meta.namespace, demand, offered)}
        if self.pending.policy(pod).node != "tight":
            return {}
        return dict(zip(offered, planner.tight_scores(pod_host_requests(pod.spec), offered), strict=True))
