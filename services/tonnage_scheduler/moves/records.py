"""Records each kept place on its node, so that it outlasts a scheduler and binds every replica.

A record on a pod would let the pod's owner keep any room, and the moved pod is about to go.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from tonnage.model import keys
from tonnage.model.message import Message
from tonnage.scheduling.moves.places import Place

# All of a node's annotations share 256 KiB.
_MAX_BYTES = 2048


class PlaceRecord(Message, frozen=True):
    """The value of the annotation."""

    place: Place


def record_key(place: Place) -> str:
    """Return the name of a place's annotation."""
    return keys.KEPT_PLACE_PREFIX + place.key


def write_place(place: Place) -> str | None:
    """Return a place's record, without the rules between pods if those make it too long; or else None."""
    plain = replace(place, resident=replace(place.resident, labels={}, anti_affinity=(), volume_claims=()))
    texts = (msgspec.json.encode(PlaceRecord(each), order="deterministic") for each in (place, plain))
    return next((text.decode() for text in texts if len(text) <= _MAX_BYTES), None)


def read_places(node: str, annotations: Mapping[str, str]) -> Iterator[Place]:
    """Yield the places that a node's annotations record. One that cannot be read is passed over."""
    for key, text in annotations.items():
        if key.startswith(keys.KEPT_PLACE_PREFIX):
            with suppress(ValueError, OverflowError):
                place = msgspec.json.decode(text, type=PlaceRecord).place
                if (record_key(place), place.claim.node) == (key, node):
                    yield place
