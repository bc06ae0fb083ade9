"""kube-scheduler's hard rules between pods: topology spread, affinity, and anti-affinity in both directions.

The pods are already counted by domain, so a node is judged by its labels alone.
"""

from collections.abc import Callable, Sequence

from tonnage.model.labels import Labels
from tonnage.scheduling.kubernetes.node_sets import NodeSets
from tonnage.scheduling.kubernetes.queries import Located, Query, Repelling, Selected
from tonnage.scheduling.kubernetes.requirements import PodRequirements
from tonnage.scheduling.kubernetes.residents import Term
from tonnage.scheduling.kubernetes.tallies import Tally

SKEWED = "node(s) didn't match pod topology spread constraints"
NO_AFFINITY = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
OUTSIDE_SEGMENT = "node(s) were outside the domain of the pod's segment"
REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"


class PodRules:
    """The domains in which other pods allow or forbid one new pod, until the cluster next changes.

    `repelling` are the terms of other pods' anti-affinity that select the new pod.
    """

    def __init__(
        self,
        pod: PodRequirements,
        namespace_labels: Labels,
        repelling: frozenset[Term],
        tally: Callable[[Query], Tally],
        node_sets: NodeSets,
    ) -> None:
        shape = pod.shape
        # For each constraint: its key, its pods, how many domains it has, whether those are too few, and
        # by how much a domain may be above the lowest before the pod comes.
        self._spreads: list[tuple[str, Tally, int, bool, int]] = []
        for rule in shape.spreads:
            term = rule.pods.term
            domains = node_sets.value_count(rule.pods.nodes, term.topology_key)
            lead = rule.max_skew - term.selects(shape.namespace, pod.labels, namespace_labels)
            self._spreads.append(
                (term.topology_key, tally(rule.pods), domains, domains < rule.min_domains, lead)
            )
        self._affinity_keys = pod.affinity_keys
        self._wanted = tally(shape.affinity) if shape.affinity else None
        self._attracts_itself = shape.affinity is not None and all(
            term.selects(shape.namespace, pod.labels, namespace_labels) for term in shape.affinity.terms
        )
        self._segments = [(term.topology_key, tally(Selected((term,)))) for term in shape.segments]
        self._shunned = [(query.terms[0].topology_key, tally(query)) for query in shape.anti_affinity]
        self._repelling_keys = {term.topology_key for term in repelling}
        self._repelled = tally(Repelling(repelling)) if repelling else None

    def objection(self, labels: Labels, gone: Sequence[Located]) -> str | None:
        """Return why the pod may not run on a node with these labels once the pods `gone` are, or None."""
        for key, spread, domains, too_few, lead in self._spreads:
            if key not in labels:
                return f"{SKEWED} (missing required label)"
            count = spread.at(key, labels, gone)
            if count > lead and (too_few or count > spread.least(domains, gone) + lead):
                return SKEWED
        if self._wanted is not None and not self._has_affinity(self._wanted, labels, gone):
            return NO_AFFINITY
        for key, fellows in self._segments:
            if key not in labels or not (fellows.is_empty(gone) or fellows.at(key, labels, gone)):
                return OUTSIDE_SEGMENT
        for key, shunned in self._shunned:
            if shunned.at(key, labels, gone):
                return ANTI_AFFINITY
        if self._repelled and any(self._repelled.at(key, labels, gone) for key in self._repelling_keys):
            return REPELLED
        return None

    def state(self) -> object:
        """Return the counts behind the objections as a value that can be kept; None if none can arise."""
        repelled = self._repelled.frozen() if self._repelled else frozenset()
        if not (self._spreads or self._wanted or self._shunned or self._segments or repelled):
            return None
        return (
            tuple((spread.frozen(), domains) for _, spread, domains, _, _ in self._spreads),
            self._wanted and (self._wanted.frozen(), self._attracts_itself),
            tuple(shunned.frozen() for _, shunned in self._shunned),
            tuple(fellows.frozen() for _, fellows in self._segments),
            repelled,
        )

    def _has_affinity(self, wanted: Tally, labels: Labels, gone: Sequence[Located]) -> bool:
        # The first pod of a group that attracts itself may go to any domain.
        if self._attracts_itself and wanted.is_empty(gone):
            return all(key in labels for key in self._affinity_keys)
        return all(wanted.at(key, labels, gone) for key in self._affinity_keys)
