"""The ledger and a replica's planner, joined to the simulated API server and kube-scheduler."""

from collections.abc import Sequence
from dataclasses import replace as copy_with

import numpy as np
from msgspec.structs import replace

from tonnage.api.accounting import Check, Commit, Reply, Request, Reserve, ReserveGang, cards_of
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Gone, Observation, Seen
from tonnage.model.devices import Demand
from tonnage.model.full_objects import FullPod
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Pod
from tonnage.model.policy import NodePolicy, Policy, parse_gpu_policy
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.model.steps import complete
from tonnage.scheduling.domains import TIERS, Topology
from tonnage.scheduling.gang_placement import GangPlacer, nearest_domain
from tonnage.scheduling.kubernetes.creation import Denied
from tonnage.scheduling.planner import Planner
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Member
from tonnage.vendors.registry import Vendors
from tonnage_simulate.api_server import QuotaUse
from tonnage_simulate.arrivals import GangArrival, PodArrival
from tonnage_simulate.gangs import as_member
from tonnage_simulate.kube_scheduler import KubeScheduler
from tonnage_simulate.scenario import Scenario


class Cluster:
    """A cluster that starts empty, and places each pod or gang that is offered under one node policy."""

    def __init__(self, scenario: Scenario, policy: NodePolicy, *, steer: bool) -> None:
        self.allocated = 0.0  # in whole cards
        self._settings, self._vendors = scenario.settings, Vendors(scenario.settings)
        self.ledger = Ledger(self._vendors, DevicePluginAdapter(self._vendors), settle_after=1)
        self._planner = Planner(self._vendors)
        self._policy = Policy(policy, parse_gpu_policy(scenario.settings.scheduler.gpu_policy))
        self._steer = steer and policy == "tight"
        self._version = 0
        labels = {node.name: node.labels for node in scenario.nodes}
        self.topology = Topology(labels, scenario.settings.gangs.tiers or TIERS)
        self._kube = KubeScheduler(scenario.nodes, scenario.policies.namespaces)
        self._quota_use = QuotaUse(scenario.policies)
        for node in scenario.nodes:
            self._apply(Seen(node.api_object))
        for quota in scenario.policies.quotas:
            self._apply(Seen(quota))
        for number, resident in enumerate(scenario.residents):
            self._quota_use.charge(resident.pod)
            if resident.pod.spec.node_name in self._kube:
                self._bind(self._with_uid(resident, f"resident {number}"), resident.pod.spec.node_name, {})

    def offer(self, arrival: PodArrival, uid: str) -> str | None:
        """Create and schedule one pod. Return its node, or None if it was denied or fits nowhere."""
        arrival = self._with_uid(arrival, uid)
        demand = self._vendors.demand(arrival.pod, self._policy)
        if self._create(arrival, demand):
            return None
        offered = self._kube.offer(arrival)
        if demand is not None:
            return self._place(arrival, demand, offered)
        if not offered:
            return None
        if self._steer:
            scores = self._planner.tight_scores(pod_host_requests(arrival.pod.spec), offered)
        else:
            scores = self._kube.scores(arrival.resident, offered)
        self._bind(arrival, node := offered[np.argmax(scores)], {})
        return node

    def offer_gang(self, gang_arrival: GangArrival, uid: str) -> list[str] | str:
        """Create and schedule a gang. Return the nodes of the members that were placed, or why none was."""
        # --load may draw one gang several times, and the ledger must take each for a new one.
        gang = replace(gang_arrival.gang, name=f"gang-{uid}")
        pods, why = [], ""
        for number, pod in enumerate(gang_arrival.members):
            pod = self._with_uid(copy_with(pod, pod=as_member(pod.pod, gang)), f"{uid}.{number}")
            if denial := self._create(pod, self._vendors.demand(pod.pod, self._policy)):
                why = f"has a member that admission would deny: {denial}"
            else:
                pods.append(pod)
        if len(pods) < gang.size:
            return why
        placer = GangPlacer(
            WhatIf(self._planner, self._kube.cluster), self.topology, gang_arrival.namespace, gang
        )
        nodes = self._start_gang(placer, pods[: gang.size])
        if isinstance(nodes, str):
            return nodes
        for pod in pods[gang.size :]:
            [member], offered = self._members([pod]), self._kube.offer(pod)
            near = nearest_domain(
                self._planner, self.topology, placer.namespace, pod.uid, member.demand, offered
            )
            if node := self._place(pod, member.demand, sorted(near)):
                nodes.append(node)
        return nodes

    def _create(self, arrival: PodArrival, demand: Demand | None) -> str:
        """Create the pod, which counts it against Kubernetes' own quotas. If it is denied, return why."""
        if arrival.denied:
            return arrival.denied
        namespace = arrival.pod.metadata.namespace
        checked = self._settings.admission.over_quota == "deny"
        if checked and demand and (reply := self._apply(Check(namespace, demand))).refused:
            return reply.message
        try:
            self._quota_use.check(arrival.pod)
        except Denied as denial:
            return str(denial)
        self._quota_use.charge(arrival.pod)
        return ""

    def _start_gang(self, placer: GangPlacer, pods: Sequence[PodArrival]) -> list[str] | str:
        """Seat, reserve and bind the gang's first members, all or none. Return their nodes, or why not."""
        for pod in pods:
            self._apply(Seen(pod.pod))
        if isinstance(placements := complete(placer.seat(self._members(pods))), GangRefusal):
            return self._delete_refused(pods, describe_gang_refusal(placements))
        holds = tuple(
            Reserve(
                claim.uid, claim.namespace, claim.name, claim.node, member.demand, 1, cards=cards_of(claim)
            )
            for member, claim in ((placement.member, placement.claim) for placement in placements)
        )
        seats = {hold.uid: hold.node for hold in holds}
        before = {node: self._cards_allocated_on(node) for node in seats.values()}
        if (reply := self._apply(ReserveGang(holds))).refused:
            return self._delete_refused(pods, reply.message)
        started = []
        for pod in pods:
            if self._commit(pod, seats[pod.uid]):
                started.append(seats[pod.uid])
        self.allocated += sum(self._cards_allocated_on(node) - held for node, held in before.items())
        return started

    def _members(self, pods: Sequence[PodArrival]) -> list[Member]:
        return [
            Member(
                arrival.uid,
                arrival.pod.metadata.name,
                demand,
                self._kube.requirements(arrival),
                arrival.resident,
            )
            for arrival in pods
            if (demand := self._vendors.demand(arrival.pod, self._policy))
        ]

    def _delete_refused(self, pods: Sequence[PodArrival], why: str) -> str:
        for arrival in pods:
            self._apply(Gone(arrival.pod))
        return why

    def _place(self, arrival: PodArrival, demand: Demand, offered: list[str]) -> str | None:
        meta = arrival.pod.metadata
        self._apply(Seen(arrival.pod))
        if (plan := self._planner.plan(meta.uid, meta.namespace, demand, offered)) is None:
            self._apply(Gone(arrival.pod))
            return None
        before = self._cards_allocated_on(plan.node)
        self._apply(Reserve(meta.uid, meta.namespace, meta.name, plan.node, demand, 1))
        if not self._commit(arrival, plan.node):
            return None
        self.allocated += self._cards_allocated_on(plan.node) - before
        return plan.node

    def _commit(self, arrival: PodArrival, node: str) -> bool:
        pod = arrival.pod
        reply = self._apply(Commit(pod.metadata.uid, node, pod.metadata.version))
        if reply.claim is None:
            self._apply(Gone(pod))
            return False
        self._bind(
            arrival, node, encode_allocation(self._vendors, pod, node, reply.claim.grants, reply.cards, 0)
        )
        return True

    def _cards_allocated_on(self, node: str) -> float:
        """Return how much of the node is allocated, in whole cards.

        A card counts by the larger share of its memory and its cores, or by its slots if neither is in use.
        """
        accounts, total = self.ledger.accounts, 0.0
        for card in accounts.nodes[node].cards:
            if load := accounts.loads.get(node, {}).get(card.id):
                share = max(load.memory / max(card.memory, 1), load.cores / max(card.cores, 1))
                total += share or load.slots / card.slots
        return total

    def _with_uid(self, arrival: PodArrival, uid: str) -> PodArrival:
        return copy_with(arrival, pod=self._next_version(arrival.pod, uid))

    def _next_version(self, pod: FullPod, uid: str) -> FullPod:
        self._version += 1
        return replace(pod, metadata=replace(pod.metadata, uid=uid, resource_version=str(self._version)))

    def _bind(self, arrival: PodArrival, node: str, annotations: dict[str, str]) -> None:
        pod = self._next_version(arrival.pod, arrival.uid)
        meta = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
        self._apply(Seen(Pod(meta, replace(pod.spec, node_name=node))))
        self._kube.add(arrival.uid, node, arrival.resident)

    def _apply(self, command: Request | Observation) -> Reply:
        result = self.ledger.apply(command, 0)
        for change in result.changes:
            self._planner.accounts.apply(change)
        return result.reply
