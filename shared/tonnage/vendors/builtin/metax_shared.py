"""Shared MetaX cards (sGPU)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import comb, inf
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, Ask, Card, Grant, Load, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import invalid_amount, quantity_or_none, read_amount, stated_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin.card_groups import by_group
from tonnage.vendors.config import MetaxSettings
from tonnage.vendors.formats.registration import Amount, CardId, from_json, in_index_order
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.selectors import read_choice, read_flag
from tonnage.vendors.spec import VendorSpec, gpuuuid_selector_keys, hami_allocated_key, hami_to_allocate_key

_QOS_KEY, _CLASS_KEY, _LINKED_KEY, _DEVICES_KEY, _TIME_KEY = (
    f"metax-tech.com/{name}"
    for name in (
        "sgpu-qos-policy",
        "sgpu-app-class",
        "sgpu-topology-aware",
        "gpu-devices-allocated",
        "predicate-time",
    )
)
_QOS = ("best-effort", "fixed-share", "burst-share")
_CLASSES = _ONLINE, _OFFLINE = ("online", "offline")
_LINKED = "linked"
# Outweighs any difference in how full two nodes are.
_DECISIVE = 10_000
_Small = Annotated[int, Meta(gt=-(2**31), lt=2**31)]


class _Device(msgspec.Struct, rename="camel"):
    uuid: CardId
    total_dev_count: Amount = 0
    total_compute: Amount = 0
    total_v_ram: Amount = 0
    numa: _Small = 0
    healthy: bool = False
    link_zone: _Small = 0


class _Slice(msgspec.Struct, rename="camel", omit_defaults=True):
    uuid: str
    compute: int = 0
    v_ram: int = 0


class MetaxShared(Vendor):
    """Shared MetaX cards. The slices on a card must agree on an app class and a quality of service (QoS)."""

    def __init__(self, settings: MetaxSettings) -> None:
        self._linked = settings.sgpu_topology_aware
        super().__init__(
            VendorSpec(
                name="Metax-SGPU",
                container_runtime=container_runtimes.METAX,
                count_resource=settings.resource_v_count_name,
                memory_resource=settings.resource_v_memory_name,
                cores_resource=settings.resource_v_core_name,
                default_cores=100,
                takes_bytes=True,
                register_key="metax-tech.com/node-gpu-devices",
                allocated_key=hami_allocated_key("metax-sgpu"),
                to_allocate_key=hami_to_allocate_key("metax-sgpu"),
                plugin_keys=(_DEVICES_KEY, _TIME_KEY),
                selector_keys=gpuuuid_selector_keys("metax-tech.com"),
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Validate the pod's class, QoS and topology annotations, and set the default QoS."""
        defaults = super().normalize(container, annotations)
        if count := read_amount(container, self.spec.count_resource, MAX_CARDS):
            app_class = read_choice(annotations, _CLASS_KEY, _CLASSES, strict=True)
            read_flag(annotations, _LINKED_KEY, strict=True)
            if app_class and count > 1:
                raise Invalid(f"container {container.name}: a pod with {_CLASS_KEY} can have only one card")
            if app_class != _ONLINE and not read_choice(annotations, _QOS_KEY, _QOS, strict=True):
                defaults.annotations[_QOS_KEY] = _QOS[0]
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return the ask, tagged with its class, its QoS and whether it wants linked cards.

        An online ask has no cap on its cores, and no QoS.
        """
        if (ask := super().read_ask(position, role, container, annotations, running=running)) is None:
            return None
        app_class = read_choice(annotations, _CLASS_KEY, _CLASSES, strict=False)
        if app_class == _ONLINE:
            return replace(ask, cores=0, tags=(_ONLINE,))
        qos = read_choice(annotations, _QOS_KEY, _QOS, strict=False) or _QOS[0]
        linked = ask.cores == 100 and read_flag(annotations, _LINKED_KEY, strict=False, default=self._linked)
        return replace(ask, tags=tuple(sorted(filter(None, (app_class, qos, _LINKED if linked else "")))))

    def read_memory(self, container: Container, *, clamp: bool) -> int:
        """Read an amount in GiB or a size. A bad amount is clamped to 0, which means a whole card."""
        if (text := stated_amount(container, self.spec.memory_resource)) is None or (
            value := quantity_or_none(text)
        ) == 0:
            return 0
        if value is not None and 1 <= self.to_mebibytes(value) <= MAX_MEMORY:
            return int(self.to_mebibytes(value))
        if clamp:
            return 0
        raise invalid_amount(container, self.spec.memory_resource, "GiB up to 976, or a size such as 2048Mi")

    def to_mebibytes(self, memory: Fraction) -> Fraction:
        """Read a bare number as GiB, and one with a suffix as bytes. The value itself tells which."""
        return memory * 1024 if memory < 10**6 else memory / 2**20

    # Sizing

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Refuse a card whose slices have another QoS, or a class that this one may not join.

        Slices with a class never mix with those without, and an offline slice may not join an online one.
        """
        ask_tags, card_tags = set(ask.tags), set(load.tags)
        mixed = ask_tags.isdisjoint(_CLASSES) != card_tags.isdisjoint(_CLASSES)
        if load.in_use and (mixed or (_OFFLINE in ask_tags and _ONLINE in card_tags)):
            return Reason.APP_CLASS
        if _ONLINE not in ask_tags and ask.cores < 100 and card_tags.intersection(_QOS) - ask_tags:
            return Reason.QOS
        return self.smallest_slice(ask, card)

    def needs_free_cores(self, ask: Ask) -> bool:
        """Return False for an online ask, which may join a card whose cores are all granted."""
        return _ONLINE not in ask.tags

    # Selection

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Yield the least crowded cards for an online ask, and cards of one link zone for whole cards."""
        for cards in (cards for cards in groups if len(cards) >= ask.count):
            if _ONLINE in ask.tags:
                yield sorted(cards, key=lambda card: _crowding(context.load(card)))[: ask.count]
            elif ask.cores == 100 and _OFFLINE not in ask.tags:
                yield _from_zones(cards, ask.count)

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """Score an online pod by how crowded its cards are, and a linked one by links used and cut."""
        if any(_ONLINE in grant.tags for grant in grants):
            taken = {grant.card for grant in grants}
            return -_DECISIVE * sum(
                _crowding(context.load(card)) for card in context.cards if card.id in taken
            )
        taken = {grant.card for grant in grants if _LINKED in grant.tags}
        idle = [card for card in context.cards if not context.load(card).in_use]
        inside = _links(card for card in idle if card.id in taken)
        cut = _links(idle) - inside - _links(card for card in idle if card.id not in taken)
        return 10 * _DECISIVE * (10 * inside - cut)

    def max_score(self, asks: Sequence[Ask]) -> float:
        """Return no bound for a pod that wants linked cards. No other pod scores above 0."""
        return inf if any(_LINKED in ask.tags for ask in asks) else 0

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the cards in the plugin's own JSON, with their link zones as their groups."""
        vendor = self.spec.name
        devices = from_json(node.metadata.annotations.get(self.spec.register_key) or "[]", list[_Device])
        cards = [
            Card(
                id=device.uuid,
                vendor=vendor,
                index=index,
                slots=device.total_dev_count,
                memory=device.total_v_ram,
                cores=device.total_compute,
                type=vendor,
                numa=device.numa,
                mode="",
                healthy=device.healthy,
                cordoned=False,
                group=str(device.link_zone) if device.link_zone > 0 else "",
            )
            for index, device in enumerate(devices)
        ]
        return in_index_order(cards)

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the plugin's own JSON list of slices by container, and the time."""
        slices: list[list[_Slice]] = [[] for _ in range(allocation.container_count)]
        for grant in allocation.grants:
            slices[grant.container].append(_Slice(grant.card, grant.cores, grant.memory))
        plugin_annotations = {
            _DEVICES_KEY: msgspec.json.encode(slices).decode(),
            _TIME_KEY: str(allocation.time_ns),
        }
        return super().encode(allocation) | plugin_annotations


def _crowding(load: Load) -> int:
    """Return how poor a card with this load is for an online slice.

    An online slice closes its card to new offline ones, so a card with only offline slices is the last
    choice.
    """
    online, offline = load.tags.count(_ONLINE), load.tags.count(_OFFLINE)
    return 20 * online + 2 * offline if online else 100 * offline


def _from_zones(cards: Sequence[Card], count: int) -> Sequence[Card]:
    """Return `count` cards from the smallest link zone that has enough, which keeps the large zones whole."""
    zones = by_group(cards)
    unlinked = zones.pop("", [])
    smallest_first = sorted(zones.values(), key=len)
    enough = [zone for zone in smallest_first if len(zone) >= count]
    return [card for zone in (enough or [*smallest_first, unlinked]) for card in zone][:count]


def _links(cards: Iterable[Card]) -> int:
    """Return the number of pairs of these cards that are in one link zone."""
    return sum(comb(size, 2) for size in Counter(card.group for card in cards if card.group).values())
