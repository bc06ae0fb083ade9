"""What a scan finds on the node, and the cards that the node then offers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, Card
from tonnage.runtime.agent_settings import AgentSettings

VENDOR = "NVIDIA"
NO_NUMA = -1

# How well two cards are connected, by their ids. Higher is better.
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
    """The result of one scan of the node's cards."""

    gpus: Sequence[Gpu]
    links: Links = field(default_factory=dict)
    # The indexes of cards that the driver counts, but whose details could not be read.
    unresponsive: frozenset[int] = frozenset()


class CardSource(Protocol):
    """Where the node's cards are read from: the driver, or a file."""

    async def scan(self) -> Scan:
        """Return the cards as they are now. Raises `ScanFailed` if nothing is known about any."""


def cards_to_offer(scan: Scan, before: Sequence[Card], settings: AgentSettings) -> tuple[Card, ...]:
    """Return the scan's cards with the slots and scaling of the settings, in index order.

    A card of `before` that the scan missed stays, as unhealthy, because pods may still be charged to it.
    """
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
