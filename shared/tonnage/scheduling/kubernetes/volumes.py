"""Which nodes a pod's persistent volumes allow, in kube-scheduler's words."""

from collections.abc import Iterable

from msgspec import Struct

from tonnage.model.full_objects import (
    FullNode,
    FullPod,
    NodeSelector,
    PersistentVolume,
    PersistentVolumeClaim,
)
from tonnage.model.labels import Labels, selects
from tonnage.scheduling.kubernetes.interning import interned

UNBOUND = "pod has unbound immediate PersistentVolumeClaims"
OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
MADE_ELSEWHERE = "node(s) didn't find available persistent volumes to bind"
OTHER_ZONE = "node(s) had no available volume zone"

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_CLASS = "volume.beta.kubernetes.io/storage-class"
# Each label that gives a volume's zone or region, with the one that a node may have in its place.
_ZONE_LABELS = {
    f"{prefix}.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology", "failure-domain.beta")
    for level in ("zone", "region")
}


class VolumeClaim(Struct, frozen=True):
    """What the rules read of a PersistentVolumeClaim."""

    volume: str
    bound: bool
    storage_class: str
    selected_node: str  # for which its volume is being made
    exclusive: bool  # only one pod may use it
    fault: str  # why no pod can use it, if so


class Reach(Struct, frozen=True, cache_hash=True):
    """The nodes that can reach one PersistentVolume."""

    affinity: NodeSelector | None
    zones: tuple[tuple[str, frozenset[str]], ...]

    def has_affinity(self, labels: Labels) -> bool:
        """Return whether a node meets the volume's node affinity, whose `matchFields` Kubernetes ignores."""
        return self.affinity is None or any(
            (term.match_expressions or term.match_fields) and selects(term.match_expressions, labels)
            for term in self.affinity.node_selector_terms
        )

    def has_zone(self, labels: Labels) -> bool:
        """Return whether a node is in the volume's zones. One that has no such label is in every zone."""
        return labels.keys().isdisjoint(_ZONE_LABELS) or all(
            labels.get(key, labels.get(_ZONE_LABELS[key])) in values for key, values in self.zones
        )


class VolumeNeeds(Struct, frozen=True, cache_hash=True):
    """What all of a pod's volumes ask of its node. Different volumes in one zone ask the same."""

    fault: str = ""  # why no node will do, if so
    reaches: frozenset[Reach] = frozenset()
    selected_nodes: frozenset[str] = frozenset()

    def objection(self, node: FullNode) -> str | None:
        """Return why the volumes rule out a node, or None."""
        if self.fault:
            return self.fault
        if not all(reach.has_affinity(node.metadata.labels) for reach in self.reaches):
            return OUT_OF_REACH
        if self.selected_nodes - {node.metadata.name}:
            return MADE_ELSEWHERE
        return None if all(reach.has_zone(node.metadata.labels) for reach in self.reaches) else OTHER_ZONE


NO_NEEDS = VolumeNeeds()


class Volumes:
    """The cluster's PersistentVolumeClaims, PersistentVolumes and StorageClasses."""

    def __init__(self) -> None:
        self.claims: dict[tuple[str, str], VolumeClaim] = {}  # by namespace and name
        self.reaches: dict[str, Reach] = {}  # by volume
        self.binding_modes: dict[str, str] = {}  # by class

    def needs(self, namespace: str, names: Iterable[str]) -> VolumeNeeds:
        """Return what these claims of a namespace ask of a node."""
        reaches, selected_nodes = set(), set()
        for name in names:
            if (claim := self.claims.get((namespace, name))) is None:
                return VolumeNeeds(f'persistentvolumeclaim "{name}" not found')
            if claim.fault:
                return VolumeNeeds(f'persistentvolumeclaim "{name}" {claim.fault}')
            if self._waits(claim):
                selected_nodes.add(claim.selected_node)
            elif not claim.bound:
                return VolumeNeeds(UNBOUND)
            elif claim.volume not in self.reaches:
                return VolumeNeeds(f'persistentvolume "{claim.volume}" not found')
            else:
                reaches.add(self.reaches[claim.volume])
        return VolumeNeeds("", frozenset(reaches), frozenset(selected_nodes - {""}))

    def exclusive(self, namespace: str, names: Iterable[str]) -> frozenset[str]:
        """Return those of the claims that only one pod may use."""
        return frozenset(
            name for name in names if (claim := self.claims.get((namespace, name))) and claim.exclusive
        )

    def await_consumer(self, namespace: str, names: Iterable[str]) -> bool:
        """Return whether any of the claims gets its volume only once a pod has a node."""
        return any((claim := self.claims.get((namespace, name))) and self._waits(claim) for name in names)

    def _waits(self, claim: VolumeClaim) -> bool:
        return not claim.volume and self.binding_modes.get(claim.storage_class) == "WaitForFirstConsumer"


def claim_names(pod: FullPod) -> tuple[str, ...]:
    """Return the names of a pod's claims, with those that Kubernetes makes for its ephemeral volumes."""
    return tuple(
        named.claim_name
        if (named := volume.persistent_volume_claim)
        else f"{pod.metadata.name}-{volume.name}"
        for volume in pod.spec.volumes or ()
        if volume.persistent_volume_claim or volume.ephemeral
    )


def read_claim(claim: PersistentVolumeClaim) -> VolumeClaim:
    """Return what the rules read of a claim."""
    spec, annotations, fault = claim.spec, claim.metadata.annotations, ""
    if claim.status.phase == "Lost":
        fault = f'bound to non-existent persistentvolume "{spec.volume_name}"'
    elif claim.metadata.deletion_timestamp:
        fault = "is being deleted"
    return VolumeClaim(
        spec.volume_name,
        bool(spec.volume_name) and _BIND_COMPLETED in annotations,
        annotations.get(_CLASS, spec.storage_class_name or ""),
        annotations.get(_SELECTED_NODE, ""),
        "ReadWriteOncePod" in spec.access_modes,
        fault,
    )


def read_reach(volume: PersistentVolume) -> Reach:
    """Return which nodes can reach a volume. Kubernetes ignores a zone label with an empty item."""
    labels = volume.metadata.labels
    listed = ((key, frozenset(labels.get(key, "").split("__"))) for key in _ZONE_LABELS)
    zones = tuple((key, values) for key, values in listed if "" not in values)
    return interned(Reach(volume.spec.node_affinity.required, zones))
