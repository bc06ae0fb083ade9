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
        by_labels = self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        in_namespace = by_labels or pod.namespace in self.namespaces
        return in_namespace and self.pods is not None and selects(self.pods, pod.labels)


class Resident(Struct, frozen=True):
    """All that one pod means to the pods that come after it."""

    namespace: str
    labels: Labels
    footprint: Footprint
    anti_affinity: tuple[Term, ...] = ()
    priority: int = 0
    leaving: bool = False  # it is being deleted


def resident(pod: FullPod, ignored: Collection[str]) -> Resident:
    meta, spec = pod.metadata, pod.spec
    repels = tuple(term(each, meta.namespace) for each in spec.terms("podAntiAffinity"))
    leaving = meta.deletion_timestamp is not None
    return Resident(meta.namespace, meta.labels, footprint(spec, ignored), repels, spec.priority, leaving)


def term(written: AffinityTerm, namespace: str) -> Term:
    """A term that names no namespace means that of its own pod."""
    pods, spaces = (
        None if each is None else requirements_of(each)
        for each in (written.label_selector, written.namespace_selector)
    )
    named = written.namespaces or ((namespace,) if spaces is None else ())
    return Term(written.topology_key, pods, frozenset(named), spaces)


class Residents:
    def __init__(self) -> None:
        # By pod UID: its node, and the pod.
        self.by_uid: dict[str, tuple[str, Resident]] = {}
        # By term of anti-affinity: how many pods on each node have it.
        self.repelling: dict[Term, Counter[str]] = {}
        self._taken: dict[str, Taken] = {}
        self._by_label: dict[tuple[str, str], Counter[str]] = {}

    def put(self, uid: str, node: str, pod: Resident) -> None:
        if self.by_uid.get(uid) != (node, pod):
            self.remove(uid)
            self.by_uid[uid] = node, pod
            self._index(uid, node, pod, 1)

    def remove(self, uid: str) -> None:
        if (found := self.by_uid.pop(uid, None)) is not None:
            self._index(uid, *found, -1)

    def taken(self, node: str) -> Taken:
        return self._taken.get(node, _NOTHING_TAKEN)

    def candidates(self, requirements: Requirements) -> list[tuple[str, Resident]]:
        """Pods with their nodes: all that meet the requirements, and perhaps others."""
        uids: Collection[str] = self.by_uid
        for each in requirements:
            if each.operator == "In":
                holders: list[Mapping[str, int]] = [
                    self._by_label.get((each.key, value), {}) for value in set(each.values)
                ]
                if sum(map(len, holders)) < len(uids):
                    uids = [uid for some in holders for uid in some]
        return [self.by_uid[uid] for uid in uids]

    def _index(self, uid: str, node: str, pod: Resident, times: int) -> None:
        taken = self._taken[node] = self._taken.get(node) or Taken()
        taken.add(pod.footprint, times)
        if not taken.resources:
            del self._taken[node]
        for label in pod.labels.items():
            _tally(self._by_label, label, uid, times)
        for each in pod.anti_affinity:
            _tally(self.repelling, each, node, times)


def _tally(index: dict[_Key, Counter[str]], key: _Key, name: str, more: int) -> None:
    """Keeps no zero and no empty entry."""
    counts = index[key] = index.get(key) or Counter()
    counts[name] += more
    if not counts[name]:
        del counts[name]
    if not counts:
        del index[key]
