"""From what a scan found to what the node offers, and the annotations that say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, Card
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.vendors.formats.registration import CONFIRMS_LOCKS

VENDOR = "NVIDIA"
NO_NUMA = -1

Links = dict[str, dict[str, int]]


@dataclass(frozen=True, slots=True)
class Gpu:
    """A physical card, before any scaling."""

    id: str
    index: int
    # 0 if the driver does not tell, as for a card that shares the host's memory.
    memory: int
    type: str
    numa: int
    healthy: bool = True
    mig: bool = False
    # The number in the name of its device node.
    minor: int | None = None
    # Why it is not healthy, if that is known.
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Scan:
    gpus: Sequence[Gpu]
    links: Links = field(default_factory=dict)
    # The indexes of cards that are there, and did not say who they are.
    silent: frozenset[int] = frozenset()


class CardSource(Protocol):
    async def scan(self) -> Scan: ...


def cards_to_offer(scan: Scan, before: Sequence[Card], settings: AgentSettings) -> tuple[Card, ...]:
    """A card that the scan missed stays, as unhealthy, because pods may still be charged to it."""
    cards = {gpu.id: _card(gpu, settings) for gpu in scan.gpus}
    lost = [replace(card, healthy=False) for card in before if card.id not in cards]
    return tuple(sorted([*cards.values(), *lost][:MAX_CARDS], key=lambda card: (card.index, card.id)))


def _card(gpu: Gpu, settings: AgentSettings) -> Card:
    return Card(
        id=gpu.id,
        vendor=VENDOR,
        index=gpu.index,
        slots=settings.device_split_count,
        memory=int(gpu.memory * settings.device_memory_scaling),
        cores=round(100 * settings.device_core_scaling),
        type=gpu.type if gpu.type.startswith(VENDOR) else f"{VENDOR}-{gpu.type}",
        numa=gpu.numa,
        mode="hami-core",
        healthy=gpu.healthy,
        cordoned=False,
    )


def write_registration(cards: Sequence[Card]) -> str:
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
    entries = [{"uuid": card, "score": peers} for card, peers in sorted(links.items()) if peers]
    return msgspec.json.encode(entries, order="sorted").decode() if entries else None
