"""The ledger and a replica's planner, joined to the simulated API server and kube-scheduler."""

from collections.abc import Sequence
from dataclasses import replace as copy_with

import numpy as np
from msgspec.structs import replace

from tonnage.api.accounting import Check, Commit, Reply, Request, Reserve, ReserveGang
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Gone, Observation, Seen
from tonnage.model.claims import Claim
from tonnage.model.devices import Demand
from tonnage.model.full_objects import FullPod
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Pod
from tonnage.model.policy import NodePolicy, Policy, parse_gpu_policy
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.scheduling.domains import TIERS, Topology
from tonnage.scheduling.gang_placement import GangPlacer, Member
from tonnage.scheduling.kubernetes.creation import Denied
from tonnage.scheduling.planner import Planner
from tonnage.vendors.registry import Vendors
from tonnage_simulate.api_server import QuotaUse
from tonnage_simulate.arrivals import GangArrival, PodArrival
from tonnage_simulate.gangs import as_member
from tonnage_simulate.kube_scheduler import KubeScheduler
from tonnage_simulate.scenario import Scenario


class Cluster:
    def __init__(self, scenario: Scenario, policy: NodePolicy, *, tight_scores: bool) -> None:
        self.allocated = 0.0  # in whole cards
        self._settings, self._vendors = scenario.settings, Vendors(scenario.settings)
        self.ledger, self._planner = (
            Ledger(self._vendors, DevicePluginAdapter(self._vendors), settle_after=1),
            Planner(self._vendors),
        )
        self._policy = Policy(policy, parse_gpu_policy(scenario.settings.scheduler.gpu_policy))
        self._steer = tight_scores and policy == "tight"
        self._version = 0
        labels = {machine.name: machine.node.metadata.labels for machine in scenario.machines}
        self.topology = Topology(labels, scenario.settings.gangs.tiers or TIERS)
        self._kube = KubeScheduler(scenario.machines, scenario.policies.namespaces)
        self._quota_use = QuotaUse(scenario.policies)
        for machine in scenario.machines:
            self._apply(Seen(machine.node))
        for quota in scenario.policies.quotas:
            self._apply(Seen(quota))
        for number, each in enumerate(scenario.residents):
            self._quota_use.charge(each.pod)
            if each.pod.spec.node_name in self._kube:
                self._bind(self._stored(each, f"resident {number}"), each.pod.spec.node_name, {})

    def offer(self, arrival: PodArrival, uid: str) -> str | None:
        """The pod's node, if it got one."""
        arrival = self._stored(arrival, uid)
        demand = self._vendors.demand(arrival.pod, self._policy)
        if self._denial(arrival, demand):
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

    def offer_gang(self, party: GangArrival, uid: str) -> list[str] | str:
        """The nodes of the members that got one, or why none did."""
        # --load may draw one gang several times, and the ledger must take each for a new one.
        gang = replace(party.gang, name=f"gang-{uid}")
        pods, why = [], ""
        for number, each in enumerate(party.members):
            each = self._stored(copy_with(each, pod=as_member(each.pod, gang)), f"{uid}.{number}")
            if denial := self._denial(each, self._vendors.demand(each.pod, self._policy)):
                why = f"has a member that admission would deny: {denial}"
            else:
                pods.append(each)
        if len(pods) < gang.size:
            return why
        seating = GangPlacer(self._planner, self.topology, party.namespace, gang)
        nodes = self._start(seating, pods[: gang.size])
        if isinstance(nodes, str):
            return nodes
        for each in pods[gang.size :]:
            [member] = self._members([each])
            if node := self._place(each, member.demand, sorted(seating.nearby(member, nodes))):
                nodes.append(node)
        return nodes

    def _denial(self, arrival: PodArrival, demand: Demand | None) -> str:
        """Why the pod is not created. If it is, it counts against Kubernetes' own quotas from now on."""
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

    def _start(self, seating: GangPlacer, pods: Sequence[PodArrival]) -> list[str] | str:
        for each in pods:
            self._apply(Seen(each.pod))
        members = {member.uid: member for member in self._members(pods)}
        if isinstance(claims := self._seats(seating, pods, dict(members)), GangRefusal):
            return self._turn_away(pods, describe_gang_refusal(claims))
        # In the order of seating, so that the ledger's own fit meets the cards as the plan did.
        holds = tuple(Reserve(c.uid, c.namespace, c.name, c.node, members[c.uid].demand, 1) for c in claims)
        seats = {claim.uid: claim.node for claim in claims}
        before = {node: self._held_on(node) for node in seats.values()}
        if (reply := self._apply(ReserveGang(holds))).refused:
            return self._turn_away(pods, reply.message)
        started = [seats[each.uid] for each in pods if self._commit(each, seats[each.uid])]
        self.allocated += sum(self._held_on(node) - held for node, held in before.items())
        return started

    def _seats(
        self, seating: GangPlacer, pods: Sequence[PodArrival], members: dict[str, Member]
    ) -> list[Claim] | GangRefusal:
        """As in a cluster, each member is judged beside those before it, and reseated if they rule it out."""
        claims, passed = seating.seat(list(members.values())), []
        for place, each in enumerate(pods):
            if not isinstance(claims, GangRefusal) and _seat_of(each, claims) not in self._kube.offer(each):
                members |= {member.uid: member for member in self._members(pods[place:])}
                claims = seating.seat(list(members.values()))
            if isinstance(claims, GangRefusal):
                break
            node = _seat_of(each, claims)
            members[each.uid] = copy_with(members[each.uid], offered=frozenset((node,)))
            self._kube.add(each.uid, node, each.resident)
            passed.append(each.uid)
        for uid in passed:
            self._kube.remove(uid)
        return claims

    def _members(self, pods: Sequence[PodArrival]) -> list[Member]:
        return [
            Member(each.uid, each.pod.metadata.name, demand, frozenset(self._kube.offer(each)))
            for each in pods
            if (demand := self._vendors.demand(each.pod, self._policy))
        ]

    def _turn_away(self, pods: Sequence[PodArrival], why: str) -> str:
        for each in pods:
            self._apply(Gone(each.pod))
        return why

    def _place(self, arrival: PodArrival, demand: Demand, offered: list[str]) -> str | None:
        meta = arrival.pod.metadata
        self._apply(Seen(arrival.pod))
        if (plan := self._planner.plan(meta.uid, meta.namespace, demand, offered)) is None:
            self._apply(Gone(arrival.pod))
            return None
        before = self._held_on(plan.node)
        self._apply(Reserve(meta.uid, meta.namespace, meta.name, plan.node, demand, 1))
        if not self._commit(arrival, plan.node):
            return None
        self.allocated += self._held_on(plan.node) - before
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

    def _held_on(self, node: str) -> float:
        """A card counts by the larger share of its memory and its cores; without either, by its slots."""
        accounts, total = self.ledger.accounts, 0.0
        for card in accounts.nodes[node].cards:
            if load := accounts.loads.get(node, {}).get(card.id):
                share = max(load.memory / max(card.memory, 1), load.cores / max(card.cores, 1))
                total += share or load.slots / card.slots
        return total

    def _stored(self, arrival: PodArrival, uid: str) -> PodArrival:
        return copy_with(arrival, pod=self._written(arrival.pod, uid))

    def _written(self, pod: FullPod, uid: str) -> FullPod:
        self._version += 1
        return replace(pod, metadata=replace(pod.metadata, uid=uid, resource_version=str(self._version)))

    def _bind(self, arrival: PodArrival, node: str, annotations: dict[str, str]) -> None:
        pod = self._written(arrival.pod, arrival.uid)
        meta = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
        self._apply(Seen(Pod(meta, replace(pod.spec, node_name=node))))
        self._kube.add(arrival.uid, node, arrival.resident)

    def _apply(self, command: Request | Observation) -> Reply:
        result = self.ledger.apply(command, 0)
        for change in result.changes:
            self._planner.accounts.apply(change)
        return result.reply


def _seat_of(member: PodArrival, claims: Sequence[Claim]) -> str:
    return next(claim.node for claim in claims if claim.uid == member.uid)
