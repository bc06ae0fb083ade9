"""Offers each pod once to the ledger and a replica's planner, and plays kube-scheduler's part itself."""

from collections.abc import Callable
from typing import cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.ledger.commands import Commit, Evidence, Gone, Reply, Request, Reserve, Seen
from tonnage.ledger.machine import Ledger
from tonnage.ledger.planner import Planner
from tonnage.model.devices import Demand
from tonnage.model.host import Host, host_of, requested
from tonnage.model.objects import Pod
from tonnage.model.policy import NodePolicy, Policy, parse_gpu_policy
from tonnage.vendors.registry import Vendors
from tonnage_cli.whatif.pods import Arrival
from tonnage_cli.whatif.scenario import Scenario

_UNLIMITED = Host(2**40, 2**40)


class Outcome(Struct, frozen=True):
    policy: str
    allocated_percent: float
    allocated_gpus: float
    placed: int
    refused: int
    idle_gpus: int
    # Allocation in percent, once each whole percentage of load had arrived.
    curve: list[tuple[int, float]]


def replay(scenario: Scenario, policy: str, *, steer: bool, advance: Callable[[], object]) -> Outcome:
    cluster, capacity = Cluster(scenario, cast(NodePolicy, policy), steer=steer), scenario.capacity
    asked, placed, curve = 0.0, 0, {0: 0.0}
    for number, arrival in enumerate(scenario.arrivals):
        placed += cluster.offer(arrival, str(number)) is not None
        asked += arrival.cards
        curve[int(np.ceil(100 * asked / capacity - 1e-9))] = round(100 * cluster.allocated / capacity, 3)
        advance()
    return Outcome(
        policy,
        round(100 * cluster.allocated / capacity, 3),
        round(cluster.allocated, 3),
        placed,
        len(scenario.arrivals) - placed,
        capacity - sum(map(len, cluster.ledger.books.loads.values())),
        list(curve.items()),
    )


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
        roomy = np.flatnonzero((self._free[0] >= host.cpu) & (self._free[1] >= host.memory))
        if (demand := self._vendors.demand(pod, self._policy)) is not None:
            return self._place(pod, demand, host, self._names[roomy].tolist())
        if not roomy.size:
            return None
        self._bind(pod, node := self._names[roomy[np.argmax(self._standings(host, roomy))]], host, {})
        return cast(str, node)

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
        reply = self._apply(Commit(meta.uid, plan.node, meta.version))
        if reply.claim is None:
            self._apply(Gone(pod))
            return None
        self._bind(
            pod, plan.node, host, self._vendors.encode(pod, plan.node, reply.claim.grants, reply.cards, 0)
        )
        self.allocated += self._held_on(plan.node) - before
        return plan.node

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
