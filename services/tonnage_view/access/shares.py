"""Limits the requests that each party has in progress, so that none can starve the others."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tonnage_view.routing import Failure


@dataclass(slots=True)
class _Party:
    running: asyncio.Semaphore
    requests: int = 0


class Shares:
    """Lets each party run `running` requests at once, with the rest of its `each` waiting their turn.

    Once there are `total` requests, only a party that has none is let in, up to twice that number.
    """

    def __init__(self, *, running: int, each: int, total: int) -> None:
        self._running, self._each, self._total = running, each, total
        self._parties: dict[str, _Party] = {}
        self._requests = 0

    @asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        """Run the block as one of the party's requests, or raise a 429 if there are too many."""
        party = self._parties.get(name) or _Party(asyncio.Semaphore(self._running))
        if party.requests >= self._each:
            raise Failure(429, f"you already have {self._each} requests in progress")
        if self._requests >= (self._total if party.requests else 2 * self._total):
            raise Failure(429, "the view has too many requests in progress")
        self._parties[name] = party
        party.requests += 1
        self._requests += 1
        try:
            async with party.running:
                yield
        finally:
            self._requests -= 1
            party.requests -= 1
            if not party.requests:
                del self._parties[name]
