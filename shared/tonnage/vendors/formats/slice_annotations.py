"""Annotations from which a container's own `env` reads its slice, where `envFrom` could override the plugin.

Admission adds the variables, which refer to these keys, and the Binding brings the values.
"""

from collections.abc import Iterable, Mapping

from tonnage.model import keys
from tonnage.model.devices import Card, Grant
from tonnage.model.objects import Container
from tonnage.vendors import container_runtimes
from tonnage.vendors.hooks import Allocation


def cards_key(container: str) -> str:
    return f"cards{keys.SLICE_INFIX}{container}"


def memory_key(container: str, index: int) -> str:
    return f"memory-{index}{keys.SLICE_INFIX}{container}"


def in_drivers_order(grants: Iterable[Grant], cards: Mapping[str, Card]) -> list[Grant]:
    """A container's grants, in the order in which its limits are numbered.

    HAMi-core applies the limit with each number to the card that has that number inside the container. The
    driver numbers the cards by their PCI addresses, in whatever order they were granted.
    """
    return sorted(grants, key=lambda grant: cards[grant.card].index)


def reads_its_cards(container: Container) -> bool:
    """Whether it is given its cards by an annotation, whichever the plugin names."""
    variable = container_runtimes.NVIDIA.variable
    return any(each.name == variable and each.value_from is not None for each in container.env)


def encode(allocation: Allocation) -> dict[str, str]:
    notes = {}
    for ask in allocation.asks:
        if allocation.specs and reads_its_cards(allocation.specs[ask.container]):
            own = (grant for grant in allocation.grants if grant.container == ask.container)
            grants = in_drivers_order(own, allocation.cards)
            # Only the plugin knows a MIG instance's id, and its card's would show the other instances.
            in_mig = any(grant.units for grant in grants)
            notes[cards_key(ask.name)] = "void" if in_mig else ",".join(grant.card for grant in grants)
            # To HAMi-core, 0 means no limit.
            notes |= {memory_key(ask.name, n): f"{max(grant.memory, 1)}m" for n, grant in enumerate(grants)}
    return notes
