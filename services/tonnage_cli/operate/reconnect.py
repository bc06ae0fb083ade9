"""Keeps a command that watches going through takeovers, restarts and expired credentials."""

import asyncio
from collections.abc import Awaitable, Callable

from tonnage.runtime.errors import SettingsError
from tonnage_cli.errors import CommandError
from tonnage_cli.options import Target, printable
from tonnage_cli.remote import Remote, reach
from tonnage_cli.terminal import err

_LONGEST_PAUSE = 4.0


class Reconnector:
    def __init__(self, on_trouble: Callable[[str], None] | None = None) -> None:
        self._on_trouble = on_trouble or _warn
        self._has_worked = False
        self._trouble = ""
        self._pause = 0.25

    def worked(self) -> None:
        self._has_worked, self._trouble, self._pause = True, "", 0.25

    async def run(self, target: Target, work: Callable[[Remote], Awaitable[None]]) -> None:
        """Until it has `worked` once, a failure ends it: the options are then likely to be wrong."""
        while True:
            try:
                async with reach(target) as remote:
                    return await work(remote)
            except (CommandError, SettingsError) as error:
                if not self._has_worked:
                    raise
                if str(error) != self._trouble:
                    self._trouble = str(error)
                    self._on_trouble(f"{error}; trying again")
            await asyncio.sleep(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)


def _warn(trouble: str) -> None:
    err.print(f"warning: {printable(trouble)}")
