"""Shared MetaX cards (sGPU), whose tenants must agree on a class and a quality of service."""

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
from tonnage.vendors.selectors import flag, one_of
from tonnage.vendors.spec import VendorSpec, allocated, by_gpuuuid, to_allocate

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
                allocated_key=allocated("metax-sgpu"),
                to_allocate_key=to_allocate("metax-sgpu"),
                plugin_keys=(_DEVICES_KEY, _TIME_KEY),
                selector_keys=by_gpuuuid("metax-tech.com"),
            )
        )

    def read_cards(self, node: Node) -> Sequence[Card]:
        word = self.spec.name
        devices = from_json(node.metadata.annotations.get(self.spec.register_key) or "[]", list[_Device])
        cards = [
            Card(
                id=d.uuid,
                vendor=word,
                index=index,
                slots=d.total_dev_count,
                memory=d.total_v_ram,
                cores=d.total_compute,
                type=word,
                numa=d.numa,
                mode="",
                healthy=d.healthy,
                cordoned=False,
                group=str(d.link_zone) if d.link_zone > 0 else "",
            )
            for index, d in enumerate(devices)
        ]
        return in_index_order(cards)

    def to_mebibytes(self, memory: Fraction) -> Fraction:
        """A bare number is GiB, and one with a suffix bytes. The value itself tells which."""
        return memory * 1024 if memory < 10**6 else memory / 2**20

    def read_memory(self, container: Container, *, clamp: bool) -> int:
        if (text := stated_amount(container, self.spec.memory_resource)) is None or (
            value := quantity_or_none(text)
        ) == 0:
            return 0
        if value is not None and 1 <= self.to_mebibytes(value) <= MAX_MEMORY:
            return int(self.to_mebibytes(value))
        if clamp:
            return 0
        raise invalid_amount(container, self.spec.memory_resource, "GiB up to 976, or a size such as 2048Mi")

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        defaults = super().normalize(container, annotations)
        if count := read_amount(container, self.spec.count_resource, MAX_CARDS):
            app_class = one_of(annotations, _CLASS_KEY, _CLASSES, strict=True)
            flag(annotations, _LINKED_KEY, strict=True)
            if app_class and count > 1:
                raise Invalid(f"container {container.name}: a pod with {_CLASS_KEY} can have only one card")
            if app_class != _ONLINE and not one_of(annotations, _QOS_KEY, _QOS, strict=True):
                defaults.annotations[_QOS_KEY] = _QOS[0]
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        if (ask := super().read_ask(position, role, container, annotations, running=running)) is None:
            return None
        app_class = one_of(annotations, _CLASS_KEY, _CLASSES, strict=False)
        if app_class == _ONLINE:
            return replace(ask, cores=0, tags=(_ONLINE,))
        qos = one_of(annotations, _QOS_KEY, _QOS, strict=False) or _QOS[0]
        linked = ask.cores == 100 and flag(annotations, _LINKED_KEY, strict=False, default=self._linked)
        return replace(ask, tags=tuple(sorted(filter(None, (app_class, qos, _LINKED if linked else "")))))

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        mine, theirs = set(ask.tags), set(load.tags)
        mixed = mine.isdisjoint(_CLASSES) != theirs.isdisjoint(_CLASSES)
        if load.in_use and (mixed or (_OFFLINE in mine and _ONLINE in theirs)):
            return Reason.APP_CLASS
        if _ONLINE not in mine and ask.cores < 100 and theirs.intersection(_QOS) - mine:
            return Reason.QOS
        return self.smallest_slice(ask, card)

    def needs_free_cores(self, ask: Ask) -> bool:
        return _ONLINE not in ask.tags

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        for cards in (cards for cards in groups if len(cards) >= ask.count):
            if _ONLINE in ask.tags:
                yield sorted(cards, key=lambda card: _crowding(context.load(card)))[: ask.count]
            elif ask.cores == 100 and _OFFLINE not in ask.tags:
                yield _from_zones(cards, ask.count)

    def max_score(self, asks: Sequence[Ask]) -> float:
        return inf if any(_LINKED in ask.tags for ask in asks) else 0

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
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

    def encode(self, allocation: Allocation) -> dict[str, str]:
        slices: list[list[_Slice]] = [[] for _ in range(allocation.containers)]
        for grant in allocation.grants:
            slices[grant.container].append(_Slice(grant.card, grant.cores, grant.memory))
        own = {_DEVICES_KEY: msgspec.json.encode(slices).decode(), _TIME_KEY: str(allocation.time_ns)}
        return super().encode(allocation) | own


def _crowding(load: Load) -> int:
    """An online tenant closes its card to offline ones, so a card that has only those is the last choice."""
    online, offline = load.tags.count(_ONLINE), load.tags.count(_OFFLINE)
    return 20 * online + 2 * offline if online else 100 * offline


def _from_zones(cards: Sequence[Card], count: int) -> Sequence[Card]:
    """The smallest link zone that is enough, which keeps the large ones whole."""
    zones = by_group(cards)
    unlinked = zones.pop("", [])
    smallest_first = sorted(zones.values(), key=len)
    enough = [zone for zone in smallest_first if len(zone) >= count]
    return [card for zone in (enough or [*smallest_first, unlinked]) for card in zone][:count]


def _links(cards: Iterable[Card]) -> int:
    return sum(comb(size, 2) for size in Counter(card.group for card in cards if card.group).values())
