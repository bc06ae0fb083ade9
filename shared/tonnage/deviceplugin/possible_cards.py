"""Reads and writes the pod annotation for containers that may be on other cards than they were granted.

When a best-effort refit fails, HAMi's plugin starts the container on cards that the kubelet chose, and tells
nobody which. So the container's slice is withheld on every card that the kubelet offered.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tonnage.model.charge import in_container_order
from tonnage.model.devices import Grant
from tonnage.vendors.quota_charges import Cards

_FORMAT_PREFIX = "v1:"
_ANY_CARD = "*"
_LONGEST_LIST = 4096


def add_possible_cards(annotation: str, container: int, ids: Collection[str]) -> str:
    """Return the annotation's value with `ids` added to the cards that a container may have.

    The format is `v1:`, then `CONTAINER:ID,ID` for each container, with `;` between containers.
    """
    by_container = _read(annotation)
    by_container[str(container)] = {*by_container.get(str(container), ()), *ids}
    return _FORMAT_PREFIX + ";".join(
        f"{index}:{_write_ids(card_ids)}" for index, card_ids in sorted(by_container.items())
    )


def with_possible_cards(grants: Sequence[Grant], annotation: str, cards: Cards) -> tuple[Grant, ...]:
    """Return the grants, and each listed container's largest slice on each other card that it may have."""
    by_container, others = _read(annotation), []
    for container in {grant.container for grant in grants}:
        ids = by_container.get(str(container), set())
        granted = {grant.card: grant for grant in grants if grant.container == container}
        largest = max(granted.values(), key=lambda grant: grant.memory)
        others += [
            replace(largest, card=card.id)
            for card in cards.values()
            if card.vendor == largest.vendor and card.id not in granted and ids & {card.id, _ANY_CARD}
        ]
    return in_container_order([*grants, *others])


def _read(annotation: str) -> dict[str, set[str]]:
    entries = (entry.partition(":") for entry in annotation.removeprefix(_FORMAT_PREFIX).split(";") if entry)
    return {container: set(ids.split(",")) for container, _, ids in entries}


def _write_ids(ids: Collection[str]) -> str:
    text = ",".join(sorted(ids))
    return _ANY_CARD if len(text) > _LONGEST_LIST or ";" in text else text
