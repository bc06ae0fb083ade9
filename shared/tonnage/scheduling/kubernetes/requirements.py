"""All that kube-scheduler's rules read of a pod that is to be placed, as a value that can key a cache."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.full_objects import AffinityTerm, FullPod, NodeSelectorTerm, Requirement, Spread
from tonnage.model.gang import Segment
from tonnage.model.labels import Labels, requirements_of, selects
from tonnage.scheduling.kubernetes.interning import interned
from tonnage.scheduling.kubernetes.node_rules import Footprint, NodeChoice, footprint, node_choice
from tonnage.scheduling.kubernetes.queries import Selected, SpreadNodes, SpreadOver
from tonnage.scheduling.kubernetes.residents import Term, read_term
from tonnage.scheduling.kubernetes.volumes import claim_names


class SpreadRule(Struct, frozen=True):
    """A topology spread constraint."""

    pods: SpreadOver
    max_skew: int
    min_domains: int


class Shape(Struct, frozen=True, cache_hash=True):
    """What a pod asks for: all its requirements but its labels.

    Pods of one shape have the same eligible nodes and preferences. Other objections can still differ, where
    some selector tells their labels apart.
    """

    namespace: str
    choice: NodeChoice
    footprint: Footprint
    volume_claims: tuple[str, ...] = ()
    affinity: Selected | None = None
    anti_affinity: tuple[Selected, ...] = ()
    spreads: tuple[SpreadRule, ...] = ()
    # Each preferred term has its weight, which is negative for anti-affinity.
    preferred_nodes: tuple[tuple[int, NodeSelectorTerm], ...] = ()
    preferred_pods: tuple[tuple[int, Selected], ...] = ()
    preferred_spreads: tuple[SpreadRule, ...] = ()
    # Tonnage's own rule, which kube-scheduler does not know. Each selects the members of one of the pod's
    # segments, the widest first, and holds like an affinity of its own.
    segments: tuple[Term, ...] = ()


@dataclass(frozen=True)
class PodRequirements:
    """A pod as the rules see it. Equal ones are treated alike.

    Every label is kept, since another pod's anti-affinity may select by any of them.
    """

    shape: Shape
    labels: Labels

    def __hash__(self) -> int:
        return self._hash

    @property
    def has_pod_rules(self) -> bool:
        """Whether the pod has required affinity or anti-affinity to pods, spreading or a segment."""
        shape = self.shape
        return bool(shape.affinity or shape.anti_affinity or shape.spreads or shape.segments)

    @property
    def affinity_keys(self) -> tuple[str, ...]:
        """The topology keys of the pod's required affinity to pods."""
        terms = self.shape.affinity.terms if self.shape.affinity else ()
        return tuple(dict.fromkeys(term.topology_key for term in terms))

    @property
    def has_preferences(self) -> bool:
        """Whether the pod has soft affinity or spreading."""
        return bool(self.shape.preferred_nodes or self.shape.preferred_pods or self.shape.preferred_spreads)

    @cached_property
    def _hash(self) -> int:
        return hash((self.shape, frozenset(self.labels.items())))


def requirements_of_pod(pod: FullPod, ignored: Collection[str]) -> PodRequirements:
    """Return a pod's requirements. `ignored` are the resources that kube-scheduler leaves to Tonnage."""
    spec, namespace = pod.spec, pod.metadata.namespace
    choice, hard = node_choice(spec), spec.hard_spreads
    attracting = tuple(_own_term(term, namespace) for term in spec.terms("podAffinity"))
    shape = Shape(
        namespace,
        choice,
        footprint(spec, ignored),
        claim_names(pod),
        Selected(attracting) if attracting else None,
        tuple(Selected((_own_term(term, namespace),)) for term in spec.terms("podAntiAffinity")),
        tuple(_spread_rules(pod, choice, hard)),
        tuple((each.weight, each.preference) for each in spec.preferred("nodeAffinity") if each.preference),
        tuple(_preferred_pods(pod)),
        tuple(_spread_rules(pod, choice, [s for s in spec.topology_spread_constraints if s not in hard])),
    )
    return PodRequirements(interned(shape), pod.metadata.labels)


def in_segments(needs: PodRequirements, segments: Mapping[str, Segment]) -> PodRequirements:
    """Return a pod's requirements once it must keep to the domains of these segments, given by label."""
    if not segments:
        return needs
    namespaces = frozenset((needs.shape.namespace,))
    terms = tuple(
        Term(segment.key, (Requirement(label, "In", ("",)),), namespaces, None)
        for label, segment in segments.items()
    )
    return PodRequirements(interned(replace(needs.shape, segments=terms)), needs.labels)


def _own_term(written: AffinityTerm, namespace: str) -> Term:
    """Return a term as kube-scheduler reads it while it places the pod that has it.

    Version 1.34 then also tries the namespace selector on no labels at all. So one that has only `NotIn` and
    `DoesNotExist` selects every namespace.
    """
    term = read_term(written, namespace)
    selects_all = term.namespace_selector and selects(term.namespace_selector, {})
    return replace(term, namespace_selector=()) if selects_all else term


def _preferred_pods(pod: FullPod) -> Iterator[tuple[int, Selected]]:
    for kind, sign in ("podAffinity", 1), ("podAntiAffinity", -1):
        for preferred in pod.spec.preferred(kind):
            if term := preferred.pod_affinity_term:
                yield sign * preferred.weight, Selected((_own_term(term, pod.metadata.namespace),))


def _spread_rules(pod: FullPod, choice: NodeChoice, spreads: Sequence[Spread]) -> Iterator[SpreadRule]:
    keys = frozenset(spread.topology_key for spread in spreads)
    for spread in spreads:
        nodes = SpreadNodes(
            keys,
            None if spread.node_affinity_policy == "Ignore" else choice,
            choice if spread.node_taints_policy == "Honor" else None,
        )
        pods = SpreadOver(_spread_term(pod, spread), nodes)
        yield SpreadRule(pods, spread.max_skew, spread.min_domains or 1)


def _spread_term(pod: FullPod, spread: Spread) -> Term:
    labels, wanted = pod.metadata.labels, None
    if spread.label_selector is not None:
        same = (Requirement(key, "In", (labels[key],)) for key in spread.match_label_keys if key in labels)
        # kube-scheduler counts no pod for an empty selector.
        wanted = (*requirements_of(spread.label_selector), *same) or None
    return Term(spread.topology_key, wanted, frozenset((pod.metadata.namespace,)), None)
