"""Writes the node annotations that tell the scheduler of the node's cards, in HAMi's formats."""

from collections.abc import Mapping, Sequence

import msgspec

from tonnage.model.devices import Card
from tonnage.vendors.formats.registration import CONFIRMS_LOCKS


def write_registration(cards: Sequence[Card]) -> str:
    """Return the registration annotation, which lists the cards and says that this plugin confirms locks."""
    entries = [
        {
            "id": card.id,
            "index": card.index,
            "count": card.slots,
            "devmem": card.memory,
            "devcore": card.cores,
            "type": card.type,
            "numa": card.numa,
            "mode": card.mode,
            "health": card.healthy,
            CONFIRMS_LOCKS: True,
        }
        for card in cards
    ]
    # HAMi's format leaves out zero and false.
    return msgspec.json.encode([{k: v for k, v in entry.items() if v} for entry in entries]).decode()


def write_scores(links: Mapping[str, Mapping[str, int]]) -> str | None:
    """Return the annotation with the scores of the links between cards, or None if there are no links."""
    entries = [{"uuid": card, "score": peers} for card, peers in sorted(links.items()) if peers]
    return msgspec.json.encode(entries, order="sorted").decode() if entries else None
