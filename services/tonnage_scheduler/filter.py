"""Answers kube-scheduler's filter calls. It never calls Kubernetes.

A pod for which the cycle has planned gets its planned node. Any other is placed at once, and the ledger holds
its cards, unless it fits only room that earlier work may want. Then it waits for the cycle.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tonnage.api.accounting import Refused, Reply
from tonnage.bus.replica import LEDGER_UNAVAILABLE, Replica
from tonnage.bus.rpc import Unavailable
from tonnage.kube.events import Recorder
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Gang
from tonnage.model.objects import Metadata
from tonnage.model.reasons import Reason
from tonnage.placement.backtrack import SearchBudget
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import nearest_domain
from tonnage.scheduling.planner import Plan
from tonnage.workloads.objects import Undecided
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.cycle.turns import LAST_TURN, Turns
from tonnage_scheduler.cycle.wakeup import Wakeup
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.offers import Offer, intern_nodes
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache
from tonnage_scheduler.queue.workloads import Workloads
from tonnage_scheduler.refusal_messages import NodeMessage, escape_percent, refusals

# kube-scheduler filters one pod at a time, so every wait here is the whole cluster's.
_SYNC_SECONDS = 1.0
# Longer than a change of leader takes.
_OUTAGE_SECONDS = 5.0
_CATCH_UP_SECONDS = 0.25
# How long a member that the cycle has not yet seen waits for it, which usually spares the member a refusal.
_CYCLE_SECONDS = 0.1
# How long a new pod waits for the API server to say whether its owner declares a gang.
_LOOKUP_SECONDS = 0.25
_ATTEMPTS = 8


@dataclass(frozen=True, slots=True)
class Verdict:
    """The nodes to which a pod may go or, if there are none, why each node was refused."""

    nodes: Sequence[str]
    refused: Mapping[str, NodeMessage]


@dataclass(frozen=True)
class Filter:
    """Decides what kube-scheduler is told about the nodes that it offers for a pod."""

    replica: Replica
    watch: ClusterWatch
    ledger_client: LedgerClient
    nodes: NodeWatch
    pending: PendingPods
    workloads: Workloads
    turns: Turns
    wakeup: Wakeup
    activator: Activator
    refusal_cache: RefusalCache
    gang_filter: GangFilter
    topology: Topology
    recorder: Recorder
    hold_seconds: float

    async def filter(self, pod: FullPod, offered: Sequence[str]) -> Verdict:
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
        offer = Offer(offered)
        try:
            return await self._answer(self.pending.record_offer(pod, demand, offer), demand, offered)
        finally:
            asyncio.get_running_loop().call_soon(self._after_reply, offer)

    def may_go_to(self, entry: PendingPod, demand: Demand, avoid: Collection[str]) -> Plan | None:
        """Return a pod's best plan on its offered nodes that takes nothing from earlier work."""
        off_limits, meta = self._off_limits(entry), entry.pod.metadata
        if off_limits is None:
            return None
        offered = entry.offered or ()
        return self.replica.planner.plan(meta.uid, meta.namespace, demand, offered, off_limits.union(avoid))

    def _after_reply(self, offer: Offer) -> None:
        """Do what neither this call nor the next need wait for, while kube-scheduler reads the reply."""
        offer.put_away(len(self.pending.all))
        self.replica.planner.take_in_nodes()

    async def _answer(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> Verdict:
        if self.turns.record_priority(entry.pod.spec.priority):
            self.wakeup.now()
        if not self.replica.synced.is_set() and self.replica.lag > _OUTAGE_SECONDS:
            # Each error would double the pod's backoff in kube-scheduler, which no activation can shorten.
            verdict = Verdict([], dict.fromkeys(offered, NodeMessage(LEDGER_UNAVAILABLE)))
        else:
            await self.replica.wait_until_synced(_SYNC_SECONDS)
            if not self.wakeup.has_run:
                # Only a cycle shows which room is kept.
                await self.wakeup.until_run(_LOOKUP_SECONDS)
            verdict = await (
                self._decide_once_read(entry, offered)
                if entry.reading
                else self._decide(entry, demand, offered)
            )
        if verdict.nodes:
            self.pending.record_placed(entry)
        else:
            self._queue(entry, entry.demand if entry.reading else demand)
        return verdict

    async def _decide_once_read(self, entry: PendingPod, offered: Sequence[str]) -> Verdict:
        """Filter a pod whose gang, if it has one, is declared by other objects."""
        gangs = self.pending.gangs
        gangs.refresh(entry)
        if entry.reading and entry.reading.is_being_looked_up and not entry.refused:
            with self.wakeup.caller_waits(_LOOKUP_SECONDS) as seconds:
                await gangs.settle([entry], seconds)
        gangs.report(entry)
        try:
            demand = entry.demand = self.pending.demand_of(entry)
        except Undecided as error:
            entry.awaits_reason = True
            return Verdict([], dict.fromkeys(offered, NodeMessage.of_reason(Reason.GANG, str(error))))
        except Invalid as error:
            return Verdict([], dict.fromkeys(offered, NodeMessage(escape_percent(error))))
        return Verdict(offered, {}) if demand is None else await self._decide(entry, demand, offered)

    async def _decide(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> Verdict:
        accounts, namespace = self.replica.accounts, entry.pod.metadata.namespace
        if (gang := demand.gang) is None:
            return await self._filter_single(entry, demand, offered)
        if self.gang_filter.has_seat(entry, gang) or not accounts.joins(namespace, gang):
            return await self._filter_member(entry, gang, offered)
        if entry.membership is not None:
            verdict = await self._filter_on_plan(entry, demand, gang, offered)
        else:
            near = nearest_domain(self.replica.planner, self.topology, namespace, entry.uid, demand, offered)
            verdict = await self._filter_single(entry, demand, [node for node in offered if node in near])
        if verdict.nodes:
            return verdict
        elsewhere = NodeMessage.of_reason(Reason.DOMAIN, f"gang {gang.name} has its place on other nodes")
        return Verdict([], {**dict.fromkeys(offered, elsewhere), **verdict.refused})

    async def _filter_on_plan(
        self, entry: PendingPod, demand: Demand, gang: Gang, offered: Sequence[str]
    ) -> Verdict:
        """Filter a pod that joins its gang where the cycle says, which knows of segments and kept room."""
        if entry.uid not in self.replica.accounts.claims and self._queue(entry, None):
            await self.wakeup.until_run(_CYCLE_SECONDS)
        claims, demand = self.replica.accounts.claims, entry.demand or demand
        if (claim := claims.get(entry.uid)) is not None and claim.node in offered:
            return await self._filter_single(entry, demand, [claim.node])
        if (workload := self.workloads.of_pod(entry)) is None:
            return Verdict([], {})
        domain = set[str]().union(*self.topology.domains(gang, "", offered, workload.anchors or ()))
        allowed = self.watch.allowing(entry.uid, workload.members[0].requirements, domain, claims)
        return self._refuse(entry, demand, sorted(allowed))

    async def _filter_member(self, entry: PendingPod, gang: Gang, offered: Sequence[str]) -> Verdict:
        """Filter a member of a gang that has not begun."""
        if (
            not self.gang_filter.has_seat(entry, gang)
            and self._queue(entry, None)
            and self.gang_filter.may_be_complete(entry, gang)
        ):
            await self.wakeup.until_run(_CYCLE_SECONDS)
        if (node := await self.gang_filter.node_for(entry, gang)) is None:
            message = NodeMessage.of_reason(Reason.GANG, self.gang_filter.why_waiting(entry, gang))
            return Verdict([], dict.fromkeys(offered, message))
        text = f"chose node {node}, with the rest of gang {gang.name}"
        self.recorder.record("Pod", entry.pod.metadata, "FilteringSucceed", text)
        return Verdict([node], {})

    async def _filter_single(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> Verdict:
        """Plan on the replica and ask the ledger to reserve, again if another pod took the cards first."""
        meta = entry.pod.metadata
        if demand.gang is None and (messages := self.refusal_cache.refuse_again(entry, demand)) is not None:
            return Verdict([], messages)
        if entry.pod.spec.has_preferences and len(fitting := self._all_that_fit(entry, demand, offered)) > 1:
            # Cards are reserved at bind, once kube-scheduler has chosen.
            message = (
                f"{len(fitting)} of {len(offered)} nodes offered fit, and its preferences choose among them"
            )
            self.recorder.record("Pod", meta, "FilteringSucceed", message)
            return Verdict(fitting, {})
        node = self._likely_node(entry, demand, offered)
        if node is not None and (await self._reserve(meta, demand, node, len(offered))).refused is None:
            return Verdict([node], {})
        for _ in range(_ATTEMPTS):
            if (plan := self._best_plan(entry, demand, offered)) is None:
                return self._refuse(entry, demand, offered)
            if (reply := await self._reserve(meta, demand, plan.node, len(offered))).refused is None:
                return Verdict([plan.node], {})
            await self.replica.catch_up(reply, _CATCH_UP_SECONDS)
        raise Unavailable(f"other pods took the chosen cards first, {_ATTEMPTS} times over")

    async def _reserve(self, pod: Metadata, demand: Demand, node: str, offered: int) -> Reply:
        """Ask for a hold on a node that has just been chosen. Any refusal but NO_FIT raises `Unavailable`."""
        client, score = self.ledger_client, self.replica.planner.fullness(node)
        reply = await client.reserve(pod, node, demand, self.hold_seconds, client.new_attempt())
        if reply.refused is None:
            message = f"chose node {node} of {offered} offered, with score {score:.2f}"
            # This runs once kube-scheduler has its answer.
            asyncio.get_running_loop().call_soon(
                self.recorder.record, "Pod", pod, "FilteringSucceed", message
            )
        elif reply.refused is not Refused.NO_FIT:
            raise Unavailable(reply.message)
        return reply

    def _likely_node(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> str | None:
        """Return a node on which to leave the exact fit of a new lone pod to the writer, or None.

        No earlier work may be waiting, since the writer could find room that the replica has yet to hear of.
        """
        planner, meta = self.replica.planner, entry.pod.metadata
        if entry.refused or demand.gang or meta.uid in planner.accounts.claims:
            return None
        if self.turns.is_behind(entry.turn) or (off_limits := self._off_limits(entry)) is None:
            return None
        discouraged = self.watch.cluster.discouraged(entry.pod.spec.tolerations)
        avoid = off_limits | self.nodes.slow(demand) | discouraged
        return planner.likely_node(meta.namespace, demand, offered, avoid)

    def _best_plan(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> Plan | None:
        """Return the pod's plan where it holds cards, or else on the best node that it may take now."""
        planner, meta = self.replica.planner, entry.pod.metadata
        stuck, claim = self.nodes.stuck(demand), planner.accounts.claims.get(meta.uid)
        held_on = [claim.node] if claim is not None and claim.node in offered else []
        if held_on and (plan := planner.plan(meta.uid, meta.namespace, demand, held_on, stuck)):
            return plan
        if (off_limits := self._off_limits(entry)) is None:
            return None
        slow, discouraged = (
            self.nodes.slow(demand),
            self.watch.cluster.discouraged(entry.pod.spec.tolerations),
        )
        for avoid in dict.fromkeys(map(frozenset, (slow | discouraged, slow, stuck))):
            if plan := planner.plan(
                meta.uid, meta.namespace, demand, offered, avoid | off_limits, _budget(entry)
            ):
                return plan
        return None

    def _all_that_fit(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> list[str]:
        """Return every node that the pod may take now, for kube-scheduler to weigh by its preferences."""
        planner, meta = self.replica.planner, entry.pod.metadata
        if (off_limits := self._off_limits(entry)) is None:
            return []
        plans = self.nodes.avoiding_slow(
            demand,
            lambda avoid: planner.plans(
                meta.uid, meta.namespace, demand, offered, avoid | off_limits, _budget(entry)
            ),
        )
        return [plan.node for plan in plans]

    def _off_limits(self, entry: PendingPod) -> set[str] | None:
        """Return the nodes on which only the cycle may place the pod, or None if that is true of all."""
        turns, meta, turn = self.turns, entry.pod.metadata, self.workloads.turn(entry)
        if self.replica.accounts.queues.in_use:
            # Only the cycle knows whose turn it is. A pod that it has placed may still change its node.
            if meta.uid not in self.replica.accounts.claims:
                return None
            turn = LAST_TURN
        binding = []
        if turns.reservations and (workload := self.workloads.of_pod(entry)):
            binding = [kept for kept in turns.reservations if kept.binds(workload, unix_time())]
        if (nodes := turns.off_limits(meta.namespace, turn, binding)) is None:
            return None
        if (planned := self.activator.planned_nodes) and (workload := self.workloads.of_pod(entry)):
            # kube-scheduler does not know of the CPU, memory and ports that planned pods will take there.
            claims, needs = self.replica.accounts.claims, workload.members[0].requirements
            nodes |= planned - self.watch.allowing(meta.uid, needs, planned, claims)
        if (claim := self.replica.accounts.claims.get(meta.uid)) is not None:
            nodes.discard(claim.node)
        return nodes

    def _refuse(self, entry: PendingPod, demand: Demand, offered: Sequence[str]) -> Verdict:
        messages = refusals(self.replica.planner, entry.pod, demand, offered, self.nodes.stuck(demand))
        if demand.gang is None:
            self.refusal_cache.record(entry, messages)
        # A waiting pod is filtered again at every change in the cluster, and only its first refusal is news.
        if not entry.refused:
            message = f"the pod fits none of the nodes that were offered ({len(offered)})"
            self.recorder.record("Pod", entry.pod.metadata, "FilteringFailed", message, warning=True)
        return Verdict([], messages)

    def _queue(self, entry: PendingPod, demand: Demand | None) -> bool:
        """Leave a pod to the cycle, with what its offer shows. Return whether the pod is new to the cycle."""
        before = entry.unexplained
        entry.record_unexplained(self._unexplained(entry), loop_time())
        is_new = self.pending.record_refused(entry)
        if is_new and demand is not None and demand.gang is None:
            self.turns.record_waiting(entry.pod.metadata.namespace, entry.turn)
        if is_new or entry.unexplained != before:
            self.wakeup.now()
        self.activator.reconsider(entry)
        return is_new

    def _unexplained(self, entry: PendingPod) -> frozenset[str]:
        """Return the nodes with cards that pass every rule that Tonnage knows, and yet were not offered."""
        left_out = self.replica.accounts.nodes.keys() - (entry.offered or frozenset())
        if not left_out or (workload := self.workloads.of_pod(entry)) is None:
            return frozenset()
        claims, needs = self.replica.accounts.claims, workload.members[0].requirements
        allowing = self.watch.allowing(entry.uid, needs, left_out, claims)
        return intern_nodes(frozenset(node for node in allowing if not self.watch.has_just_changed(node)))


def _budget(entry: PendingPod) -> SearchBudget | None:
    """Allow no long search for a pod that waits. The cycle makes those, when something may have helped."""
    return SearchBudget(0, 0) if entry.refused else None
