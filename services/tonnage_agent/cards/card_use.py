"""What the driver says about the use of one card."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class ProcessUse:
    """One process's use of a card."""

    pod: str | None  # its pod's UID, or None if it has none or the agent cannot tell
    memory: int | None = 0  # in bytes; None if the driver does not tell
    cores: float = 0  # in percent of the card
    busy: bool = False  # it has used the cores, the memory bus or a video engine


@dataclass(frozen=True, slots=True)
class CardUse:
    """One card's use since it was last read. None stands for whatever the driver does not tell."""

    memory: int | None = None  # in bytes, with those that the driver keeps for itself
    reserved: int = 0  # those that it keeps
    cores: float | None = None  # in percent
    memory_bus: float | None = None  # in percent
    busy: bool | None = None  # anything has run on it
    processes: tuple[ProcessUse, ...] = ()
    # Whether every process of the node is certain to be listed, with its pod.
    lists_all: bool = False


class UseSource(Protocol):
    """Where the cards' use is read from: the driver, or a file."""

    async def use(self, cards: Collection[str]) -> Mapping[str, CardUse]:
        """Return the use of those of `cards` that answer in time."""
