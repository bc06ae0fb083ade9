"""kube-scheduler's hard rules between pods: topology spread, affinity, and anti-affinity in both directions.

Each is first counted over the whole cluster, by domain: the nodes that share a value of one label. After
that, a node is judged by its labels alone.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.model.full_objects import FullNode, FullPod, Requirement, Spread
from tonnage.model.steps import Steps
from tonnage.scheduling.kubernetes.labels import Labels, requirements_of, selects
from tonnage.scheduling.kubernetes.node_rules import is_selected, node_choice, untolerated_taint
from tonnage.scheduling.kubernetes.residents import Resident, Residents, Term, read_term

SKEWED = "node(s) didn't match pod topology spread constraints"
NO_AFFINITY = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"

# A label's key and value.
Domain = tuple[str, str]


@dataclass(frozen=True)
class PodRules:
    """The domains in which other pods allow or forbid one new pod."""

    # For each spread constraint: its key, and the values where one more pod would be too many.
    crowded: list[tuple[str, set[str]]]
    # The keys of its affinity terms. `wanted` is None for the first pod of a group that attracts itself.
    affinity_keys: list[str]
    wanted: set[Domain] | None
    shunned: set[Domain]  # where its anti-affinity selects a pod
    repelled: set[Domain]  # where another pod's anti-affinity selects it

    @property
    def allow_all(self) -> bool:
        """Whether no node can be ruled out by these rules."""
        return not (self.crowded or self.affinity_keys or self.shunned or self.repelled)

    def objection(self, labels: Labels) -> str | None:
        """Return why the pod may not run on a node with these labels, or None."""
        for key, values in self.crowded:
            if key not in labels:
                return f"{SKEWED} (missing required label)"
            if labels[key] in values:
                return SKEWED
        for key in self.affinity_keys:
            if key not in labels or (self.wanted is not None and (key, labels[key]) not in self.wanted):
                return NO_AFFINITY
        if self.shunned and not self.shunned.isdisjoint(labels.items()):
            return ANTI_AFFINITY
        return REPELLED if self.repelled and not self.repelled.isdisjoint(labels.items()) else None


@dataclass(frozen=True)
class Census:
    """A count of the pods that matter to one new pod."""

    pod: FullPod
    new_resident: Resident  # the pod, as later pods would meet it
    namespace_labels: Labels
    nodes: Mapping[str, FullNode]
    residents: Residents

    def rules(self) -> Steps[PodRules]:
        """Return the rules that the cluster's pods set for the new pod."""
        spec, crowded, shunned = self.pod.spec, [], set[Domain]()
        for spread in spec.hard_spreads:
            crowded.append((spread.topology_key, (yield from self._crowded(spread))))
        attracting = [read_term(term, self.new_resident.namespace) for term in spec.terms("podAffinity")]
        wanted = yield from self._domains(attracting)
        first = not wanted and all(
            term.selects(self.new_resident, self.namespace_labels) for term in attracting
        )
        for term in self.new_resident.anti_affinity:
            shunned |= yield from self._domains([term])
        keys = [term.topology_key for term in attracting]
        return PodRules(crowded, keys, None if first else wanted, shunned, (yield from self._repelled()))

    def _domains(self, terms: list[Term]) -> Steps[set[Domain]]:
        """Return the domains that have a pod which all the terms select."""
        domains: set[Domain] = set()
        if not terms or terms[0].pods is None:
            return domains
        for node, other in self.residents.candidates(terms[0].pods):
            yield
            # Only its own namespace's labels are known. `unmodelled` names a pod that needs more.
            labels = self.namespace_labels if other.namespace == self.new_resident.namespace else {}
            if all(term.selects(other, labels) for term in terms):
                domains.update(filter(None, (self._domain(node, term.topology_key) for term in terms)))
        return domains

    def _repelled(self) -> Steps[set[Domain]]:
        """Return the domains that have a pod whose anti-affinity selects the new pod."""
        domains: set[Domain] = set()
        for term, nodes in list(self.residents.repelling.items()):
            yield
            if term.selects(self.new_resident, self.namespace_labels):
                domains.update(filter(None, (self._domain(node, term.topology_key) for node in nodes)))
        return domains

    def _crowded(self, spread: Spread) -> Steps[set[str]]:
        """Return the values of a spread constraint's key where one more pod would pass its skew."""
        values = yield from self._spread_over(spread)
        counts = Counter(dict.fromkeys(values.values(), 0))
        if spread.label_selector is None:
            return set()
        labels = self.new_resident.labels
        same = (Requirement(key, "In", (labels[key],)) for key in spread.match_label_keys if key in labels)
        wanted = (*requirements_of(spread.label_selector), *same)
        # kube-scheduler counts no pod for an empty selector.
        for node, other in self.residents.candidates(wanted) if wanted else ():
            yield
            counted = node in values and other.namespace == self.new_resident.namespace and not other.leaving
            if counted and selects(wanted, other.labels):
                counts[values[node]] += 1
        least = min(counts.values(), default=0) if len(counts) >= (spread.min_domains or 1) else 0
        max_count = least + spread.max_skew - selects(wanted, labels)
        return {value for value, count in counts.items() if count > max_count}

    def _spread_over(self, spread: Spread) -> Steps[dict[str, str]]:
        """Return the nodes whose pods count for a spread constraint, each with its value of the key."""
        choice, keys = node_choice(self.pod.spec), [term.topology_key for term in self.pod.spec.hard_spreads]
        values = {}
        for name, node in self.nodes.items():
            yield
            if (
                all(key in node.metadata.labels for key in keys)
                and (spread.node_affinity_policy == "Ignore" or is_selected(choice, node))
                and (spread.node_taints_policy != "Honor" or not untolerated_taint(choice, node))
            ):
                values[name] = node.metadata.labels[spread.topology_key]
        return values

    def _domain(self, node: str, key: str) -> Domain | None:
        value = self.nodes[node].metadata.labels.get(key) if node in self.nodes else None
        return None if value is None else (key, value)
