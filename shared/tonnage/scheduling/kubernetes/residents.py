"""A pod on a node, reduced to what matters to the pods that come after it."""

from collections.abc import Collection

from msgspec import Struct

from tonnage.model import keys
from tonnage.model.full_objects import AffinityTerm, FullPod
from tonnage.model.gang import Membership, read_membership
from tonnage.model.labels import Labels, Requirements, requirements_of, selects
from tonnage.model.queue import is_preemptible
from tonnage.model.timestamps import unix_seconds
from tonnage.scheduling.kubernetes.interning import interned
from tonnage.scheduling.kubernetes.node_rules import Footprint, footprint
from tonnage.scheduling.kubernetes.resizing import as_counted
from tonnage.scheduling.kubernetes.volumes import claim_names

_OVERDUE_SECONDS = 10


class Term(Struct, frozen=True, cache_hash=True):
    """A term of pod affinity or anti-affinity: which pods it means, and the node label that says "near"."""

    topology_key: str
    pods: Requirements | None  # None selects no pod
    namespaces: frozenset[str]
    namespace_selector: Requirements | None

    def selects(self, namespace: str, labels: Labels, namespace_labels: Labels) -> bool:
        """Return whether the term selects a pod with these labels in this namespace."""
        in_namespace = namespace in self.namespaces or (
            self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        )
        return in_namespace and self.pods is not None and selects(self.pods, labels)


class Resident(Struct, frozen=True):
    """What the rules, and the choice of victims, need to know of a pod on a node. Times are Unix seconds."""

    namespace: str
    labels: Labels
    footprint: Footprint
    anti_affinity: tuple[Term, ...] = ()
    priority: int = 0
    leaving: bool = False  # it is being deleted
    name: str = ""
    started: float = 0  # when its kubelet took it, or else when it was created
    ends_by: float | None = None  # when it will be gone at the latest, if that is known
    grace_seconds: int = 30
    preemptible: bool = True
    volume_claims: tuple[str, ...] = ()
    idle: bool = False  # its agent has found that it holds cards without using them

    def is_overdue(self, now: float) -> bool:
        """Return whether the pod should have gone by now, and so may be stuck, as on a node that is down."""
        return self.ends_by is not None and self.ends_by < now - _OVERDUE_SECONDS


def resident(pod: FullPod, ignored: Collection[str], membership: Membership | None = None) -> Resident:
    """Return a pod as a resident. `ignored` are the resources that kube-scheduler leaves to Tonnage.

    `membership` is for a pod on which none has been recorded yet.
    """
    meta, spec, labels = pod.metadata, pod.spec, pod.metadata.labels
    membership = membership or read_membership(meta)
    # A member that is leaving no longer holds its segment in place.
    if membership and membership.segments and meta.deletion_timestamp is None:
        labels = labels | dict.fromkeys(membership.segment_labels(), "")
    return Resident(
        meta.namespace,
        labels,
        footprint(as_counted(pod), ignored),
        tuple(read_term(written, meta.namespace) for written in spec.terms("podAntiAffinity")),
        spec.priority,
        leaving=meta.deletion_timestamp is not None,
        name=meta.name,
        started=unix_seconds(pod.status.start_time or meta.creation_timestamp) or 0,
        ends_by=_ends_by(pod),
        grace_seconds=spec.termination_grace_period_seconds,
        preemptible=is_preemptible(meta),
        volume_claims=claim_names(pod),
        idle=keys.IDLE_SINCE in meta.annotations,
    )


def read_term(written: AffinityTerm, namespace: str) -> Term:
    """Return an affinity term of a pod in `namespace`, which is meant if the term names no namespace."""
    pods, namespaces = (
        None if selector is None else requirements_of(selector)
        for selector in (written.label_selector, written.namespace_selector)
    )
    named = written.namespaces or ((namespace,) if namespaces is None else ())
    return interned(Term(written.topology_key, pods, frozenset(named), namespaces))


def _ends_by(pod: FullPod) -> float | None:
    # A deletion's time already includes the grace period.
    if pod.metadata.deletion_timestamp is not None:
        return unix_seconds(pod.metadata.deletion_timestamp)
    deadline, started = pod.spec.active_deadline_seconds, unix_seconds(pod.status.start_time)
    if deadline is None or started is None:
        return None
    return started + deadline + pod.spec.termination_grace_period_seconds
