"""Answers "where would this pod go?" over NATS. It holds nothing.

The pod takes the path of a real one: admission, then kube-scheduler's rules, then cards and quota.
"""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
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
from tonnage.model.full_objects import AffinityTerm, FullPod
from tonnage.model.queue import has_queue_gate
from tonnage.model.reasons import Reason
from tonnage.model.steps import Steps
from tonnage.runtime.settings import Settings
from tonnage.runtime.steps import run_steps
from tonnage.scheduling.kubernetes.cluster import unmodelled
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.kubernetes.creation import Denied, Namespace
from tonnage.scheduling.kubernetes.requirements import PodRequirements, requirements_of_pod
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.questions.pod_creation import CreationPreview
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.refusal_messages import NodeMessage, refusals

_NAMED_NODES = 20
_AT_ONCE = 256
_SECONDS = 25
_LIST_SECONDS = 15
_POD_SECURITY = "pod-security.kubernetes.io/enforce"


@dataclass(frozen=True)
class Placer:
    """Works out where a pod would go, for one pod at a time."""

    settings: Settings
    replica: Replica
    nodes: NodeWatch
    pending: PendingPods
    watch: ClusterWatch
    creation: CreationPreview
    _serial: SerialQueue = field(
        default_factory=partial(SerialQueue, _AT_ONCE, "too many placements are waiting")
    )

    async def answer(self, request: Place) -> Placement:
        """Return the node and cards that the pod would get now, or why it would get none."""
        asked_at = asyncio.get_running_loop().time()
        request = _confined(request) if request.tenant else request
        await self.replica.wait_until_synced(1)
        try:
            async with asyncio.timeout(_SECONDS), self._serial.turn():
                return replace(await self._answer(request, asked_at), tenant=request.tenant)
        except TimeoutError:
            raise Unavailable(f"the scheduler was too busy to place the pod in {_SECONDS} s") from None

    async def _answer(self, request: Place, asked_at: float) -> Placement:
        await self._wait_for_watch()
        meta, accounts = request.pod.metadata, self.replica.accounts
        if (claim := accounts.claims.get(meta.uid)) and claim.state in (State.BOUND, State.MOVING):
            return Placement(claim.node, claim.grants)
        pod = replace(request.pod, metadata=replace(meta, namespace=meta.namespace or "default"))
        names = list(accounts.nodes) if request.nodes is None else request.nodes
        try:
            namespace = await self.creation.namespace(pod.metadata.namespace, asked_at)
            if not (stored := meta.uid in self.watch.unbound):
                pod = await self.creation.created(pod, namespace)
        except Denied as denial:
            return Placement(
                refused={f"Kubernetes would deny the pod: {denial}": sorted(names)[:_NAMED_NODES]}
            )
        if (demand := self.pending.demand(pod)) is None:
            raise Invalid("the pod asks for no device")
        if reason := self._never_offered(pod):
            return Placement(refused={reason: sorted(names)[:_NAMED_NODES]})
        # The claims for a new pod's ephemeral volumes are made only after the pod.
        judged = pod if stored else _without_ephemeral_volumes(pod)
        needs = requirements_of_pod(judged, self.replica.planner.vendors.resource_names)
        cluster = self._cluster_besides(meta.uid)
        excluded = await run_steps(_ruled_out(cluster, needs, names))
        offered = [name for name in dict.fromkeys(names) if name not in excluded]
        scores = await run_steps(_scores(cluster, needs, offered if needs.has_preferences else ()))
        placement = self._placed(pod, demand, offered, scores) or self._refused(
            pod, needs, demand, offered, excluded
        )
        placement = replace(placement, unknown=[*placement.unknown, *_assumed(pod, namespace)])
        awaits_volume = judged != pod or cluster.awaits_volume(needs)
        if not (unknown := list(_unknown(pod, demand, awaits_volume=awaits_volume))):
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
        is_gated = pod.spec.scheduling_gates and not has_queue_gate(pod.spec)
        return "the pod waits for its scheduling gates" if is_gated else None

    async def _wait_for_watch(self) -> None:
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                await self.watch.wait_until_listed()
        except TimeoutError:
            raise Unavailable("the scheduler is still reading the cluster's nodes and pods") from None

    def _cluster_besides(self, asking: str) -> ClusterView:
        """Return the cluster without the asking pod, and with other unbound pods where they hold cards.

        kube-scheduler counts them there too, during their binds.
        """
        cluster = self.watch.with_holders(self.replica.accounts.claims)
        cluster.remove(asking)
        return cluster

    def _placed(
        self, pod: FullPod, demand: Demand, offered: list[str], preference_scores: Mapping[str, int]
    ) -> Placement | None:
        """Return the pod's placement on the best of the offered nodes, or None if it fits none."""
        planner, question = self.replica.planner, (pod.metadata.uid, pod.metadata.namespace, demand)
        if not pod.spec.has_preferences:
            discouraged = self.watch.cluster.discouraged(pod.spec.tolerations)
            for nodes in [name for name in offered if name not in discouraged], offered:
                if plan := self.nodes.avoiding_slow(demand, partial(planner.plan, *question, nodes)):
                    return Placement(plan.node, plan.grants)
            return None
        fitting = self.nodes.avoiding_slow(demand, partial(planner.plans, *question, offered))
        # The node policy only breaks ties between a pod's preferences.
        if not (plans := sorted(fitting, key=lambda plan: -preference_scores.get(plan.node, 0))):
            return None
        alternatives = [plan.node for plan in plans[1 : _NAMED_NODES + 1]]
        return Placement(plans[0].node, plans[0].grants, alternatives=alternatives)

    def _refused(
        self,
        pod: FullPod,
        needs: PodRequirements,
        demand: Demand,
        offered: list[str],
        excluded: Mapping[str, str],
    ) -> Placement:
        """Return the answer for a pod that fits nowhere, with the nodes grouped by reason."""
        refused: dict[str, list[str]] = {}
        messages = refusals(self.replica.planner, pod, demand, offered, self.nodes.stuck(demand))
        texts = {node: self._describe(node, message) for node, message in messages.items()}
        for node, reason in sorted({**excluded, **texts}.items()):
            refused.setdefault(reason, []).append(node)
        # With Tonnage's preemption off, kube-scheduler still evicts for its own rules.
        nodes = [*excluded, *(offered if self.settings.evicts else ())]
        evicts = self._might_evict(pod, needs, nodes)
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

    def _might_evict(self, pod: FullPod, needs: PodRequirements, names: Collection[str]) -> bool:
        """Return whether any of these nodes that the pod accepts has a pod that it could preempt."""
        if not eviction.may_preempt(pod.spec):
            return False
        cluster = self.watch.cluster
        return any(
            eviction.outranks(pod.spec.priority, other.priority)
            for node in cluster.eligible(needs).intersection(names)
            for other in cluster.pods_on(node).values()
        )


def _confined(request: Place) -> Place:
    """Return a tenant's question as one about a new pod, whose answer says nothing of other namespaces.

    A UID would be answered with that pod's node, and an affinity with whether such pods exist.
    """
    pod, tenant = request.pod, request.tenant
    if pod.metadata.namespace != tenant:
        raise Invalid("the pod is not in the tenant's namespace")
    for term in _affinity_terms(pod):
        if term.namespace_selector is not None or set(term.namespaces or ()) - {tenant}:
            raise Invalid("its pod affinity or anti-affinity selects other namespaces, which you may not see")
    return replace(request, pod=replace(pod, metadata=replace(pod.metadata, uid="")))


def _affinity_terms(pod: FullPod) -> Iterator[AffinityTerm]:
    for rules in filter(None, (pod.spec.affinity or {}).values()):
        if isinstance(required := rules.required_during_scheduling_ignored_during_execution, tuple):
            yield from required
        preferred = rules.preferred_during_scheduling_ignored_during_execution
        yield from filter(None, (each.pod_affinity_term for each in preferred))


def _ruled_out(cluster: ClusterView, needs: PodRequirements, names: Iterable[str]) -> Steps[dict[str, str]]:
    """Return the nodes that kube-scheduler would not offer, each with the reason."""
    reasons = {}
    for name in names:
        yield
        if reason := cluster.objection(needs, name) if name in cluster.nodes else Reason.UNREGISTERED.value:
            reasons[name] = reason
    return reasons


def _scores(cluster: ClusterView, needs: PodRequirements, names: Iterable[str]) -> Steps[dict[str, int]]:
    scores = {}
    for name in names:
        yield
        scores[name] = cluster.preference(needs, name)
    return scores


def _without_ephemeral_volumes(pod: FullPod) -> FullPod:
    if not pod.spec.volumes:
        return pod
    kept = tuple(volume for volume in pod.spec.volumes if not volume.ephemeral)
    return replace(pod, spec=replace(pod.spec, volumes=kept))


def _unknown(pod: FullPod, demand: Demand, *, awaits_volume: bool) -> Iterator[str]:
    """Yield what is not modelled, and could put the pod on another node or on none."""
    for constraint in unmodelled(pod.spec):
        yield f"which nodes are allowed by its {constraint}"
    if awaits_volume:
        yield "which nodes are allowed by its persistent volumes that have yet to be made"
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
