"""Chooses all of a pod's cards on one node. The scheduler and the writer both use this fit."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from tonnage.model.charge import in_container_order, kubelet_device_count, peak_loads
from tonnage.model.devices import NO_LOAD, Ask, Demand, Grant
from tonnage.model.policy import Policy
from tonnage.model.queue import fractions_of
from tonnage.model.quota import QueueLimit, has_queue_limit, total
from tonnage.model.reasons import Reason
from tonnage.model.refusal import Refusal
from tonnage.placement.backtrack import SearchBudget, rearrange
from tonnage.placement.search import CardSearch, NodeUsage
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.registry import Vendors

Grants = tuple[Grant, ...]

_SLOTS = attrgetter("slots")


def fit(
    demand: Demand, usage: NodeUsage, vendors: Vendors, budget: SearchBudget | None = None
) -> Grants | Refusal:
    """Return the slices that a pod would get on a node, or why the pod does not fit.

    `budget` bounds the search for another arrangement of the containers, over all the nodes that share it.
    """
    grants = _fit_cards(demand, usage, vendors, budget)
    if isinstance(grants, Refusal) or not (vendor_name := beyond_kubelet(grants, usage)):
        return grants
    return Refusal.of_node(Reason.KUBELET, next(ask for ask in demand.asks if ask.vendor == vendor_name))


def beyond_kubelet(grants: Grants, usage: NodeUsage) -> str:
    """Return the name of a vendor of which the kubelet has too few devices left, or an empty string.

    The kubelet would fail such a pod. It may list fewer devices than the cards have slots: while a plugin
    restarts, or after a card has failed.
    """
    if (node := usage.inventory) is None:
        return ""
    for vendor_name, allocatable in node.allocatable.items():
        vendor_grants = [grant for grant in grants if grant.vendor == vendor_name]
        taken = sum(map(_SLOTS, usage.loads.values()))
        # Only listed cards are left out. One that is no longer listed may be of any vendor.
        for other, cards in node.by_vendor.items():
            if other != vendor_name:
                taken -= sum(usage.loads.get(card.id, NO_LOAD).slots for card in cards)
        if (
            vendor_grants
            and taken
            + (vendor_grants[0].slots if len(vendor_grants) == 1 else kubelet_device_count(vendor_grants))
            > allocatable
        ):
            return vendor_name
    return ""


def _fit_cards(
    demand: Demand, usage: NodeUsage, vendors: Vendors, budget: SearchBudget | None
) -> Grants | Refusal:
    """Place the containers one at a time, in order; and if one then finds no room, try other arrangements."""
    if len(demand.asks) == 1:
        only = CardSearch(demand.asks[0], demand.policy, usage, (), vendors).best()
        return only if isinstance(only, Refusal) else tuple(only)
    grants: list[Grant] = []
    # Vendors share neither cards nor quota, but a queue counts all of their cards.
    for vendor_name in dict.fromkeys(ask.vendor for ask in demand.asks):
        asks = [ask for ask in demand.asks if ask.vendor == vendor_name]
        outcome = _fit_in_order(asks, demand.policy, usage, vendors)
        if isinstance(outcome, Refusal):
            first_fitted = outcome.ask not in (None, asks[0])
            if not first_fitted or not (rearranged := rearrange(asks, demand.policy, usage, vendors, budget)):
                return outcome
            outcome = rearranged
        grants += outcome
        if has_queue_limit(usage.headroom):
            usage = _less_in_queue(usage, outcome)
    return in_container_order(grants)


def _less_in_queue(usage: NodeUsage, grants: Sequence[Grant]) -> NodeUsage:
    """Return the usage with what is left of the queue's limits once the pod has these grants."""
    taken = fractions_of(peak_loads(grants), usage.inventory.by_id if usage.inventory else {})
    headroom = (
        replace(left, free=left.free - total(taken, left.limit.parts))
        if isinstance(left.limit, QueueLimit)
        else left
        for left in usage.headroom
    )
    return replace(usage, headroom=tuple(headroom))


def vendor_score(grants: Grants, policy: Policy, usage: NodeUsage, vendors: Vendors) -> float:
    """Return what the pod's vendors add to a node's score for these grants, such as for well-linked cards."""
    total, node = 0.0, usage.inventory
    for vendor in vendors.of(grants):
        if node is not None:
            cards = node.by_vendor.get(vendor.spec.name, ())
            vendor_grants = [grant for grant in grants if grant.vendor == vendor.spec.name]
            total += vendor.score(vendor_grants, FitContext(node, cards, usage.loads, (), policy))
    return total


def _fit_in_order(
    asks: Sequence[Ask], policy: Policy, usage: NodeUsage, vendors: Vendors
) -> Sequence[Grant] | Refusal:
    grants: list[Grant] = []
    for ask in asks:
        outcome = CardSearch(ask, policy, usage, grants, vendors).best()
        if isinstance(outcome, Refusal):
            return outcome
        grants += outcome
    return grants
