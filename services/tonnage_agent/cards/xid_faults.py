"""Remembers the Xid errors, NVIDIA's codes for a card's faults, since the node booted.

The driver reports each error once. They are kept in files, so that a restart of the agent does not put a
faulty card back on offer.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import structlog

from tonnage_agent.files import write_by_rename

log = structlog.get_logger()

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class XidFaults:
    """The recorded faults. Each is a file named `<card>.<Xid>` that holds the boot's id.

    An operator removes the file to offer the card again.
    """

    def __init__(self, plugin_dir: str, ignored_xids: Collection[int]) -> None:
        # The kubelet leaves subfolders alone when it starts.
        self._folder = Path(plugin_dir) / "tonnage-xids.v1"
        self._ignored = ignored_xids
        self._boot = _BOOT_ID.read_text()
        self._unsaved: set[str] = set()

    def add(self, card: str, xid: int) -> None:
        """Record a fault, in memory if its file cannot be written."""
        try:
            write_by_rename(self._folder / f"{card}.{xid}", self._boot)
        except OSError as error:
            log.warning("a card's fault will be forgotten at a restart", card=card, error=str(error))
            self._unsaved.add(f"{card}.{xid}")

    def problems(self) -> dict[str, str]:
        """Return, by the id of each faulty card, what it reported and how to offer it again."""
        names = set(self._unsaved)
        for path in self._folder.glob("*.*"):
            with suppress(FileNotFoundError):
                if path.is_file() and path.read_bytes() == self._boot.encode():
                    names.add(path.name)
        return {
            card: f"it reported Xid {xid}; after resetting it, remove {self._folder}/{card}.{xid}"
            for card, _, xid in (name.rpartition(".") for name in sorted(names))
            if xid.isdecimal() and int(xid) not in self._ignored
        }
