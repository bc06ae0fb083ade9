"""Which nodes kube-scheduler would offer for a pod: all of its hard rules together."""

from collections.abc import Iterable

from tonnage.model.full_objects import FullNode, FullPodSpec
from tonnage.model.steps import Steps
from tonnage.scheduling.kubernetes.labels import requirements_of
from tonnage.scheduling.kubernetes.node_rules import mismatch, node_choice, preference, shortage
from tonnage.scheduling.kubernetes.pod_rules import Census


def ruled_out(census: Census, names: Iterable[str]) -> Steps[dict[str, str]]:
    """Return the first rule that keeps the pod off each node that fails one.

    Every name must be one of the census's nodes.
    """
    choice, between_pods = node_choice(census.pod.spec), (yield from census.rules())
    reasons = {}
    for name in names:
        yield
        node = census.nodes[name]
        if reason := (
            mismatch(choice, node)
            or shortage(census.new_resident.footprint, node, census.residents.taken(name))
            or between_pods.objection(node.metadata.labels)
        ):
            reasons[name] = reason
    return reasons


def preferences(spec: FullPodSpec, nodes: Iterable[FullNode]) -> Steps[dict[str, int]]:
    """Return how much a pod's node affinity prefers each node; empty for a pod with no preferences."""
    weights = {}
    for node in nodes if spec.has_preferences else ():
        yield
        weights[node.metadata.name] = preference(spec, node)
    return weights


def unmodelled(spec: FullPodSpec) -> list[str]:
    """Return the names of a pod's hard constraints that `ruled_out` does not cover."""
    terms = *spec.terms("podAffinity"), *spec.terms("podAntiAffinity")
    present = {
        "persistent volumes": any(
            volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes or ()
        ),
        "resource claims": spec.resource_claims,
        "affinity to namespaces by their labels": any(
            term.namespace_selector and requirements_of(term.namespace_selector) for term in terms
        ),
    }
    return [name for name, is_present in present.items() if is_present]
