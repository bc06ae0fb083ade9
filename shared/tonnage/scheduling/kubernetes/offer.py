"""Which nodes kube-scheduler would offer for a pod: all of its hard rules together."""

from collections.abc import Iterable

from tonnage.model.full_objects import FullNode, FullPodSpec
from tonnage.model.steps import Steps
from tonnage.scheduling.kubernetes.labels import requirements_of
from tonnage.scheduling.kubernetes.node_rules import mismatch, node_choice, preference, shortage
from tonnage.scheduling.kubernetes.pod_rules import Census


def ruled_out(census: Census, names: Iterable[str]) -> Steps[dict[str, str]]:
    """By node: the first rule that keeps the pod off it. Every name must be one of the census's nodes."""
    choice, between_pods = node_choice(census.pod.spec), (yield from census.rules())
    found = {}
    for name in names:
        yield
        node = census.nodes[name]
        if reason := (
            mismatch(choice, node)
            or shortage(census.own.footprint, node, census.residents.taken(name))
            or between_pods.objection(node.metadata.labels)
        ):
            found[name] = reason
    return found


def preferences(spec: FullPodSpec, nodes: Iterable[FullNode]) -> Steps[dict[str, int]]:
    """By node: how much the pod's node affinity prefers it. It is empty for a pod with no preferences."""
    found = {}
    for node in nodes if spec.has_preferences else ():
        yield
        found[node.metadata.name] = preference(spec, node)
    return found


def unmodelled(spec: FullPodSpec) -> list[str]:
    """The pod's hard constraints that `ruled_out` does not cover."""
    selectors = (
        each.namespace_selector for each in (*spec.terms("podAffinity"), *spec.terms("podAntiAffinity"))
    )
    present = {
        "persistent volumes": any(
            each.persistent_volume_claim or each.ephemeral for each in spec.volumes or ()
        ),
        "resource claims": spec.resource_claims,
        "affinity to namespaces by their labels": any(each and requirements_of(each) for each in selectors),
    }
    return [name for name, found in present.items() if found]
