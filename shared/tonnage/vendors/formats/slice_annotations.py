"""Pod annotations from which a container's own `env` reads its NVIDIA slices.

They are for a container with `envFrom`, whose variables could override the plugin's; only `env` outranks
`envFrom`. Admission adds variables that refer to these keys, and the Binding brings the values.
"""

from collections.abc import Iterable, Mapping

from tonnage.model import keys
from tonnage.model.devices import Card, Grant
from tonnage.model.objects import Container
from tonnage.vendors import container_runtimes
from tonnage.vendors.hooks import Allocation


def cards_key(container: str) -> str:
    """Return the key of the annotation that lists the container's cards."""
    return f"cards{keys.SLICE_INFIX}{container}"


def memory_key(container: str, index: int) -> str:
    """Return the key of the annotation with the container's memory limit on its card number `index`."""
    return f"memory-{index}{keys.SLICE_INFIX}{container}"


def in_drivers_order(grants: Iterable[Grant], cards: Mapping[str, Card]) -> list[Grant]:
    """Return a container's grants in the order in which its limits are numbered.

    HAMi-core applies the limit with each number to the card that has that number inside the container. The
    driver numbers the cards by their PCI addresses, in whatever order they were granted.
    """
    return sorted(grants, key=lambda grant: cards[grant.card].index)


def reads_its_cards(container: Container) -> bool:
    """Return whether the container's `env` takes its list of cards from a `valueFrom`."""
    variable = container_runtimes.NVIDIA.variable
    return any(entry.name == variable and entry.value_from is not None for entry in container.env)


def encode(allocation: Allocation) -> dict[str, str]:
    """Return the annotations for each container that `reads_its_cards`."""
    annotations = {}
    for ask in allocation.asks:
        if allocation.containers and reads_its_cards(allocation.containers[ask.container]):
            container_grants = (grant for grant in allocation.grants if grant.container == ask.container)
            grants = in_drivers_order(container_grants, allocation.cards)
            # Only the plugin knows a MIG instance's id, and its card's would show the other instances.
            in_mig = any(grant.units for grant in grants)
            annotations[cards_key(ask.name)] = "void" if in_mig else ",".join(grant.card for grant in grants)
            # To HAMi-core, 0 means no limit.
            annotations |= {
                memory_key(ask.name, n): f"{max(grant.memory, 1)}m" for n, grant in enumerate(grants)
            }
    return annotations
