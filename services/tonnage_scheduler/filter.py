"""Chooses a pod's node on the replica, and has the ledger hold its cards. It never calls Kubernetes.

The extender's `prioritize` and `preempt` verbs, which only judge nodes, are answered here too.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

from tonnage.accounts import eviction
from tonnage.api.accounting import Refused
from tonnage.bus.replica import LEDGER_UNAVAILABLE, Replica
from tonnage.bus.rpc import Unavailable
from tonnage.kube.events import Recorder
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.gang import Gang
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Pod
from tonnage.model.reasons import Reason
from tonnage.scheduling.planner import Plan, PlannerView
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.gang.filter import GangFilter, Seated, Waits
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache
from tonnage_scheduler.refusal_messages import NodeMessage, escape_percent, refusals

# kube-scheduler filters one pod at a time, so every wait here is the whole cluster's.
_SYNC_SECONDS = 1.0
# Longer than a change of leader takes.
_OUTAGE_SECONDS = 5.0
_CATCH_UP_SECONDS = 0.25
_ATTEMPTS = 8
_TOP_SCORE = 10


@dataclass(frozen=True, slots=True)
class Verdict:
    """The nodes to which a pod may go or, if there are none, why each node was refused."""

    nodes: Sequence[str]
    refused: Mapping[str, NodeMessage]


@dataclass(frozen=True)
class Filter:
    """Decides what kube-scheduler is told about the nodes that it offers for a pod."""

    vendors: Vendors
    replica: Replica
    ledger_client: LedgerClient
    nodes: NodeWatch
    pending: PendingPods
    queue: SchedulingQueue
    refusal_cache: RefusalCache
    gang_filter: GangFilter
    recorder: Recorder
    hold_seconds: float

    async def filter(self, pod: Pod, offered: Sequence[str]) -> Verdict:
        """Return the node on which cards are now held for the pod, or why each offered node was refused.

        A pod that asks for no device gets all of the nodes, and a pod with preferences gets all that fit.
        Raises `Unavailable` if no cards can be reserved just now, which makes kube-scheduler try again.
        """
        try:
            demand, meta = self.pending.demand(pod), pod.metadata
        except Invalid as error:
            # As an error, this would be retried, and reported, every few seconds until the pod is edited.
            return Verdict([], dict.fromkeys(offered, NodeMessage(escape_percent(error))))
        if demand is None:
            return Verdict(offered, {})
        if not (meta.uid and meta.namespace and meta.name):
            raise Invalid("the pod needs a uid, a namespace and a name")
        if not self.replica.synced.is_set() and self.replica.lag > _OUTAGE_SECONDS:
            return self._refuse_during_outage(pod, demand, offered)
        await self.replica.wait_until_synced(_SYNC_SECONDS)
        if demand.gang is not None:
            return await self._filter_member(pod, demand, demand.gang, offered)
        return await self._filter_single(pod, demand, offered)

    def _refuse_during_outage(self, pod: Pod, demand: Demand, offered: Sequence[str]) -> Verdict:
        """Refuse a pod while the ledger is away, and queue the pod to be activated later.

        Each error would double the pod's backoff in kube-scheduler, up to two minutes that no activation can
        shorten.
        """
        if demand.gang is None:
            self.pending.record_refused(pod, demand, self.pending.intern_nodes(offered))
        else:
            self.gang_filter.record_refused(pod, demand)
        return Verdict([], dict.fromkeys(offered, NodeMessage(LEDGER_UNAVAILABLE)))

    async def _filter_member(self, pod: Pod, demand: Demand, gang: Gang, offered: Sequence[str]) -> Verdict:
        """Filter a member of a gang."""
        answer = await self.gang_filter.filter(pod, demand, gang, offered)
        if isinstance(answer, Waits):
            return Verdict([], dict.fromkeys(offered, NodeMessage.of_reason(Reason.GANG, answer.message)))
        if isinstance(answer, Seated):
            message = f"chose node {answer.node}, with the rest of gang {gang.name}"
            self.recorder.record("Pod", pod.metadata, "FilteringSucceed", message)
            return Verdict([answer.node], {})
        verdict = await self._filter_single(pod, demand, [node for node in offered if node in answer.nodes])
        if verdict.nodes:
            return verdict
        elsewhere = NodeMessage.of_reason(Reason.DOMAIN, f"gang {gang.name} has its place on other nodes")
        return Verdict([], {**dict.fromkeys(offered, elsewhere), **verdict.refused})

    async def _filter_single(self, pod: Pod, demand: Demand, offered: Sequence[str]) -> Verdict:
        """Plan on the replica and ask the ledger to reserve, again if another pod took the cards first."""
        meta = pod.metadata
        if (messages := self.refusal_cache.refuse_again(pod, demand, offered)) is not None:
            return Verdict([], messages)
        if pod.spec.has_preferences and (fitting := self._nodes_to_weigh(pod, demand, offered)):
            return Verdict(fitting, {})
        for _ in range(_ATTEMPTS):
            plan = self._plan_or_refusals(pod, demand, offered)
            if not isinstance(plan, Plan):
                self._queue_refused(pod, demand, offered, plan)
                return Verdict([], plan)
            reply = await self.ledger_client.reserve(
                meta, plan.node, demand, self.hold_seconds, self.ledger_client.new_attempt()
            )
            if reply.refused is None:
                self.pending.record_placed(pod, offered)
                message = f"chose node {plan.node} of {len(offered)} offered, with score {plan.fullness:.2f}"
                self.recorder.record("Pod", meta, "FilteringSucceed", message)
                return Verdict([plan.node], {})
            if reply.refused is not Refused.NO_FIT:
                raise Unavailable(reply.message)
            await self.replica.catch_up(reply, _CATCH_UP_SECONDS)
        raise Unavailable(f"other pods took the chosen cards first, {_ATTEMPTS} times over")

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
            demand, meta = self.pending.demand(pod), pod.metadata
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

    def _nodes_to_weigh(self, pod: Pod, demand: Demand, offered: Sequence[str]) -> list[str]:
        """Return every node that fits, if kube-scheduler has several to weigh by the pod's preferences.

        Cards are then reserved at bind.
        """
        planner, meta = self.queue.behind(pod.spec.priority), pod.metadata
        plans = self.nodes.avoiding_slow(
            demand, partial(planner.plans, meta.uid, meta.namespace, demand, offered)
        )
        if len(plans) < 2:
            return []
        self.pending.record_placed(pod, offered)
        message = f"{len(plans)} of {len(offered)} nodes offered fit, and its preferences choose among them"
        self.recorder.record("Pod", meta, "FilteringSucceed", message)
        return [plan.node for plan in plans]

    def _plan_or_refusals(
        self, pod: Pod, demand: Demand, offered: Sequence[str]
    ) -> Plan | dict[str, NodeMessage]:
        """Return the pod's best plan that takes nothing from a waiting pod of higher priority, or why not."""
        planner, meta = self.replica.planner, pod.metadata
        if (plan := self._best_plan(planner, pod, demand, offered)) is None:
            return refusals(planner, pod, demand, offered)
        if meta.uid in planner.accounts.claims or (behind := self.queue.behind(pod.spec.priority)) is planner:
            return plan
        return self._best_plan(behind, pod, demand, offered) or refusals(behind, pod, demand, offered)

    def _best_plan(
        self, planner: PlannerView, pod: Pod, demand: Demand, offered: Sequence[str]
    ) -> Plan | None:
        meta = pod.metadata
        return self.nodes.avoiding_slow(
            demand, partial(planner.plan, meta.uid, meta.namespace, demand, offered)
        )

    def _queue_refused(
        self, pod: Pod, demand: Demand, offered: Sequence[str], messages: Mapping[str, NodeMessage]
    ) -> None:
        # A waiting pod is filtered again at every change in the cluster, and only its first refusal is news.
        if self.refusal_cache.record(pod, demand, offered, messages):
            message = f"the pod fits none of the nodes that were offered ({len(offered)})"
            self.recorder.record("Pod", pod.metadata, "FilteringFailed", message, warning=True)
