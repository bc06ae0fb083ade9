"""The device list: the pod annotation that gives each container's slices.

Each slice is `id,TYPE,memory,cores:`, and each container's segment ends with `;`.
"""

import re
from collections.abc import Iterable, Sequence

from tonnage.model.devices import MAX_ID_LENGTH, Ask, Card, Grant
from tonnage.model.errors import Invalid, quoted

_SLICE = re.compile(rf"([^,\s]{{1,{MAX_ID_LENGTH}}}),[^,]*,([0-9]{{1,10}}),([0-9]{{1,10}})")


def write_device_list(grants: Iterable[Grant], containers: int) -> str:
    """Return the device list for a pod that has these grants and this many containers.

    A container without cards keeps an empty segment, because the plugin tells containers apart by position.
    """
    segments = [""] * containers
    for grant in grants:
        segments[grant.container] += f"{grant.card},{grant.vendor},{grant.memory},{grant.cores}:"
    return "".join(f"{segment};" for segment in segments)


def read_device_list(text: str, asks: Sequence[Ask]) -> list[Grant]:
    """Return the grants in a device list. Raises `Invalid` if it is malformed or does not match `asks`.

    Segments are paired in order with the containers that ask, because some HAMi releases omit empty segments.
    """
    segments = [segment for segment in text.strip().split(";") if segment]
    if len(segments) != len(asks):
        raise Invalid(f"it has devices for {len(segments)} containers, and {len(asks)} ask for them")
    return [
        grant for ask, segment in zip(asks, segments, strict=True) for grant in _read_segment(segment, ask)
    ]


def _read_segment(segment: str, ask: Ask) -> Iterable[Grant]:
    # The closing colon is what shows that the last number is whole.
    *items, rest = segment.split(":")
    if rest:
        raise Invalid(f"it is cut short at {quoted(rest)}")
    if len(items) != ask.count:
        raise Invalid(f"it lists {len(items)} cards for container {ask.name}, which asks for {ask.count}")
    for item in items:
        match = _SLICE.fullmatch(item)
        if match is None:
            raise Invalid(f"{quoted(item)} is not id,type,memory,cores")
        card, memory, cores = match.groups()
        if int(memory) == 0 and (ask.memory or ask.percent):
            raise Invalid(f"{quoted(item)} has no memory limit")
        # A slice is never smaller than its request, so a smaller number here was edited.
        yield ask.grant(card, max(int(memory), ask.memory), max(int(cores), ask.cores))


def possibly_listed_cards(text: str, cards: Sequence[Card], slices: int) -> list[Card]:
    """Return the cards that a damaged device list of `slices` slices could have named.

    That is all of `cards`, unless part of every slice's id survives.
    """
    # Before 2.10, HAMi put a MIG instance's place in brackets after the id.
    starts = [re.split(r"[,\[]", item)[0] for item in re.split("[:;]", text.strip(), maxsplit=4096)]
    by_id = {card.id: [card] for card in cards}
    # Numbered ids start with each other, so one that is whole names only itself.
    whole_ids = set(re.findall(r"(?:^|[:;])([^,:;\[]+)[,\[]", text.strip()))
    named = [
        by_id[start]
        if start in whole_ids and start in by_id
        else [c for c in cards if c.id.startswith(start)]
        for start in starts
        if start
    ]
    if sum(map(bool, named)) < slices:
        return list(cards)
    return [card for card in cards if any(card in matches for matches in named)]
