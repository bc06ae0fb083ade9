"""What the rules between pods ask: how many pods of some kind are in each domain.

A *domain* is the nodes that share a value of one label. A query names no asking pod, so all the members of a
workload share it, and its answer, whatever their own labels are.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from tonnage.model.full_objects import FullNode
from tonnage.model.labels import Labels
from tonnage.scheduling.kubernetes.node_rules import NodeChoice, is_selected, untolerated_taint
from tonnage.scheduling.kubernetes.residents import Resident, Term
from tonnage.scheduling.kubernetes.tags import Anchors, anchors_of, volume_tag

# A label's key and value.
Domain = tuple[str, str]


class Located(NamedTuple):
    """A pod with all else that a query reads."""

    pod: Resident
    node: FullNode
    namespace_labels: Labels


class Selected(Struct, frozen=True, cache_hash=True):
    """The pods that all of some terms select, in the domains of each term."""

    terms: tuple[Term, ...]

    def anchors(self) -> Anchors:
        """Return the tags by which the pods can be found."""
        return [tags for term in self.terms for tags in anchors_of(term)]

    def domains(self, found: Located) -> Sequence[Domain]:
        """Return the domains in which a pod counts."""
        pod, node, namespace_labels = found
        selected = all(term.selects(pod.namespace, pod.labels, namespace_labels) for term in self.terms)
        return _domains(self.terms, node) if selected else ()


class Repelling(Struct, frozen=True, cache_hash=True):
    """The pods that have any of some terms as their anti-affinity, in the domains of those terms."""

    terms: frozenset[Term]

    def anchors(self) -> Anchors:
        """Return the tags by which the pods can be found."""
        return [tuple(self.terms)]

    def domains(self, found: Located) -> Sequence[Domain]:
        """Return the domains in which a pod counts."""
        return _domains(self.terms.intersection(found.pod.anti_affinity), found.node)


class SpreadNodes(Struct, frozen=True, cache_hash=True):
    """The nodes over which a pod is spread. A choice is None where the constraint's policy ignores it."""

    keys: frozenset[str]
    selected_by: NodeChoice | None
    tolerated_by: NodeChoice | None

    def includes(self, node: FullNode) -> bool:
        """Return whether the node, and so its pods, count."""
        return (
            node.metadata.labels.keys() >= self.keys
            and (self.selected_by is None or is_selected(self.selected_by, node))
            and (self.tolerated_by is None or not untolerated_taint(self.tolerated_by, node))
        )


class SpreadOver(Struct, frozen=True, cache_hash=True):
    """The pods that a spread constraint counts, which leaves out those that are being deleted."""

    term: Term
    nodes: SpreadNodes

    def anchors(self) -> Anchors:
        """Return the tags by which the pods can be found."""
        return anchors_of(self.term)

    def domains(self, found: Located) -> Sequence[Domain]:
        """Return the domains in which a pod counts."""
        pod, node, _ = found
        selected = not pod.leaving and self.term.selects(pod.namespace, pod.labels, {})
        return _domains((self.term,), node) if selected and self.nodes.includes(node) else ()


class Mounting(Struct, frozen=True, cache_hash=True):
    """The pods that use any of some PersistentVolumeClaims. All nodes are one domain."""

    namespace: str
    claims: frozenset[str]

    def anchors(self) -> Anchors:
        """Return the tags by which the pods can be found."""
        return [tuple(map(volume_tag, self.claims))]

    def domains(self, found: Located) -> Sequence[Domain]:
        """Return the domains in which a pod counts."""
        uses = found.pod.namespace == self.namespace and not self.claims.isdisjoint(found.pod.volume_claims)
        return [("", "")] if uses else ()


Query = Selected | Repelling | SpreadOver | Mounting


def _domains(terms: Iterable[Term], node: FullNode) -> list[Domain]:
    labels = node.metadata.labels
    return [(key, labels[key]) for term in terms if (key := term.topology_key) in labels]
