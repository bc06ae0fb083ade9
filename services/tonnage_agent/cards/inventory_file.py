"""Reads cards from a YAML file, to try the agent on a node that has no real ones."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from tonnage.model import patterns
from tonnage.model.devices import MAX_CARDS, MAX_MEMORY
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.yaml_reader import load_yaml
from tonnage_agent.cards.blocking_calls import BlockingCalls
from tonnage_agent.cards.card_use import CardUse
from tonnage_agent.cards.scan import Gpu, Scan
from tonnage_agent.errors import ScanFailed


class _Entry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    # With a slot's suffix, it must fit the kubelet's 63 characters.
    id: Annotated[str, patterns.DEVICE_ID, Meta(max_length=59)]
    memory: Annotated[int, Meta(ge=1, le=MAX_MEMORY)]
    numa: Annotated[int, Meta(ge=-1, le=1023)] = 0
    type: Annotated[str, Meta(min_length=1, max_length=96)] = "NVIDIA GPU"
    healthy: bool = True
    minor: Annotated[int, Meta(ge=0, le=255)] | None = None
    used_memory: Annotated[int, Meta(ge=0, le=MAX_MEMORY)] | None = None
    used_cores: Annotated[int, Meta(ge=0, le=100)] | None = None

    @property
    def use(self) -> CardUse:
        memory = None if self.used_memory is None else self.used_memory << 20
        return CardUse(
            memory, cores=self.used_cores, busy=None if self.used_cores is None else self.used_cores > 0
        )


class _File(msgspec.Struct, forbid_unknown_fields=True):
    cards: Annotated[list[_Entry], Meta(max_length=MAX_CARDS)]


class InventoryFile:
    """The `CardSource` and `UseSource` that reads `agent.inventoryFile` afresh at each scan."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._calls = BlockingCalls(5)
        self._use: dict[str, CardUse] = {}

    async def scan(self) -> Scan:
        """Return the cards in the file. Raises `ScanFailed` if it cannot be read or is malformed."""
        try:
            return await self._calls.call("the file", self._read)
        except SettingsError as error:
            raise ScanFailed(f"agent.inventoryFile {error}") from error
        except (OSError, ValueError) as error:
            raise ScanFailed(
                f"agent.inventoryFile {self._path!r}: {patterns.describe_decode_error(error)}"
            ) from error

    async def use(self, cards: Collection[str]) -> Mapping[str, CardUse]:
        """Return the use that the file stated at the last scan that could read it."""
        return {card: use for card, use in self._use.items() if card in cards}

    def _read(self) -> Scan:
        entries = msgspec.convert(load_yaml(Path(self._path)), _File).cards
        ids = [entry.id for entry in entries]
        if twice := next((id_ for id_ in ids if ids.count(id_) > 1), None):
            raise ValueError(f"it lists {twice} twice")
        self._use = {entry.id: entry.use for entry in entries}
        return Scan(
            [
                Gpu(e.id, i, e.memory, e.type, e.numa, e.healthy, minor=i if e.minor is None else e.minor)
                for i, e in enumerate(entries)
            ]
        )
