"""The cards that a node would have, read from an autoscaler's template for it.

A node group at zero has no node to copy, so its template has no registration annotation. It has only what the
cloud and the operator say of the machine: labels and a capacity.
"""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, NO_CARD, Card, Demand, Inventory, Selector
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Node
from tonnage.vendors.capacity import whole_amount
from tonnage.vendors.spec import VendorSpec

# GPU Feature Discovery's labels. Its product is the driver's name for the card, with dashes for spaces.
COUNT_LABEL = "nvidia.com/gpu.count"
MEMORY_LABEL = "nvidia.com/gpu.memory"
PRODUCT_LABEL = "nvidia.com/gpu.product"
_CLOUD_LABELS = ("cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator")

# By a cloud's name for a card, less "nvidia-" and "tesla-": the driver's name, and the MiB that it reports.
_MODELS = {
    "p4": ("Tesla-P4", 7680),
    "p100": ("Tesla-P100", 16_384),
    "v100": ("Tesla-V100", 16_384),
    "t4": ("Tesla-T4", 15_360),
    "a10g": ("A10G", 23_028),
    "l4": ("L4", 23_034),
    "l40s": ("L40S", 46_068),
    "a100": ("A100-SXM4-40GB", 40_960),
    "a100-80gb": ("A100-SXM4-80GB", 81_920),
    "h100": ("H100-80GB-HBM3", 81_559),
    "h100-80gb": ("H100-80GB-HBM3", 81_559),
    "h100-mega-80gb": ("H100-80GB-HBM3", 81_559),
    "h200": ("H200", 143_771),
    "h200-141gb": ("H200", 143_771),
}
_MEMORY_BY_PRODUCT = {product.lower(): memory for product, memory in _MODELS.values()}
# Stands in for a size that is not known. Every percentage of it is whole, and it fits any real quota.
_NOMINAL_MEMORY = 100


@dataclass(frozen=True, slots=True)
class CardSharing:
    """The agent's settings that decide how it will offer each card of a new node."""

    slots: int
    memory_scaling: float
    core_scaling: float


@dataclass(frozen=True, slots=True)
class TemplateCards:
    """The cards of a template.

    `sized` says whether their memory is known. If not, only asks for whole cards and percentages can be
    judged.
    """

    cards: tuple[Card, ...]
    sized: bool


def template_cards(node: Node, spec: VendorSpec, sharing: CardSharing) -> TemplateCards:
    """Return the NVIDIA cards that a node made from this template would have.

    Raises `Invalid` for a label that is not a number, or for more cards than a node may have.
    """
    count = _count(node, spec)
    product, usual_memory = _model(node)
    memory = _number(node, MEMORY_LABEL, MAX_MEMORY) or usual_memory
    offered = int(memory * sharing.memory_scaling)
    if not memory and count:
        # A capacity is what the plugin offers, so it is scaled already.
        offered = whole_amount(node.status.capacity, spec.memory_resource) * spec.memory_factor // count
    cards = tuple(
        Card(
            id=f"{node.metadata.name}-{index}",
            vendor=spec.name,
            index=index,
            slots=sharing.slots,
            memory=min(offered, 2**31) or _NOMINAL_MEMORY,
            cores=round(100 * sharing.core_scaling),
            type=f"{spec.name}-{product}",
            numa=0,
            mode="hami-core",
            healthy=True,
            cordoned=False,
        )
        for index in range(count)
    )
    return TemplateCards(cards, sized=offered > 0)


def inventory_of_new_node(inventory: Inventory) -> Inventory:
    """Return the inventory of a real node as a new copy of that node would have it: no faults or cordons."""
    cards, allocatable = [], dict(inventory.allocatable)
    for card in inventory.cards:
        cards.append(replace(card, type=dashed(card.type), healthy=not card.closed, cordoned=False))
        # The kubelet does not count a failed card's slots.
        if card.failed and card.vendor in allocatable:
            allocatable[card.vendor] += card.slots
    return replace(inventory, cards=tuple(cards), allocatable=allocatable)


def demand_on_new_node(demand: Demand) -> Demand:
    """Return the demand with its selectors adapted to the cards of a node that does not exist yet.

    A template may repeat the ids of a real node's cards, but no new card will have one. Otherwise a pod that
    waits for one particular card would have the autoscaler add node after node.
    """

    def for_new_cards(old: Selector) -> Selector:
        types, not_types = tuple(map(dashed, old.types)), tuple(map(dashed, old.not_types))
        return replace(old, types=types, not_types=not_types, ids=(NO_CARD,) if old.ids else (), not_ids=())

    return replace(
        demand, asks=tuple(replace(ask, selector=for_new_cards(ask.selector)) for ask in demand.asks)
    )


def dashed(model: str) -> str:
    """Spell a model as a label must, so that `Tesla T4` finds `Tesla-T4`."""
    return model.replace(" ", "-")


def _count(node: Node, spec: VendorSpec) -> int:
    """Return how many cards the template has.

    The label comes first, because a capacity that was copied from a real node counts slots.
    """
    count = (
        _number(node, COUNT_LABEL, MAX_CARDS)
        or whole_amount(node.status.capacity, spec.count_resource)
        or whole_amount(node.status.allocatable, spec.count_resource)
    )
    if count > MAX_CARDS:
        raise Invalid(f"the template has {count} of {spec.count_resource}; label it with {COUNT_LABEL}")
    return count


def _model(node: Node) -> tuple[str, int]:
    """Return the card's name without its maker's, and its usual MiB. Either may be unknown: "" or 0."""
    labels = node.metadata.labels
    label = next((labels[key] for key in (PRODUCT_LABEL, *_CLOUD_LABELS) if labels.get(key)), "")
    product = re.sub(r"^nvidia-|-shared$", "", label, flags=re.IGNORECASE)
    as_driver_names_it = product, _MEMORY_BY_PRODUCT.get(product.lower(), 0)
    return _MODELS.get(product.lower().removeprefix("tesla-"), as_driver_names_it)


def _number(node: Node, key: str, maximum: int) -> int:
    text = node.metadata.labels.get(key, "0")
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) > maximum:
        raise Invalid(f"the template's label {key} must be a number up to {maximum}, not {quoted(text)}")
    return int(text)
