"""Makes calls that may never return, as a driver's do when a card hangs."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tonnage.runtime.threads import in_thread

T = TypeVar("T")


class BlockingCalls:
    """Runs blocking functions in threads, with a deadline of `seconds`.

    Each name has at most one thread, so a hung call holds up no other and threads do not pile up. A thread
    pool would block the process's exit.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._busy: set[str] = set()

    async def call(self, name: str, function: Callable[[], T]) -> T:
        """Return the result of `function`.

        Raises `TimeoutError` at the deadline, or at once if the last call with this name has not returned.
        """
        if name in self._busy:
            raise TimeoutError(f"{name} has still not answered")
        self._busy.add(name)

        def work() -> T:
            try:
                return function()
            finally:
                self._busy.discard(name)

        try:
            async with asyncio.timeout(self._seconds):
                return await in_thread(work, name)
        except TimeoutError:
            raise TimeoutError(f"{name} did not answer in {self._seconds:g} s") from None
