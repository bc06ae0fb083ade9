"""Answers "where would this pod go?" over NATS. It holds nothing.

The pod takes the path of a real one: admission, then kube-scheduler's rules, then cards and quota.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.api.place import Place, Placement
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import SerialQueue, Unavailable
from tonnage.model.claims import State
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.model.reasons import Reason
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes.creation import Denied, Namespace
from tonnage.scheduling.kubernetes.node_rules import mismatch, node_choice
from tonnage.scheduling.kubernetes.offer import preferences, ruled_out, unmodelled
from tonnage.scheduling.kubernetes.pod_rules import Census
from tonnage.scheduling.kubernetes.residents import resident
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.questions.cluster_watch import ClusterWatch
from tonnage_scheduler.questions.pod_creation import CreationPreview
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.refusal_messages import NodeMessage, refusals
from tonnage_scheduler.steps import run_steps

_NAMED_NODES = 20
_AT_ONCE = 256
_SECONDS = 25
_POD_SECURITY = "pod-security.kubernetes.io/enforce"


@dataclass(frozen=True)
class Placer:
    """Works out where a pod would go, for one pod at a time."""

    settings: Settings
    replica: Replica
    nodes: NodeWatch
    pending: PendingPods
    cluster: ClusterWatch
    creation: CreationPreview
    _serial: SerialQueue = field(
        default_factory=partial(SerialQueue, _AT_ONCE, "too many placements are waiting")
    )

    async def answer(self, request: Place) -> Placement:
        """Return the node and cards that the pod would get now, or why it would get none."""
        asked_at = asyncio.get_running_loop().time()
        await self.replica.wait_until_synced(1)
        try:
            async with asyncio.timeout(_SECONDS), self._serial.turn():
                return await self._answer(request, asked_at)
        except TimeoutError:
            raise Unavailable(f"the scheduler was too busy to place the pod in {_SECONDS} s") from None

    async def _answer(self, request: Place, asked_at: float) -> Placement:
        await self.cluster.listed()
        meta, accounts = request.pod.metadata, self.replica.accounts
        if (claim := accounts.claims.get(meta.uid)) and claim.state in (State.BOUND, State.MOVING):
            return Placement(claim.node, claim.grants)
        pod = replace(request.pod, metadata=replace(meta, namespace=meta.namespace or "default"))
        names = list(accounts.nodes) if request.nodes is None else request.nodes
        try:
            namespace = await self.creation.namespace(pod.metadata.namespace, asked_at)
            if meta.uid not in self.cluster.unbound:
                pod = await self.creation.created(pod, namespace)
        except Denied as denial:
            return Placement(
                refused={f"Kubernetes would deny the pod: {denial}": sorted(names)[:_NAMED_NODES]}
            )
        if (demand := self.pending.demand(pod)) is None:
            raise Invalid("the pod asks for no device")
        if reason := self._never_offered(pod):
            return Placement(refused={reason: sorted(names)[:_NAMED_NODES]})
        nodes = dict(self.cluster.nodes)
        excluded = await self._ruled_out(pod, namespace, nodes, names)
        offered = [name for name in dict.fromkeys(names) if name not in excluded]
        preference_scores = await run_steps(preferences(pod.spec, map(nodes.__getitem__, offered)))
        placement = self._placed(pod, demand, offered, preference_scores) or self._refused(
            pod, demand, offered, excluded
        )
        placement = replace(placement, unknown=[*placement.unknown, *_assumed(pod, namespace)])
        if not (unknown := list(_unknown(pod, demand))):
            return placement
        return replace(
            placement, node=None, grants=(), unknown=unknown + placement.unknown, candidate=placement.node
        )

    def _never_offered(self, pod: FullPod) -> str | None:
        """Return why kube-scheduler would not bring the pod to Tonnage at all, if it would not."""
        if pod.spec.node_name:
            return "the pod names its node, so no scheduler grants it cards"
        if (scheduler := pod.spec.scheduler_name or "default-scheduler") not in self.settings.scheduler_names:
            return f"the pod is left to the scheduler {quoted(scheduler)}"
        return "the pod waits for its scheduling gates" if pod.spec.scheduling_gates else None

    async def _ruled_out(
        self, pod: FullPod, namespace: Namespace, nodes: Mapping[str, FullNode], names: Collection[str]
    ) -> dict[str, str]:
        """Return the nodes that kube-scheduler would not offer, each with the reason."""
        planner = self.replica.planner
        self.cluster.assume(planner.accounts.claims, besides=pod.metadata.uid)
        itself = resident(pod, planner.vendors.resource_names)
        census = Census(pod, itself, namespace.metadata.labels, nodes, self.cluster.residents)
        absent = {name: Reason.UNREGISTERED.value for name in names if name not in nodes}
        return absent | await run_steps(ruled_out(census, {name for name in names if name in nodes}))

    def _placed(
        self, pod: FullPod, demand: Demand, offered: list[str], preference_scores: Mapping[str, int]
    ) -> Placement | None:
        """Return the pod's placement on the best of the offered nodes, or None if it fits none."""
        planner, meta = self.replica.planner, pod.metadata
        question = meta.uid, meta.namespace, demand, offered
        if not pod.spec.has_preferences:
            plan = self.nodes.avoiding_slow(demand, partial(planner.plan, *question))
            return Placement(plan.node, plan.grants) if plan else None
        fitting = self.nodes.avoiding_slow(demand, partial(planner.plans, *question))
        # The node policy only breaks ties between a pod's preferences.
        if not (plans := sorted(fitting, key=lambda plan: -preference_scores.get(plan.node, 0))):
            return None
        alternatives = [plan.node for plan in plans[1 : _NAMED_NODES + 1]]
        return Placement(plans[0].node, plans[0].grants, alternatives=alternatives)

    def _refused(
        self, pod: FullPod, demand: Demand, offered: list[str], excluded: Mapping[str, str]
    ) -> Placement:
        """Return the answer for a pod that fits nowhere, with the nodes grouped by reason."""
        refused: dict[str, list[str]] = {}
        messages = refusals(self.replica.planner, pod, demand, offered)
        texts = {node: self._describe(node, message) for node, message in messages.items()}
        for node, reason in sorted({**excluded, **texts}.items()):
            refused.setdefault(reason, []).append(node)
        # kube-scheduler evicts for its own rules whatever our settings are.
        evicts = self._might_evict(pod, [*excluded, *(offered if self.settings.preemption.enabled else ())])
        return Placement(
            refused={reason: nodes[:_NAMED_NODES] for reason, nodes in refused.items()},
            unknown=["whether pods of lower priority would be evicted for it"] if evicts else [],
        )

    def _describe(self, node: str, message: NodeMessage) -> str:
        """Return the message, with why the node is closed if it is.

        A closed node's cards are refused as unhealthy, which alone would mislead.
        """
        if Reason.UNHEALTHY not in message.reasons:
            return message.text
        closed = next((card.closed for card in self.replica.accounts.cards(node).values() if card.closed), "")
        return f"{message.text}: {closed}" if closed else message.text

    def _might_evict(self, pod: FullPod, names: Collection[str]) -> bool:
        """Return whether any of these nodes that the pod accepts has a pod that it could preempt."""
        if not eviction.may_preempt(pod.spec):
            return False
        others, choice = self.cluster.residents.by_uid.values(), node_choice(pod.spec)
        lower = {node for node, other in others if eviction.outranks(pod.spec.priority, other.priority)}
        nodes = (self.cluster.nodes[name] for name in lower.intersection(names, self.cluster.nodes))
        return any(mismatch(choice, node) is None for node in nodes)


def _unknown(pod: FullPod, demand: Demand) -> Iterator[str]:
    """Yield what is not modelled, and could put the pod on another node or on none."""
    for constraint in unmodelled(pod.spec):
        yield f"which nodes are allowed by its {constraint}"
    if demand.gang is not None:
        yield f"whether and where its gang {demand.gang.name} can start"


def _assumed(pod: FullPod, namespace: Namespace) -> Iterator[str]:
    """Yield what could keep the pod from being created, but would not change where it goes."""
    if not namespace.metadata.uid:
        yield "what its namespace will allow, which does not exist yet"
    level = namespace.metadata.labels.get(_POD_SECURITY, "privileged")
    # A pod has a creation time once the API server has admitted it, even in a dry run.
    if level != "privileged" and not pod.metadata.creation_timestamp:
        yield f"whether it meets its namespace's Pod Security level, {level}"
