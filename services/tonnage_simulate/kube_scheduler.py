"""kube-scheduler's part in a simulation: which nodes it offers for a pod.

The rules are those of `tonnage.scheduling`. Resources are compared for all nodes at once, since a simulation
asks about a million pods.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import KubeObject
from tonnage.scheduling.kubernetes.cluster import Cluster
from tonnage.scheduling.kubernetes.creation import Namespace
from tonnage.scheduling.kubernetes.node_rules import Footprint, NodeChoice
from tonnage.scheduling.kubernetes.requirements import PodRequirements, Shape
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.kubernetes.resources import amount
from tonnage_simulate.arrivals import PodArrival
from tonnage_simulate.nodes import ClusterNode

# Every real node lists these. One in a file that does not is taken to have plenty.
_ALWAYS_LISTED = "cpu", "memory", "pods"
_PLENTY = 10**15
_KEPT_MASKS = 1024


class KubeScheduler:
    """kube-scheduler's filters and its default score, over the simulated nodes and the pods bound so far."""

    def __init__(self, nodes: Sequence[ClusterNode], namespaces: Mapping[str, Namespace]) -> None:
        self._nodes = {node.name: node.api_object for node in nodes}
        self._names = np.array(list(self._nodes), object)
        self._indexes = {name: index for index, name in enumerate(self._nodes)}
        self._from_csv = any(node.from_csv for node in nodes)
        self.cluster = Cluster()
        for node in self._nodes.values():
            listed = {name: size for name, size in node.status.allocatable.items() if amount(name, size)}
            status = replace(node.status, allocatable={**dict.fromkeys(_ALWAYS_LISTED, _PLENTY), **listed})
            self.cluster.put_node(replace(node, status=status))
        for namespace in namespaces.values():
            self.cluster.put_namespace(KubeObject(namespace.metadata))
        self._masks: BoundedDict[frozenset[str], NDArray[np.bool_]] = BoundedDict(_KEPT_MASKS)
        # By resource: what each node has in all, and what it has left.
        self._allocatable: dict[str, NDArray[np.float64]] = {}
        self._free: dict[str, NDArray[np.float64]] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def offer(self, arrival: PodArrival) -> list[str]:
        """Return the nodes that pass kube-scheduler's filters for the pod.

        CSV says nothing of labels or other resources, so its nodes are judged only by CPU, memory and pods.
        """
        footprint, fits = arrival.resident.footprint, np.ones(len(self._names), bool)
        for resource, requested in footprint.resources.items():
            if resource in _ALWAYS_LISTED or not self._from_csv:
                fits &= self._free_amounts(resource) >= requested
        if self._from_csv:
            return cast(list[str], self._names[fits].tolist())
        pod, cluster = arrival.requirements, self.cluster
        names: list[str] = self._names[fits & self._mask(cluster.eligible(pod))].tolist()
        if not footprint.ports and cluster.rules_state(pod) is None:
            return names
        unsized = PodRequirements(replace(pod.shape, footprint=Footprint({}, footprint.ports)), pod.labels)
        return [name for name in names if cluster.objection(unsized, name) is None]

    def requirements(self, arrival: PodArrival) -> PodRequirements:
        """Return the requirements by which the pod is judged, which for CSV's nodes are only its size."""
        pod = arrival.requirements
        if not self._from_csv:
            return pod
        sizes = {name: size for name, size in pod.shape.footprint.resources.items() if name in _ALWAYS_LISTED}
        return PodRequirements(Shape(pod.shape.namespace, NodeChoice(), Footprint(sizes)), {})

    def scores(self, pod: Resident, offered: Sequence[str]) -> list[float]:
        """Return each offered node's default score: the share of its CPU and memory that would be left."""
        indexes = list(map(self._indexes.__getitem__, offered))
        cpu, memory = (
            (self._free_amounts(name)[indexes] - pod.footprint.resources.get(name, 0))
            / self._allocatable[name][indexes]
            for name in ("cpu", "memory")
        )
        return cast(list[float], (cpu + memory).tolist())

    def add(self, uid: str, node: str, pod: Resident) -> None:
        """Count a pod as running on `node`."""
        for resource, requested in pod.footprint.resources.items():
            self._free_amounts(resource)[self._indexes[node]] -= requested
        self.cluster.put(uid, node, pod)

    def _free_amounts(self, resource: str) -> NDArray[np.float64]:
        if resource not in self._free:
            unlisted = _PLENTY if resource in _ALWAYS_LISTED else 0
            listed = (node.status.allocatable.get(resource, 0) for node in self._nodes.values())
            self._allocatable[resource] = np.array(
                [amount(resource, quantity) or unlisted for quantity in listed], float
            )
            self._free[resource] = self._allocatable[resource].copy()
        return self._free[resource]

    def _mask(self, names: frozenset[str]) -> NDArray[np.bool_]:
        if names not in self._masks:
            self._masks[names] = np.array([name in names for name in self._nodes])
        return self._masks[names]
