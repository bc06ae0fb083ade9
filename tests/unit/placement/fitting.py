"""Fits a pod on one node whose cards are described in line."""

from tests.builders import VENDORS, demand, inventory
from tonnage.model.quota import Headroom, Limit
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import summarize
from tonnage.placement.fit import fit
from tonnage.placement.search import NodeUsage


def attempt(cards, *apps, loads=None, free=None, on_node=None, **pod):
    """`free` is what is left of each quota, out of 50,000. `on_node` are the node's annotations."""
    headroom = tuple(Headroom(name, left, Limit(50_000, "q")) for name, left in (free or {}).items())
    usage = NodeUsage(inventory(*cards, annotations=on_node), loads or {}, headroom)
    return fit(demand(*apps, **pod), usage, VENDORS)


def outcome(cards, *apps, **context):
    """The chosen cards in order, or HAMi's text for the refusal."""
    found = attempt(cards, *apps, **context)
    return summarize(found) if isinstance(found, Refusal) else [grant.card for grant in found]
