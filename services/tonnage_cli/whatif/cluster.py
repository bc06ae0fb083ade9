"""The ledger and a replica's planner, with kube-scheduler's part played here."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.ledger.commands import Commit, Evidence, Gone, Reply, Request, Reserve, ReserveGang, Seen
from tonnage.ledger.machine import Ledger
from tonnage.ledger.planner import Planner
from tonnage.ledger.seating import Member, Seating
from tonnage.model.devices import Demand
from tonnage.model.host import Host, host_of, requested
from tonnage.model.objects import Pod
from tonnage.model.policy import NodePolicy, Policy, parse_gpu_policy
from tonnage.placement.domains import TIERS, Fabric
from tonnage.vendors.registry import Vendors
from tonnage_cli.whatif.arrivals import Arrival, Party
from tonnage_cli.whatif.gangs import as_member
from tonnage_cli.whatif.scenario import Scenario

_UNLIMITED = Host(2**40, 2**40)


class Cluster:
    def __init__(self, scenario: Scenario, policy: NodePolicy, *, steer: bool) -> None:
        self.allocated = 0.0  # in whole cards
        self._vendors = Vendors(scenario.settings)
        self.ledger, self._planner = Ledger(self._vendors, settle_after=1), Planner(self._vendors)
        self._policy = Policy(policy, parse_gpu_policy(scenario.settings.scheduler.gpu_policy))
        self._steer = steer and policy == "tight"
        self._version = 0
        machines = scenario.machines
        self._names = np.array([machine.name for machine in machines], object)
        self._places = {machine.name: place for place, machine in enumerate(machines)}
        labels = {machine.name: machine.node.metadata.labels for machine in machines}
        self.fabric = Fabric(labels, scenario.settings.gangs.tiers or TIERS)
        hosts = (host_of(machine.node.status.allocatable) for machine in machines)
        self._whole = np.array([(h.cpu or _UNLIMITED.cpu, h.memory or _UNLIMITED.memory) for h in hosts]).T
        self._free = self._whole.copy()
        for machine in machines:
            self._apply(Seen(machine.node))
        for quota in scenario.quotas:
            self._apply(Seen(quota))
        for number, pod in enumerate(scenario.residents):
            if pod.spec.node_name in self._places:
                self._bind(
                    self._created(pod, f"resident {number}"), pod.spec.node_name, requested(pod.spec), {}
                )

    def offer(self, arrival: Arrival, uid: str) -> str | None:
        """The pod's node, if it got one."""
        pod, host = self._created(arrival.pod, uid), arrival.host
        roomy = self._roomy(host)
        if (demand := self._vendors.demand(pod, self._policy)) is not None:
            return self._place(pod, demand, host, self._names[roomy].tolist())
        if not roomy.size:
            return None
        self._bind(pod, node := self._names[roomy[np.argmax(self._standings(host, roomy))]], host, {})
        return cast(str, node)

    def offer_gang(self, party: Party, uid: str) -> list[str] | str:
        """The nodes of the members that got one, or why none did."""
        # --load may draw one gang several times, and the ledger must take each for a new one.
        gang = replace(party.gang, name=f"gang-{uid}")
        pods = [self._created(as_member(m.pod, gang), f"{uid}.{n}") for n, m in enumerate(party.members)]
        seating = Seating(self._planner, self.fabric, party.namespace, gang)
        nodes = self._start(seating, pods[: gang.size])
        if isinstance(nodes, str):
            return nodes
        for pod in pods[gang.size :]:
            [member] = self._members([pod])
            near = sorted(seating.nearby(member, nodes))
            if node := self._place(pod, member.demand, requested(pod.spec), near):
                nodes.append(node)
        return nodes

    def _start(self, seating: Seating, pods: Sequence[Pod]) -> list[str] | str:
        for pod in pods:
            self._apply(Seen(pod))
        members = {member.uid: member for member in self._members(pods)}
        if isinstance(claims := seating.seat(list(members.values())), str):
            return self._turn_away(pods, claims)
        # In the order of seating, so that the ledger's own fit meets the cards as the plan did.
        holds = tuple(Reserve(c.uid, c.namespace, c.name, c.node, members[c.uid].demand, 1) for c in claims)
        seats = {claim.uid: claim.node for claim in claims}
        before = {node: self._held_on(node) for node in seats.values()}
        if (reply := self._apply(ReserveGang(holds))).refused:
            return self._turn_away(pods, reply.message)
        started = [
            seats[p.metadata.uid] for p in pods if self._commit(p, seats[p.metadata.uid], requested(p.spec))
        ]
        self.allocated += sum(self._held_on(node) - held for node, held in before.items())
        return started

    def _members(self, pods: Sequence[Pod]) -> list[Member]:
        hosts = [requested(pod.spec) for pod in pods]
        offered = {host: frozenset(self._names[self._roomy(host)].tolist()) for host in set(hosts)}
        return [
            Member(pod.metadata.uid, pod.metadata.name, demand, offered[host])
            for pod, host in zip(pods, hosts, strict=True)
            if (demand := self._vendors.demand(pod, self._policy))
        ]

    def _turn_away(self, pods: Sequence[Pod], why: str) -> str:
        for pod in pods:
            self._apply(Gone(pod))
        return why

    def _roomy(self, host: Host) -> NDArray[np.intp]:
        return np.flatnonzero((self._free[0] >= host.cpu) & (self._free[1] >= host.memory))

    def _standings(self, host: Host, places: NDArray[np.intp]) -> list[float]:
        if self._steer:
            return self._planner.steer(host, self._names[places].tolist())
        # kube-scheduler's default: the node that would have the largest share left.
        left = self._free[:, places] - np.array([[host.cpu], [host.memory]])
        return cast(list[float], (left / self._whole[:, places]).sum(axis=0).tolist())

    def _place(self, pod: Pod, demand: Demand, host: Host, offered: list[str]) -> str | None:
        meta = pod.metadata
        self._apply(Seen(pod))
        if (plan := self._planner.plan(meta.uid, meta.namespace, demand, offered)) is None:
            self._apply(Gone(pod))
            return None
        before = self._held_on(plan.node)
        self._apply(Reserve(meta.uid, meta.namespace, meta.name, plan.node, demand, 1))
        if not self._commit(pod, plan.node, host):
            return None
        self.allocated += self._held_on(plan.node) - before
        return plan.node

    def _commit(self, pod: Pod, node: str, host: Host) -> bool:
        reply = self._apply(Commit(pod.metadata.uid, node, pod.metadata.version))
        if reply.claim is None:
            self._apply(Gone(pod))
            return False
        self._bind(pod, node, host, self._vendors.encode(pod, node, reply.claim.grants, reply.cards, 0))
        return True

    def _held_on(self, node: str) -> float:
        """A card counts by the larger share of its memory and its cores; without either, by its slots."""
        books, total = self.ledger.books, 0.0
        for card in books.nodes[node].cards:
            if load := books.loads.get(node, {}).get(card.id):
                share = max(load.memory / max(card.memory, 1), load.cores / max(card.cores, 1))
                total += share or load.slots / card.slots
        return total

    def _created(self, pod: Pod, uid: str) -> Pod:
        self._version += 1
        return replace(pod, metadata=replace(pod.metadata, uid=uid, resource_version=str(self._version)))

    def _bind(self, pod: Pod, node: str, host: Host, annotations: dict[str, str]) -> None:
        pod = self._created(pod, pod.metadata.uid)
        meta = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
        self._apply(Seen(Pod(meta, replace(pod.spec, node_name=node))))
        self._free[:, self._places[node]] -= host.cpu, host.memory

    def _apply(self, command: Request | Evidence) -> Reply:
        result = self.ledger.apply(command, 0)
        for change in result.changes:
            self._planner.books.apply(change)
        return result.reply
