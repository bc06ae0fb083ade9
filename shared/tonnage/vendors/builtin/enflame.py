"""Enflame cards that are divided by DRS. Whole Enflame cards are in `spec_only`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tonnage.model.devices import MAX_MEMORY, MAX_SLICES, Ask, Card, Grant, Profile, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import EnflameSettings
from tonnage.vendors.formats.registration import Amount, Text, from_json, in_index_order
from tonnage.vendors.hooks import Allocation, Annotations
from tonnage.vendors.spec import VendorSpec, gpuuuid_selector_keys, hami_allocated_key

_ASSIGNED = "enflame.com/gcu-assigned"
_ID, _INDEX, _MINOR, _TIME = (f"{_ASSIGNED}-{name}" for name in ("id", "index", "minor", "time"))
_SIZE = "enflame.com/gcu-request-size"
_CONTAINERS = "assigned-containers"
_PROFILE = re.compile(r"\s*([1-9][0-9]{0,2})g\.([1-9][0-9]{0,2})gb\b", re.IGNORECASE)
_NUMBER = re.compile(r" *[0-9]{1,9} *")


class _Device(msgspec.Struct):
    capacity: Text | Amount
    index: Text = ""
    minor: Text = ""


class _Capacity(msgspec.Struct):
    devices: list[_Device]
    profiles: Annotated[dict[Text, Text], Meta(max_length=16)]


class EnflameSlices(Vendor):
    """Enflame cards that are divided into fixed profiles. A container gets one profile on one card."""

    def __init__(self, settings: EnflameSettings) -> None:
        super().__init__(
            VendorSpec(
                name="Enflame",
                container_runtime=container_runtimes.ENFLAME,
                count_resource=settings.slices,
                count_unit="slices",
                memory_resource=settings.memory,
                cores_resource=settings.cores,
                rounds_up=True,
                needs_count=False,
                single_container_only=True,
                register_key="enflame.com/gcu-drs-capacity",
                allocated_key=hami_allocated_key("enflame-vgpu"),
                plugin_keys=(_ASSIGNED, _ID, _INDEX, _MINOR, _TIME, _SIZE, _CONTAINERS),
                lock="",
                selector_keys=gpuuuid_selector_keys("enflame.com"),
            )
        )

    # Requests

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return an ask for one profile: by its number of slices, or else by its least memory and cores."""
        spec = self.spec
        ask = Ask(position, container.name, role, spec.name, count=1, percent=0)
        if slices := read_amount(container, spec.count_resource, MAX_SLICES, clamp=running):
            return replace(ask, slices=slices)
        # In GB or in MiB, which only the node's profiles can tell. As MiB it is a floor either way.
        memory = read_amount(container, spec.memory_resource, MAX_MEMORY, clamp=running, unit=1)
        cores = read_amount(container, spec.cores_resource, 100, clamp=True)
        return replace(ask, memory=memory, cores=cores) if memory or cores else None

    def to_mebibytes(self, memory: Fraction) -> Fraction:
        """Read an amount under 1024 as gigabytes, since no profile is so small, and any other as MiB."""
        return memory * 1024 if memory < 1024 else memory

    # Sizing

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """Return the smallest of the card's profiles that satisfies the ask."""
        memory = ask.memory if ask.memory > 2 * card.memory // 1024 else ask.memory * 1024
        for profile in card.profiles:
            if ask.slices in (0, profile.slices) and profile.memory >= memory and profile.cores >= ask.cores:
                grant = ask.grant(card.id, profile.memory, profile.cores)
                return replace(grant, slots=profile.slices, profile=profile.name)
        return Reason.MODE

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the cards in the plugin's own capacity annotation, each with all of the node's profiles."""
        if not (text := node.metadata.annotations.get(self.spec.register_key)):
            return ()
        capacity = from_json(text, _Capacity)
        return in_index_order(list(self._cards(node, capacity.devices, _profiles(capacity.profiles))))

    def _cards(self, node: Node, devices: list[_Device], profiles: tuple[Profile, ...]) -> Iterator[Card]:
        vendor, memory = self.spec.name, max(profile.memory for profile in profiles)
        for position, device in enumerate(devices):
            if not _NUMBER.fullmatch(str(device.capacity)):
                raise Invalid(f"the capacity of device {position} is not a number")
            index = int(device.index) if _NUMBER.fullmatch(device.index) else position
            yield Card(
                id=f"{node.metadata.name}-enflame-drs-{index}",
                vendor=vendor,
                index=index,
                slots=int(device.capacity),
                memory=memory,
                cores=100,
                type=vendor,
                numa=0,
                mode="",
                healthy=True,
                cordoned=False,
                profiles=profiles,
                minor=device.minor.strip() or str(index),
            )

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add each container's profile, and the first slice's card, under the plugin's own keys."""
        containers = {
            ask.name: {
                "allocated": False,
                "request": grant.slots,
                "profileID": next((p.id for p in card.profiles if p.name == grant.profile), ""),
                "profileName": grant.profile,
            }
            for ask, grant, card in allocation
        }
        _, grant, card = next(iter(allocation))
        return super().encode(allocation) | {
            _ASSIGNED: "false",
            _ID: str(card.index),
            _INDEX: str(card.index),
            _MINOR: card.minor,
            _TIME: str(allocation.time_ns),
            _SIZE: str(grant.slots),
            _CONTAINERS: msgspec.json.encode(dict(sorted(containers.items()))).decode(),
        }

    def decode(self, annotations: Annotations, asks: Sequence[Ask], cards: Mapping[str, Card]) -> list[Grant]:
        """Return the grants with the slots and name of the profile that has their memory and cores."""
        grants = []
        for ask, grant in zip(asks, super().decode(annotations, asks, cards), strict=True):
            profiles = cards[grant.card].profiles if grant.card in cards else ()
            listed = next((p for p in profiles if (p.memory, p.cores) == (grant.memory, grant.cores)), None)
            slots = listed.slices if listed else ask.slices or 1
            grants.append(replace(grant, slots=slots, profile=listed.name if listed else ""))
        return grants


def _profiles(ids: Mapping[str, str]) -> tuple[Profile, ...]:
    """Return the profiles, smallest first, given their ids by name. A name such as 1g.6gb gives the size."""
    shapes = sorted((int(m[1]), int(m[2]), name) for name in ids if (m := _PROFILE.match(name)))
    if not shapes:
        raise Invalid("it has no profile with a name such as 1g.6gb")
    most = shapes[-1][0]
    return tuple(
        Profile(name, gigabytes * 1024, -(-slices * 100 // most), slices, ids[name])
        for slices, gigabytes, name in shapes
    )
