"""Calls that may never return, as a driver's do when a card hangs."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from tonnage.runtime.threads import in_thread

T = TypeVar("T")


class BlockingCalls:
    """One thread at most for each name, so a hung call holds up no other. A pool would block the exit."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._busy: set[str] = set()

    async def call(self, name: str, function: Callable[[], T]) -> T:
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
