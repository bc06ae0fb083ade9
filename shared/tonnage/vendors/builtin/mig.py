"""Instances of an NVIDIA card in MIG mode.

`place_instance` is the sizing rule. `encode` and `decode_places` write and read the annotation that tells the
plugin where each instance goes.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import msgspec
from msgspec.structs import replace

from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.errors import Invalid, quoted
from tonnage.model.reasons import Reason
from tonnage.vendors.formats.registration import Place, Text, from_json
from tonnage.vendors.hooks import FitContext

KEY = "hami.io/vgpu-mig-allocations"
_TAG = "mig"


class _Instance(msgspec.Struct, rename="camel"):
    container_index: int
    device_index: int
    card: str = msgspec.field(name="gpuUUID")
    profile: Text
    placement: Place


def with_rounded_cores(card: Card) -> Card:
    """Return the card with spare cores for rounding, so that seven instances of 15 percent fit on it.

    Each profile's share of the cores is rounded up.
    """
    return replace(card, cores=card.cores + max(card.slots - 1, 0))


def place_instance(ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
    """Return the smallest instance with enough memory and a free place on the card, or why not."""
    if load.tags.count(_TAG) < load.in_use:
        return Reason.MIG  # Some instance on the card has no known place.
    if ask.cores and ask.cores + context.load(card).cores > 100:
        return Reason.CORES
    # All of a pod's instances are made before it starts. Containers that run in turn can share one.
    pod_instances = {
        (g.profile, g.units): g.load
        for g in context.pod_grants
        if g.card == card.id and g.units[0] not in load.units
    }
    for profile in card.profiles:
        if profile.memory < ask.memory_on(card):
            continue
        # Instances of 1 and 3 slices go high, which leaves the low places to those that can go nowhere else.
        for start, size in sorted(profile.places, reverse=profile.name.startswith(("1g.", "3g."))):
            units = tuple(range(start, start + size))
            if set(units).isdisjoint(load.units):
                grant = ask.grant(card.id, profile.memory, profile.cores)
                grant = replace(grant, units=units, tags=(_TAG,), profile=profile.name)
                with_this_one = pod_instances | {(profile.name, units): grant.load}
                if not pod_instances or not sum(with_this_one.values(), load).exceeds(card):
                    return grant
    return Reason.MIG


def encode(grants: Sequence[Grant]) -> dict[str, str]:
    """Return the annotation with the profile and place of each MIG instance among the grants, if any."""
    instances = [
        _Instance(container, index, grant.card, grant.profile, Place(grant.units[0], len(grant.units)))
        for container, container_grants in groupby(grants, key=lambda grant: grant.container)
        for index, grant in enumerate(container_grants)
        if grant.units
    ]
    return {KEY: msgspec.json.encode(instances).decode()} if instances else {}


def decode_places(grants: Sequence[Grant], text: str, cards: Mapping[str, Card]) -> list[Grant]:
    """Return the grants with the profiles and places in the annotation's `text`.

    Instances are paired with grants in order, because HAMi's container indexes can leave out containers
    without cards.
    """
    try:
        instances = from_json(text, list[_Instance])
    except Invalid as error:
        raise Invalid(f"{KEY} is malformed: {error}") from error
    by_card: dict[str, list[_Instance]] = {}
    for instance in sorted(instances, key=lambda item: (item.container_index, item.device_index)):
        if instance.placement.size:
            _check(instance, cards.get(instance.card))
            by_card.setdefault(instance.card, []).append(instance)
    placed = []
    for grant in grants:
        unpaired = by_card.get(grant.card)
        placed.append(_placed(grant, unpaired.pop(0)) if unpaired else grant)
    return placed


def _check(instance: _Instance, card: Card | None) -> None:
    """Raise `Invalid` if the card's profile has no such place. A profile that it no longer offers passes."""
    places = [
        profile.places for profile in (card.profiles if card else ()) if profile.name == instance.profile
    ]
    if places and (instance.placement.start, instance.placement.size) not in places[0]:
        raise Invalid(f"{KEY} puts a {quoted(instance.profile)} instance at a place that its card lacks")


def _placed(grant: Grant, instance: _Instance) -> Grant:
    start, size = instance.placement.start, instance.placement.size
    return replace(grant, units=tuple(range(start, start + size)), tags=(_TAG,), profile=instance.profile)
