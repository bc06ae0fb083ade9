"""Reads cards from a YAML file, to try the agent on a node that has no real ones."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from tonnage.model import patterns
from tonnage.model.devices import MAX_CARDS, MAX_MEMORY
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.yaml_reader import load_yaml
from tonnage_agent.cards.blocking_calls import BlockingCalls
from tonnage_agent.cards.scan import Gpu, Scan
from tonnage_agent.errors import ScanFailed


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    # With a slot's suffix, it must fit the kubelet's 63 characters.
    id: Annotated[str, patterns.DEVICE_ID, Meta(max_length=59)]
    memory: Annotated[int, Meta(ge=1, le=MAX_MEMORY)]
    numa: Annotated[int, Meta(ge=-1, le=1023)] = 0
    type: Annotated[str, Meta(min_length=1, max_length=96)] = "NVIDIA GPU"
    healthy: bool = True
    minor: Annotated[int, Meta(ge=0, le=255)] | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    cards: Annotated[list[_Entry], Meta(max_length=MAX_CARDS)]


class InventoryFile:
    """The `CardSource` that reads `agent.inventoryFile` afresh at each scan."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._calls = BlockingCalls(5)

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

    def _read(self) -> Scan:
        entries = msgspec.convert(load_yaml(Path(self._path)), _File).cards
        ids = [entry.id for entry in entries]
        if twice := next((id_ for id_ in ids if ids.count(id_) > 1), None):
            raise ValueError(f"it lists {twice} twice")
        return Scan(
            [
                Gpu(e.id, i, e.memory, e.type, e.numa, e.healthy, minor=i if e.minor is None else e.minor)
                for i, e in enumerate(entries)
            ]
        )
