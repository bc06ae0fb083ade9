"""What slices cost a namespace, and what its quotas allow, for every vendor alike."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.charge import Loads, peak
from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.objects import ResourceQuota
from tonnage.model.quota import Room
from tonnage.model.scopes import is_model
from tonnage.vendors.amounts import quantity
from tonnage.vendors.base import Vendor

_MAX_LIMIT = 2**53


class Tariff:
    def __init__(self, vendors: Mapping[str, Vendor]) -> None:
        self._vendors = vendors
        self._resources = {word: vendor.spec.quota_resources for word, vendor in vendors.items()}
        self._keys = {
            f"limits.{name}": (name, vendor)
            for vendor in vendors.values()
            for name in vendor.spec.quota_resources
            if name
        }

    def __contains__(self, resource: str) -> bool:
        return f"limits.{resource}" in self._keys

    def limits(self, quota: ResourceQuota) -> dict[str, int]:
        """The device limits that one ResourceQuota sets, with memory in MiB."""
        found = {}
        for key, (name, vendor) in self._keys.items():
            if key not in quota.spec.hard:
                continue
            # The API server stores only quantities, so one that cannot be parsed is too large.
            value = quantity(quota.spec.hard[key])
            if value is not None and name == vendor.spec.memory_resource:
                value = vendor.mebibytes(value)
            found[name] = _MAX_LIMIT if value is None else min(max(math.floor(value), 0), _MAX_LIMIT)
        return found

    def charge(self, grants: Sequence[Grant], loads: Loads | None = None) -> dict[str, int]:
        """The sum over the grants' cards of `loads`, by default their peak."""
        loads = peak(grants) if loads is None else loads
        charge: dict[str, int] = {}
        for card, word in {grant.card: grant.vendor for grant in grants}.items():
            if load := loads.get(card):
                for name, value in zip(
                    self._resources[word], (load.slots, load.memory, load.cores), strict=True
                ):
                    if name:
                        charge[name] = charge.get(name, 0) + value
        return charge

    def cost(self, grants: Sequence[Grant], cards: Mapping[str, Card], room: Room) -> dict[str, int]:
        loads = peak(grants)
        return self.shares(self.charge(grants, loads), loads, cards, room)

    def shares(
        self, charge: dict[str, int], loads: Loads, cards: Mapping[str, Card], room: Room
    ) -> dict[str, int]:
        """The charge, with its part in each narrowed account of `room`. An unknown card may be any model."""
        for each in room:
            if (whole := charge.get(each.limit.of)) is None:
                continue
            parts = [whole]
            if each.limit.models and loads and loads.keys() <= cards.keys():
                parts = [
                    (load.slots, load.memory, load.cores)[names.index(each.limit.of)]
                    for id_, load in loads.items()
                    if each.limit.of in (names := self._resources[cards[id_].vendor])
                    and is_model(cards[id_].type, each.limit.models)
                ]
            if parts:
                # A pod that moves, or whose cards are unknown, is charged for more cards than it can have.
                charge = charge | {each.resource: min(sum(parts), whole)}
        return charge

    def least(self, asks: Iterable[Ask]) -> dict[str, int]:
        """A floor under the charge on any node. A share of a card not yet chosen counts as 1 MiB."""
        return self.charge(
            [_as_one(ask, ask.vendor, Load(ask.slices or 1, ask.memory or 1, ask.cores)) for ask in asks]
        )

    def most(self, asks: Iterable[Ask], largest: Mapping[str, Card]) -> dict[str, int]:
        """A ceiling on the charge: no two containers share a card, and each card is its vendor's largest."""
        return self.charge(
            [_as_one(ask, str(n), self._most_of(ask, largest.get(ask.vendor))) for n, ask in enumerate(asks)]
        )

    def _most_of(self, ask: Ask, card: Card | None) -> Load:
        asked = Load(
            ask.slices or 1, ask.memory_on(card) if card else ask.memory or min(ask.percent, 1), ask.cores
        )
        if card and (card.profiles or self._vendors[ask.vendor].spec.rounds_up):
            return asked | Load(card.slots, card.memory, card.cores)
        return asked


def enlarge(largest: dict[str, Card], cards: Iterable[Card]) -> dict[str, Card]:
    """Keeps, for each vendor, an imaginary card that is as large in every way as any of these."""
    for card in cards:
        known = largest.setdefault(card.vendor, card)
        sizes = card.slots > known.slots, card.memory > known.memory, card.cores > known.cores
        if any(sizes) or (card.profiles and not known.profiles):
            largest[card.vendor] = replace(
                known,
                slots=max(card.slots, known.slots),
                memory=max(card.memory, known.memory),
                cores=max(card.cores, known.cores),
                profiles=known.profiles or card.profiles,
            )
    return largest


def _as_one(ask: Ask, card: str, each: Load) -> Grant:
    """All of a container's slices as one, on an imaginary card."""
    return replace(
        ask.grant(card, each.memory * ask.count, each.cores * ask.count), slots=each.slots * ask.count
    )
