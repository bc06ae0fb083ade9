"""The rule that keeps a gang within one topology domain.

A domain is the set of nodes that have the same values of some labels, such as the nodes under one switch.
An anchor is a node that a member of the gang already has. The scheduler places members by this rule, and the
writer checks each member by it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from tonnage.accounts.accounts import AccountsView
from tonnage.model.gang import Gang

NodeLabels = Mapping[str, Mapping[str, str]]  # by node
Domain = tuple[str, ...]  # the value of each label that defines it


def required_keys(gang: Gang) -> list[str]:
    """Return the node labels of which all of a gang's members must share one value."""
    return [gang.required] if gang.required else []


def group_by_domain(labels: NodeLabels, nodes: Iterable[str], keys: Sequence[str]) -> dict[Domain, list[str]]:
    """Group nodes by their values of the labels `keys`. A node that lacks one of the labels is left out."""
    groups: defaultdict[Domain, list[str]] = defaultdict(list)
    for node in nodes:
        node_labels = labels.get(node, {})
        if all(domain := tuple(node_labels.get(key, "") for key in keys)):
            groups[domain].append(node)
    return dict(groups)


def allowed_domains(
    labels: NodeLabels, keys: Sequence[str], anchors: Collection[str]
) -> dict[Domain, list[str]] | None:
    """Return the domains that more members may join, each with its anchors; or None if any domain will do.

    An anchor that has lost its label, or has gone, no longer says where the gang is.
    """
    return group_by_domain(labels, anchors, keys) or None


def leaves_domain(
    accounts: AccountsView, labels: NodeLabels, namespace: str, gang: Gang | None, nodes: Collection[str]
) -> bool:
    """Return whether any of `nodes` is outside the required domain in which the gang has begun."""
    if gang is None or not (keys := required_keys(gang)):
        return False
    unmatched, known = {_domain_of(labels, node, keys) for node in nodes}, False
    for anchor in accounts.each_anchor(namespace, gang):
        if all(domain := _domain_of(labels, anchor, keys)):
            known = True
            unmatched.discard(domain)
            if not unmatched:
                return False
    return known


def _domain_of(labels: NodeLabels, node: str, keys: Sequence[str]) -> Domain:
    """Return the node's value of each label, which is empty for a label that it lacks."""
    node_labels = labels.get(node, {})
    return tuple(node_labels.get(key, "") for key in keys)
