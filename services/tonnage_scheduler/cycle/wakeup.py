"""Decides when the next scheduling cycle is due."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from math import inf

from tonnage_scheduler.clock import loop_time

# Most changes that kube-scheduler's rules see help nobody, so they are looked at together.
_BATCH_SECONDS = 0.5
_MIN_WAIT_SECONDS = 0.001
# Callers may wait for cycles for this long at a stretch, and after that for only this share of the time.
_CALLERS_BURST_SECONDS = 1.0
_CALLERS_SHARE = 0.1


@dataclass
class Wakeup:
    """Collects the reasons to run another cycle."""

    has_run: bool = False
    _due_at: float = 0
    # When the callers' waits so far will have been paid off, at their share of the time.
    _paid_at: float = 0
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _next_ended: asyncio.Event = field(default_factory=asyncio.Event)

    def now(self) -> None:
        """Ask for a cycle as soon as possible."""
        self.within(0)

    def soon(self) -> None:
        """Ask for a cycle, which may wait for more changes."""
        self.within(_BATCH_SECONDS)

    def within(self, seconds: float) -> None:
        """Ask for a cycle in so many seconds at the latest."""
        if (due_at := loop_time() + seconds) < self._due_at:
            self._due_at = due_at
            self._changed.set()

    async def until_run(self, timeout: float) -> None:
        """Ask for a cycle, and wait up to `timeout` seconds for it to end, within `caller_waits`."""
        self.now()
        with self.caller_waits(timeout) as seconds, suppress(TimeoutError):
            if seconds:
                async with asyncio.timeout(seconds):
                    await self._next_ended.wait()

    @contextmanager
    def caller_waits(self, timeout: float) -> Iterator[float]:
        """Give the seconds for which a filter may wait in the block: `timeout`, or 0 if filters waited much.

        kube-scheduler filters one pod at a time, so a burst of such waits would hold up every other pod.
        """
        if (self._paid_at - (began := loop_time())) * _CALLERS_SHARE > _CALLERS_BURST_SECONDS:
            yield 0
        else:
            yield timeout
            self._paid_at = max(self._paid_at, began) + (loop_time() - began) / _CALLERS_SHARE

    @asynccontextmanager
    async def next_cycle(self) -> AsyncIterator[None]:
        """Wait until a cycle is due, which the block then runs."""
        while (seconds := self._due_at - loop_time()) > 0:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == inf else max(seconds, _MIN_WAIT_SECONDS)):
                    await self._changed.wait()
        ended, self._next_ended, self._due_at = self._next_ended, asyncio.Event(), inf
        yield
        self.has_run = True
        ended.set()
