"""Passes on tenants' questions one at a time, with a rest between them, so that none holds up scheduling."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tonnage_view.access.shares import Shares
from tonnage_view.routing import Failure

# After an answer, the next question waits this many times as long as that answer took.
_REST_FACTOR = 3
_MAX_REST_SECONDS = 10.0
# With the 25 s that an answer may take, this stays within what a command waits.
_WAIT_SECONDS = 12.0


class TenantTurns:
    """One line for all tenants. A namespace has one question in it at a time, so namespaces take turns."""

    def __init__(self) -> None:
        self._namespaces = Shares(running=1, each=16, total=256)
        self._line = asyncio.Lock()
        self._rests_until = 0.0

    @asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[None]:
        """Run the block in the namespace's turn, or raise a 429 if that does not come soon."""
        clock, began = asyncio.get_running_loop().time, None
        try:
            async with (
                asyncio.timeout(_WAIT_SECONDS) as waiting,
                self._namespaces.turn(namespace),
                self._line,
            ):
                await asyncio.sleep(self._rests_until - clock())
                waiting.reschedule(None)
                began = clock()
                try:
                    yield
                finally:
                    self._rests_until = clock() + min(_REST_FACTOR * (clock() - began), _MAX_REST_SECONDS)
        except TimeoutError:
            if began is not None:
                raise
            raise Failure(429, "too many tenants' questions are waiting; try again") from None
