"""Writes and reads the pod annotations that tell device plugins which cards each container was granted."""

from collections.abc import Iterable, Mapping, Sequence

from tonnage.model.charge import in_container_order
from tonnage.model.devices import Ask, Card, Grant
from tonnage.model.objects import Pod
from tonnage.vendors.hooks import Allocation
from tonnage.vendors.registry import Vendors


def encode_allocation(
    vendors: Vendors, pod: Pod, node: str, grants: Sequence[Grant], cards: Iterable[Card], time_ns: int
) -> dict[str, str]:
    """Return the annotations with which a Binding gives the pod `grants`, in each vendor's own format."""
    asks, by_id = vendors.asks(pod, running=True), {card.id: card for card in cards}
    containers = pod.spec.all_containers
    annotations: dict[str, str] = {}
    # A Binding cannot remove what another scheduler's filter left on the pod, but it can empty it.
    for vendor in vendors.of(grants):
        annotations |= {key: "" for key in vendor.spec.written_keys if key in pod.metadata.annotations}
    for vendor in vendors.of(grants):
        vendor_asks = [ask for ask in asks if ask.vendor == vendor.spec.name]
        vendor_grants = [grant for grant in grants if grant.vendor == vendor.spec.name]
        annotations |= vendor.encode(
            Allocation(node, vendor_asks, vendor_grants, by_id, len(containers), time_ns, containers)
        )
    return annotations


def decode_allocation(
    vendors: Vendors, annotations: Mapping[str, str], asks: Sequence[Ask], cards: Mapping[str, Card]
) -> tuple[Grant, ...]:
    """Return the grants that a pod's annotations state. Raise `Invalid` if they are missing or malformed."""
    if len(asks) == 1:
        return tuple(vendors[asks[0].vendor].decode(annotations, asks, cards))
    grants: list[Grant] = []
    for vendor in vendors.of(asks):
        grants += vendor.decode(annotations, [ask for ask in asks if ask.vendor == vendor.spec.name], cards)
    return in_container_order(grants)
