"""Keeps the newest events in memory, so that no caller's search or wait costs NATS more than one request."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import aclosing
from itertools import takewhile
from typing import NamedTuple

import structlog
from nats.aio.client import Client
from nats.errors import Error as NatsError

from tonnage.bus.connection import until_connected
from tonnage.bus.rpc import Unavailable
from tonnage.inquiry.event_stream import EventStream, StreamPosition
from tonnage.views.events import EventKeys, read_keys

log = structlog.get_logger()

# About 45 MiB of memory, and a second to load.
MOST_EVENTS, _MOST_BYTES = 50_000, 24 << 20
_RETRY_SECONDS = 1.0
_CATCH_UP_SECONDS = 10.0
_LOOK_SECONDS = 0.02


class KeptEvent(NamedTuple):
    """One event of the stream."""

    sequence: int
    keys: EventKeys
    content: bytes


class RecentEvents:
    """A copy of the end of the stream of events."""

    def __init__(self, client: Client) -> None:
        self._client, self._stream = client, EventStream(client)
        self._kept, self._bytes = deque[KeptEvent](), 0
        self._read = StreamPosition(None, 0)
        # Every event after this position is kept.
        self._start = StreamPosition(None, 0)

    async def run(self) -> None:
        """Follow the stream until cancelled."""
        last_error = ""
        while True:
            await until_connected(self._client)
            try:
                await self._follow()
            except (Unavailable, NatsError, TimeoutError) as error:
                if str(error) != last_error:
                    last_error = str(error)
                    log.info("cannot follow the events", error=last_error)
            await asyncio.sleep(_RETRY_SECONDS)

    @property
    def end(self) -> StreamPosition:
        """The position of the newest event that has been read."""
        return StreamPosition(self._read.created, self._read.sequence)

    async def catch_up(self) -> StreamPosition:
        """Wait until the copy has all that the stream has now, and return where the stream begins."""
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                start, end = await self._stream.ends()
                while not self._has_read(start, end):  # noqa: ASYNC110
                    await asyncio.sleep(_LOOK_SECONDS)
        except (NatsError, TimeoutError) as error:
            raise Unavailable("the events cannot be read now; check NATS") from error
        return start

    def newest_first(self, after: StreamPosition) -> Iterator[KeptEvent]:
        """Yield the kept events that follow a position. Do not keep the iterator across an `await`."""
        if self._read.created != self._start.created:
            return iter(())  # The stream was made again, and is still empty.
        sequence = after.sequence if after.created == self._start.created else 0
        return takewhile(lambda event: event.sequence > sequence, reversed(self._kept))

    def has_all(self, after: StreamPosition) -> bool:
        """Return whether every event that follows a position is kept."""
        return after.created != self._start.created or after.sequence >= self._start.sequence

    def _has_read(self, start: StreamPosition, end: StreamPosition) -> bool:
        return self._read.created == end.created and (start == end or self._read.sequence >= end.sequence)

    async def _follow(self) -> None:
        _, end = await self._stream.ends()
        if end.created != self._read.created or end.sequence - self._read.sequence > MOST_EVENTS:
            self._read = StreamPosition(end.created, max(end.sequence - MOST_EVENTS, 0))
            self._begin_at(self._read.sequence)
        async with aclosing(self._stream.follow(self._read, lambda: None)) as contents:
            async for content in contents:
                self._keep(content)

    def _begin_at(self, sequence: int) -> None:
        self._kept, self._bytes = deque(), 0
        self._start = StreamPosition(self._read.created, sequence)

    def _keep(self, content: bytes) -> None:
        # The stream was made again, or has lost its end.
        if self._read.created != self._start.created or (
            self._kept and self._read.sequence <= self._kept[-1].sequence
        ):
            self._begin_at(0)
        if keys := read_keys(content):
            self._kept.append(KeptEvent(self._read.sequence, keys, content))
            self._bytes += len(content)
        while len(self._kept) > MOST_EVENTS or self._bytes > _MOST_BYTES:
            dropped = self._kept.popleft()
            self._bytes -= len(dropped.content)
            self._start.sequence = dropped.sequence
