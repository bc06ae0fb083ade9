"""How much a pod prefers a node, by its soft rules.

kube-scheduler scales each kind of preference to the nodes on offer. This gives a node a score of its own, so
it orders nodes as kube-scheduler does for any one term, and may differ where terms disagree.
"""

from collections.abc import Callable

from tonnage.model.full_objects import FullNode
from tonnage.scheduling.kubernetes.node_rules import matches, soft_taints
from tonnage.scheduling.kubernetes.queries import Query
from tonnage.scheduling.kubernetes.requirements import Shape
from tonnage.scheduling.kubernetes.tallies import Tally

# A term's weight is 1 to 100. A taint outweighs all else, as it has the highest weight in kube-scheduler.
_TAINT = 10**12
_OUTSIDE_THE_SPREAD = 10**6
_EACH_SPREAD_POD = 50


def score(shape: Shape, node: FullNode, tally: Callable[[Query], Tally]) -> int:
    """Return the node's score for a pod. Higher is better, and it is 0 where no preference applies."""
    labels = node.metadata.labels
    total = -_TAINT * soft_taints(shape.choice.tolerations, node) if node.spec.taints else 0
    for weight, term in shape.preferred_nodes:
        total += weight * matches(term, node)
    for weight, pods in shape.preferred_pods:
        total += weight * tally(pods).at(pods.terms[0].topology_key, labels)
    for rule in shape.preferred_spreads:
        key = rule.pods.term.topology_key
        total -= _EACH_SPREAD_POD * tally(rule.pods).at(key, labels) if key in labels else _OUTSIDE_THE_SPREAD
    return total
