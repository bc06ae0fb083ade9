"""The pods that nodes already have, indexed for the rules that a new pod must pass."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec import Struct

from tonnage.model.full_objects import AffinityTerm, FullPod
from tonnage.scheduling.kubernetes.labels import Labels, Requirements, requirements_of, selects
from tonnage.scheduling.kubernetes.node_rules import Footprint, Taken, footprint

_Key = TypeVar("_Key")
_NOTHING_TAKEN = Taken()


class Term(Struct, frozen=True, cache_hash=True):
    """A term of pod affinity or anti-affinity: which pods it means, and the node label that says "near"."""

    topology_key: str
    pods: Requirements | None  # None selects no pod
    namespaces: frozenset[str]
    namespace_selector: Requirements | None

    def selects(self, pod: "Resident", namespace_labels: Labels) -> bool:
        """Return whether the term selects a pod whose namespace has these labels."""
        by_labels = self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        in_namespace = by_labels or pod.namespace in self.namespaces
        return in_namespace and self.pods is not None and selects(self.pods, pod.labels)


class Resident(Struct, frozen=True):
    """A pod on a node, reduced to what matters to the pods that come after it."""

    namespace: str
    labels: Labels
    footprint: Footprint
    anti_affinity: tuple[Term, ...] = ()
    priority: int = 0
    leaving: bool = False  # it is being deleted


def resident(pod: FullPod, ignored: Collection[str]) -> Resident:
    """Return a pod as a resident. `ignored` are the resources that kube-scheduler leaves to Tonnage."""
    meta, spec = pod.metadata, pod.spec
    repels = tuple(read_term(written, meta.namespace) for written in spec.terms("podAntiAffinity"))
    leaving = meta.deletion_timestamp is not None
    return Resident(meta.namespace, meta.labels, footprint(spec, ignored), repels, spec.priority, leaving)


def read_term(written: AffinityTerm, namespace: str) -> Term:
    """Return an affinity term of a pod in `namespace`, which is meant if the term names no namespace."""
    pods, namespaces = (
        None if selector is None else requirements_of(selector)
        for selector in (written.label_selector, written.namespace_selector)
    )
    named = written.namespaces or ((namespace,) if namespaces is None else ())
    return Term(written.topology_key, pods, frozenset(named), namespaces)


class Residents:
    """All the pods on nodes, indexed by node, by label and by anti-affinity."""

    def __init__(self) -> None:
        # By pod UID: its node, and the pod.
        self.by_uid: dict[str, tuple[str, Resident]] = {}
        # By term of anti-affinity: how many pods on each node have it.
        self.repelling: dict[Term, Counter[str]] = {}
        self._taken: dict[str, Taken] = {}
        self._by_label: dict[tuple[str, str], Counter[str]] = {}

    def put(self, uid: str, node: str, pod: Resident) -> None:
        """Add a pod on a node, or update it."""
        if self.by_uid.get(uid) != (node, pod):
            self.remove(uid)
            self.by_uid[uid] = node, pod
            self._index(uid, node, pod, 1)

    def remove(self, uid: str) -> None:
        """Remove a pod, if it is known."""
        if (entry := self.by_uid.pop(uid, None)) is not None:
            self._index(uid, *entry, -1)

    def taken(self, node: str) -> Taken:
        """Return what the pods on a node take of it."""
        return self._taken.get(node, _NOTHING_TAKEN)

    def candidates(self, requirements: Requirements) -> list[tuple[str, Resident]]:
        """Return pods with their nodes: all that meet the requirements, and perhaps others."""
        uids: Collection[str] = self.by_uid
        for requirement in requirements:
            if requirement.operator == "In":
                holders: list[Mapping[str, int]] = [
                    self._by_label.get((requirement.key, value), {}) for value in set(requirement.values)
                ]
                if sum(map(len, holders)) < len(uids):
                    uids = [uid for holding in holders for uid in holding]
        return [self.by_uid[uid] for uid in uids]

    def _index(self, uid: str, node: str, pod: Resident, times: int) -> None:
        taken = self._taken[node] = self._taken.get(node) or Taken()
        taken.add(pod.footprint, times)
        if not taken.resources:
            del self._taken[node]
        for label in pod.labels.items():
            _tally(self._by_label, label, uid, times)
        for term in pod.anti_affinity:
            _tally(self.repelling, term, node, times)


def _tally(index: dict[_Key, Counter[str]], key: _Key, name: str, more: int) -> None:
    """Add `more` to one count in an index, and keep no zero and no empty entry."""
    counts = index[key] = index.get(key) or Counter()
    counts[name] += more
    if not counts[name]:
        del counts[name]
    if not counts:
        del index[key]
