"""The rule that keeps a gang within one topology domain.

A domain is the set of nodes that have the same values of some labels, such as the nodes under one switch.
An anchor is a node that a member of the gang already has. The scheduler places members by this rule, and the
writer checks each member by it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from tonnage.accounts.accounts import AccountsView
from tonnage.model.claims import State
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
    """Return whether any of `nodes` is outside the required domain in which the gang has begun.

    Members that are bound decide the domain. Until there is one, members whose Binding was allowed decide it.
    """
    if gang is None or not (keys := required_keys(gang)):
        return False
    staying = [member for member in accounts.members(namespace, gang.name) if accounts.stays(member)]
    anchors = [member for member in staying if member.state is not State.BINDING] or staying
    if (allowed := allowed_domains(labels, keys, [member.node for member in anchors])) is None:
        return False
    groups = group_by_domain(labels, nodes, keys)
    return sum(len(groups.get(domain, ())) for domain in allowed) < len(nodes)
