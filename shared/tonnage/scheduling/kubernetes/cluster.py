"""The cluster as kube-scheduler sees it, kept up to date by whoever watches Kubernetes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from typing import TypeVar

from tonnage.model.full_objects import (
    FullNode,
    FullPodSpec,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from tonnage.model.labels import Labels
from tonnage.model.objects import KubeObject
from tonnage.scheduling.kubernetes.cluster_view import ClusterView, Placed
from tonnage.scheduling.kubernetes.node_rules import soft_taints
from tonnage.scheduling.kubernetes.node_state import NodeState, are_alike, node_state
from tonnage.scheduling.kubernetes.queries import Query
from tonnage.scheduling.kubernetes.surroundings import Surroundings
from tonnage.scheduling.kubernetes.tags import namespace_tag, tags_of
from tonnage.scheduling.kubernetes.tallies import Tally
from tonnage.scheduling.kubernetes.volumes import read_claim, read_reach

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_NOWHERE = node_state(None, {})


class Cluster(ClusterView):
    """The nodes, the pods on them, the namespaces and the volumes. Its answers are those of `ClusterView`."""

    def __init__(self) -> None:
        super().__init__(Surroundings())
        self._revision = 0
        self._pods: dict[str, Placed] = {}
        self._priorities = Counter[int]()  # how many pods have each
        self._present: dict[str, NodeState] = {}
        # Nodes that do not exist, though pods name them.
        self._absent: dict[str, NodeState] = {}

    @property
    def revision(self) -> int:
        """A number that rises with every change that can matter to a rule."""
        return self._revision

    @property
    def least_priority(self) -> float:
        """The lowest priority of any pod on a node."""
        return min(self._priorities, default=inf)

    @property
    def uids(self) -> Iterable[str]:
        """The UIDs of all the pods on nodes."""
        return self._pods.keys()

    def pod(self, uid: str) -> Placed | None:
        """Return a pod with its node, or None if it is on no node."""
        return self._pods.get(uid)

    def put_node(self, node: FullNode) -> None:
        """Add a node, or update it."""
        name = node.metadata.name
        if are_alike(self.nodes.get(name), node):
            self._surroundings.nodes[name] = node
        else:
            self._change_node(name, node)

    def remove_node(self, name: str) -> None:
        """Remove a node, if it is known. Its pods stay, but count for no rule."""
        if name in self.nodes:
            self._change_node(name, None)

    def put_namespace(self, namespace: KubeObject) -> None:
        """Add a namespace, or update its labels."""
        self._change_namespace(namespace.metadata.name, namespace.metadata.labels)

    def remove_namespace(self, name: str) -> None:
        """Remove a namespace, if it is known."""
        self._change_namespace(name, None)

    def put_volume_claim(self, claim: PersistentVolumeClaim) -> None:
        """Add a PersistentVolumeClaim, or update it."""
        key = claim.metadata.namespace, claim.metadata.name
        self._set(self._surroundings.volumes.claims, key, read_claim(claim))

    def remove_volume_claim(self, namespace: str, name: str) -> None:
        """Remove a PersistentVolumeClaim, if it is known."""
        self._set(self._surroundings.volumes.claims, (namespace, name), None)

    def put_volume(self, volume: PersistentVolume) -> None:
        """Add a PersistentVolume, or update it."""
        self._set(self._surroundings.volumes.reaches, volume.metadata.name, read_reach(volume))

    def remove_volume(self, name: str) -> None:
        """Remove a PersistentVolume, if it is known."""
        self._set(self._surroundings.volumes.reaches, name, None)

    def put_storage_class(self, storage_class: StorageClass) -> None:
        """Add a StorageClass, or update it."""
        modes = self._surroundings.volumes.binding_modes
        self._set(modes, storage_class.metadata.name, storage_class.volume_binding_mode)

    def remove_storage_class(self, name: str) -> None:
        """Remove a StorageClass, if it is known."""
        self._set(self._surroundings.volumes.binding_modes, name, None)

    def _set(self, values: dict[_Key, _Value], key: _Key, value: _Value | None) -> None:
        """Set a value or, given None, delete it. The revision rises only if that changes anything."""
        if values.get(key) != value:
            self._revision += 1
            if value is None:
                del values[key]
            else:
                values[key] = value

    def _change_node(self, name: str, node: FullNode | None) -> None:
        around, pods = self._surroundings, self.pods_on(name)
        with self._recounting(pods):
            self._set(around.nodes, name, node)
        around.node_sets.changed(name)
        around.softly_tainted.discard(name)
        if node is not None and soft_taints((), node):
            around.softly_tainted.add(name)
        self._set_state(name, node_state(node, pods))

    def _change_namespace(self, name: str, labels: Labels | None) -> None:
        if self._surroundings.namespaces.get(name) != labels:
            with self._recounting(self._uids.find([namespace_tag(name)])):
                self._set(self._surroundings.namespaces, name, labels)

    @contextmanager
    def _recounting(self, uids: Iterable[str]) -> Iterator[None]:
        """Take pods out of the tallies while their node or namespace changes."""
        pods = [self._pods[uid] for uid in uids]
        for placed in pods:
            self._count(placed, -1)
        yield
        self._surroundings.version += 1
        for placed in pods:
            self._count(placed, 1)

    def _state(self, node: str) -> NodeState:
        return self._present.get(node) or self._absent.get(node, _NOWHERE)

    def _states(self) -> dict[str, NodeState]:
        return self._present.copy()

    def _set_state(self, node: str, state: NodeState) -> None:
        self._absent.pop(node, None)
        if state.node is not None:
            self._present[node] = state
        else:
            self._present.pop(node, None)
            if state.pods:
                self._absent[node] = state

    def _record(self, uid: str, old: Placed | None, new: Placed | None) -> None:
        self._set(self._pods, uid, new)
        if old is not None:
            self._priorities[old[1].priority] -= 1
            if not self._priorities[old[1].priority]:
                del self._priorities[old[1].priority]
            self._uids.discard(uid, tags_of(old[1]))
            for term in set(old[1].anti_affinity):
                if term not in self._uids:
                    self._terms.discard(term, self._term_tags.pop(term))
        if new is not None:
            self._priorities[new[1].priority] += 1
            self._index(uid, new[1])

    def _tally(self, query: Query) -> Tally:
        if (tally := self._tallies.get(query)) is None:
            tally, tags = Tally(query), self._uids.rarest(query.anchors())
            for uid in self._uids.find(tags):
                tally.count(self._surroundings.locate(self._pods[uid]), 1)
            self._tallies.keep(tally, tags)
        return tally


def eased(old: Mapping[str, NodeState], new: Mapping[str, NodeState]) -> set[str]:
    """Return the nodes where a pod that one snapshot refused might pass in a later one.

    They are new or changed, or have more of a resource or a port free. `rules_state` covers the other rules.
    """
    if old is new:
        return set()
    return {
        name
        for name, state in new.items()
        if (before := old.get(name)) is not state and (before is None or state.is_easier_than(before))
    }


def unmodelled(spec: FullPodSpec) -> list[str]:
    """Return the names of the hard constraints in a pod's spec that the rules do not cover.

    `ClusterView.awaits_volume` tells of one more, which the spec does not show. Nor are a node's limit on
    attached volumes, or two pods' use of one inline disk, checked.
    """
    return ["resource claims"] if spec.resource_claims else []
