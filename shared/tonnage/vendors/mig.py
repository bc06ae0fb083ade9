"""Instances of an NVIDIA card in MIG mode: where each goes, and the annotation that tells the plugin."""

from collections.abc import Sequence
from itertools import groupby

import msgspec
from msgspec.structs import replace

from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.errors import Invalid
from tonnage.model.reasons import Reason
from tonnage.vendors.registration import Place, Text, from_json

KEY = "hami.io/vgpu-mig-allocations"
_TAG = "mig"


class _Instance(msgspec.Struct, rename="camel"):
    container_index: int
    device_index: int
    card: str = msgspec.field(name="gpuUUID")
    profile: Text
    placement: Place


def with_rounded_cores(card: Card) -> Card:
    """Each profile's share is rounded up, so seven instances of 15 percent fill one card."""
    return replace(card, cores=card.cores + max(card.slots - 1, 0))


def place(ask: Ask, card: Card, load: Load, own: Sequence[Grant]) -> Grant | Reason:
    """The smallest instance with enough memory that has somewhere to go."""
    if load.tags.count(_TAG) < load.slots:
        return Reason.MIG  # Some tenant's place is unknown.
    if ask.cores and ask.cores + load.cores > 100:
        return Reason.CORES
    # All of a pod's instances are made before it starts. Containers that run in turn can share one.
    made = {(grant.profile, grant.units) for grant in own if grant.card == card.id}
    for profile in card.profiles:
        if profile.memory < ask.memory_on(card):
            continue
        # Instances of 1 and 3 slices go high, which leaves the low places to those that can go nowhere else.
        for start, size in sorted(profile.places, reverse=profile.name.startswith(("1g.", "3g."))):
            units = tuple(range(start, start + size))
            others = {unit for _, theirs in made - {(profile.name, units)} for unit in theirs}
            if others.union(load.units).isdisjoint(units):
                grant = ask.grant(card.id, profile.memory, profile.cores)
                return replace(grant, units=units, tags=(_TAG,), profile=profile.name)
    return Reason.MIG


def encode(grants: Sequence[Grant]) -> dict[str, str]:
    instances = [
        _Instance(container, index, grant.card, grant.profile, Place(grant.units[0], len(grant.units)))
        for container, own in groupby(grants, key=lambda grant: grant.container)
        for index, grant in enumerate(own)
        if grant.units
    ]
    return {KEY: msgspec.json.encode(instances).decode()} if instances else {}


def with_places(grants: Sequence[Grant], text: str) -> list[Grant]:
    """Pairs them in order, because HAMi's container indexes can leave out containers without cards."""
    try:
        instances = from_json(text, list[_Instance])
    except Invalid as error:
        raise Invalid(f"{KEY} is malformed: {error}") from error
    by_card: dict[str, list[_Instance]] = {}
    for instance in sorted(instances, key=lambda each: (each.container_index, each.device_index)):
        if instance.placement.size:
            by_card.setdefault(instance.card, []).append(instance)
    return [_placed(grant, left.pop(0)) if (left := by_card.get(grant.card)) else grant for grant in grants]


def _placed(grant: Grant, instance: _Instance) -> Grant:
    start, size = instance.placement.start, instance.placement.size
    return replace(grant, units=tuple(range(start, start + size)), tags=(_TAG,), profile=instance.profile)
