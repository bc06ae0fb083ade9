"""Chooses all of a pod's cards on a node."""

from collections.abc import Sequence

from tonnage.model.charge import in_container_order, kubelet_device_count
from tonnage.model.devices import Ask, Demand, Grant
from tonnage.model.policy import Policy
from tonnage.model.reasons import Reason
from tonnage.model.refusal import Refusal
from tonnage.placement.backtrack import SearchBudget, rearrange
from tonnage.placement.search import CardSearch, NodeUsage
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.registry import Vendors

Grants = tuple[Grant, ...]


def fit(
    demand: Demand, usage: NodeUsage, vendors: Vendors, budget: SearchBudget | None = None
) -> Grants | Refusal:
    """The pod's slices on this node, or why it has none."""
    grants = _on_cards(demand, usage, vendors, budget)
    if isinstance(grants, Refusal) or not (word := beyond_kubelet(grants, usage)):
        return grants
    return Refusal.of_node(Reason.KUBELET, next(ask for ask in demand.asks if ask.vendor == word))


def beyond_kubelet(grants: Grants, usage: NodeUsage) -> str:
    """A vendor for which the kubelet would fail the pod, as it has too few devices left; or nothing.

    It may list fewer than the cards have slots: while a plugin restarts, or after a card has failed.
    """
    if (node := usage.inventory) is None:
        return ""
    for word, allocatable in node.allocatable.items():
        own = [grant for grant in grants if grant.vendor == word]
        # A card that is no longer listed may be of any vendor.
        taken = sum(
            load.slots
            for id_, load in usage.loads.items()
            if id_ not in node.by_id or node.by_id[id_].vendor == word
        )
        if own and taken + (own[0].slots if len(own) == 1 else kubelet_device_count(own)) > allocatable:
            return word
    return ""


def _on_cards(
    demand: Demand, usage: NodeUsage, vendors: Vendors, budget: SearchBudget | None
) -> Grants | Refusal:
    """Places the containers one at a time, in order. If one then finds no room, tries other arrangements."""
    if len(demand.asks) == 1:
        alone = CardSearch(demand.asks[0], demand.policy, usage, (), vendors).best()
        return alone if isinstance(alone, Refusal) else tuple(alone)
    grants: list[Grant] = []
    # Vendors share neither cards nor quota.
    for word in dict.fromkeys(ask.vendor for ask in demand.asks):
        asks = [ask for ask in demand.asks if ask.vendor == word]
        found = _in_order(asks, demand.policy, usage, vendors)
        if isinstance(found, Refusal):
            first_fitted = found.ask not in (None, asks[0])
            if not first_fitted or not (other := rearrange(asks, demand.policy, usage, vendors, budget)):
                return found
            found = other
        grants += found
    return in_container_order(grants)


def vendor_score(grants: Grants, policy: Policy, usage: NodeUsage, vendors: Vendors) -> float:
    """How much better than any other node its vendors think that these cards make this one."""
    total, node = 0.0, usage.inventory
    for vendor in vendors.of(grants):
        if node is not None:
            cards = [card for card in node.cards if card.vendor == vendor.spec.name]
            own = [grant for grant in grants if grant.vendor == vendor.spec.name]
            total += vendor.score(own, FitContext(node, cards, usage.loads, (), policy))
    return total


def _in_order(
    asks: Sequence[Ask], policy: Policy, usage: NodeUsage, vendors: Vendors
) -> Sequence[Grant] | Refusal:
    grants: list[Grant] = []
    for ask in asks:
        found = CardSearch(ask, policy, usage, grants, vendors).best()
        if isinstance(found, Refusal):
            return found
        grants += found
    return grants
