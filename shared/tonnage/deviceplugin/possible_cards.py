"""The pod annotation for containers that may be running on other cards than they were granted.

When a best-effort refit fails, HAMi's plugin starts the container on cards that the kubelet chose, and tells
nobody which. So its slice is withheld on every card that the kubelet offered.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tonnage.model.charge import in_container_order
from tonnage.model.devices import Grant
from tonnage.vendors.quota_charges import Cards

_VERSION = "v1:"
_ANY_CARD = "*"
_LONGEST_LIST = 4096


def add_possible_cards(note: str, container: int, ids: Collection[str]) -> str:
    """The annotation's next value: `v1:`, then `CONTAINER:ID,ID` for each container, with `;` between."""
    noted = _read(note)
    noted[str(container)] = {*noted.get(str(container), ()), *ids}
    return _VERSION + ";".join(f"{index}:{_listed(some)}" for index, some in sorted(noted.items()))


def with_possible_cards(grants: Sequence[Grant], note: str, cards: Cards) -> tuple[Grant, ...]:
    """The grants, and each noted container's largest slice again on every other card that it may have."""
    noted, more = _read(note), []
    for container in {grant.container for grant in grants}:
        ids = noted.get(str(container), set())
        own = {grant.card: grant for grant in grants if grant.container == container}
        largest = max(own.values(), key=lambda grant: grant.memory)
        more += [
            replace(largest, card=card.id)
            for card in cards.values()
            if card.vendor == largest.vendor and card.id not in own and ids & {card.id, _ANY_CARD}
        ]
    return in_container_order([*grants, *more])


def _read(note: str) -> dict[str, set[str]]:
    entries = (entry.partition(":") for entry in note.removeprefix(_VERSION).split(";") if entry)
    return {container: set(ids.split(",")) for container, _, ids in entries}


def _listed(ids: Collection[str]) -> str:
    text = ",".join(sorted(ids))
    return _ANY_CARD if len(text) > _LONGEST_LIST or ";" in text else text
