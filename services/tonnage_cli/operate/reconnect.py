"""Keeps a command that watches going through takeovers, restarts and expired credentials."""

import asyncio
from collections.abc import Awaitable, Callable

from tonnage.runtime.errors import SettingsError
from tonnage_cli.errors import CommandError
from tonnage_cli.options import Target, printable
from tonnage_cli.remote import Remote, open_remote
from tonnage_cli.terminal import err

_LONGEST_PAUSE = 4.0


class Reconnector:
    """Runs a command's work again after each failure, and reports each new failure once."""

    def __init__(self, on_error: Callable[[str], None] | None = None) -> None:
        self._on_error = on_error or _warn
        self._has_succeeded = False
        self._last_error = ""
        self._pause = 0.25

    def note_success(self) -> None:
        """Record that the connection works, so that later failures are retried, quickly at first."""
        self._has_succeeded, self._last_error, self._pause = True, "", 0.25

    async def run(self, target: Target, work: Callable[[Remote], Awaitable[None]]) -> None:
        """Run `work` until it returns, with a new connection after each failure.

        A failure before the first `note_success` is raised, since the options are then likely to be wrong.
        """
        while True:
            try:
                async with open_remote(target) as remote:
                    return await work(remote)
            except (CommandError, SettingsError) as error:
                if not self._has_succeeded:
                    raise
                if str(error) != self._last_error:
                    self._last_error = str(error)
                    self._on_error(f"{error}; trying again")
            await asyncio.sleep(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)


def _warn(message: str) -> None:
    err.print(f"warning: {printable(message)}")
