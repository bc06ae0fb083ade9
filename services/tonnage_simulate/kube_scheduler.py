"""kube-scheduler's part in a simulation: which nodes it offers for a pod.

The rules are those of `tonnage.scheduling`. Resources are compared for all nodes at once, since a simulation
asks about a million pods.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.steps import complete
from tonnage.scheduling.kubernetes.creation import Namespace
from tonnage.scheduling.kubernetes.node_rules import NodeChoice, mismatch, node_choice
from tonnage.scheduling.kubernetes.pod_rules import Census, PodRules
from tonnage.scheduling.kubernetes.residents import Resident, Residents
from tonnage.scheduling.kubernetes.resources import amount
from tonnage_simulate.arrivals import PodArrival
from tonnage_simulate.nodes import ClusterNode

# Every real node lists these. One in a file that does not is taken to have plenty.
_ALWAYS_LISTED = "cpu", "memory", "pods"
_PLENTY = 2**60
_KEPT_CHOICES = 1024


class KubeScheduler:
    def __init__(self, machines: Sequence[ClusterNode], namespaces: Mapping[str, Namespace]) -> None:
        self._nodes = {machine.name: machine.node for machine in machines}
        self._names = np.array(list(self._nodes), object)
        self._places = {name: place for place, name in enumerate(self._nodes)}
        self._from_sheet = any(machine.from_sheet for machine in machines)
        self._namespaces = namespaces
        self._residents = Residents()
        self._accepted: BoundedDict[NodeChoice, NDArray[np.bool_]] = BoundedDict(_KEPT_CHOICES)
        # By resource: what each node has in all, and what it has left.
        self._whole: dict[str, NDArray[np.float64]] = {}
        self._free: dict[str, NDArray[np.float64]] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def offer(self, arrival: PodArrival) -> list[str]:
        """A sheet says nothing of labels or other resources, so its nodes are judged by CPU and memory."""
        wanted, fits = arrival.resident.footprint, np.ones(len(self._names), bool)
        for resource, requested in wanted.resources.items():
            if resource in _ALWAYS_LISTED or not self._from_sheet:
                fits &= self._left(resource) >= requested
        if self._from_sheet:
            return cast(list[str], self._names[fits].tolist())
        names: list[str] = self._names[fits & self._accepting(node_choice(arrival.pod.spec))].tolist()
        if wanted.ports:
            names = [name for name in names if not any(map(self._residents.taken(name).has, wanted.ports))]
        if (rules := self._between_pods(arrival)).allow_all:
            return names
        return [name for name in names if rules.objection(self._nodes[name].metadata.labels) is None]

    def scores(self, pod: Resident, offered: Sequence[str]) -> list[float]:
        """Its default: the share of each node's CPU and memory that would be left."""
        places = list(map(self._places.__getitem__, offered))
        cpu, memory = (
            (self._left(name)[places] - pod.footprint.resources.get(name, 0)) / self._whole[name][places]
            for name in ("cpu", "memory")
        )
        return cast(list[float], (cpu + memory).tolist())

    def add(self, uid: str, node: str, pod: Resident) -> None:
        self._take(node, pod, 1)
        self._residents.put(uid, node, pod)

    def remove(self, uid: str) -> None:
        self._take(*self._residents.by_uid[uid], -1)
        self._residents.remove(uid)

    def _take(self, node: str, pod: Resident, times: int) -> None:
        for resource, requested in pod.footprint.resources.items():
            self._left(resource)[self._places[node]] -= times * requested

    def _left(self, resource: str) -> NDArray[np.float64]:
        if resource not in self._free:
            unlisted = _PLENTY if resource in _ALWAYS_LISTED else 0
            listed = (node.status.allocatable.get(resource, 0) for node in self._nodes.values())
            self._whole[resource] = np.array([amount(resource, each) or unlisted for each in listed], float)
            self._free[resource] = self._whole[resource].copy()
        return self._free[resource]

    def _accepting(self, choice: NodeChoice) -> NDArray[np.bool_]:
        if choice not in self._accepted:
            self._accepted[choice] = np.array([mismatch(choice, n) is None for n in self._nodes.values()])
        return self._accepted[choice]

    def _between_pods(self, arrival: PodArrival) -> PodRules:
        namespace = self._namespaces.get(arrival.resident.namespace)
        labels = namespace.metadata.labels if namespace else {}
        return complete(Census(arrival.pod, arrival.resident, labels, self._nodes, self._residents).rules())
