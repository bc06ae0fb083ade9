"""Reads the stream of events, with no more permission than for stream info and an ordered consumer."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.js import api
from nats.js.errors import NotFoundError

from tonnage.api import subjects
from tonnage.bus.rpc import Unavailable
from tonnage.model.errors import Invalid
from tonnage.runtime.cancellation import cancellable

T = TypeVar("T")

_SECONDS = 5
_QUIET_SECONDS = 2
_FIRST_WINDOW = 512


@dataclass
class StreamPosition:
    """The last event that was read. `created` tells the stream from a later one of the same name."""

    created: datetime | None
    sequence: int

    @classmethod
    def of_cursor(cls, cursor: str) -> "StreamPosition":
        """Return the position that a `cursor` stands for, or raise `Invalid`."""
        created, _, sequence = cursor.rpartition("/")
        try:
            return cls(datetime.fromisoformat(created) if created else None, int(sequence))
        except ValueError as error:
            raise Invalid("the cursor is not one that a page gave") from error

    @property
    def cursor(self) -> str:
        """The position as text."""
        return f"{self.created.isoformat() if self.created else ''}/{self.sequence}"


class EventStream:
    """A reader of the JetStream stream in which Tonnage's events are kept."""

    def __init__(self, client: Client) -> None:
        self._streams = client.jetstream(timeout=_SECONDS)

    async def ends(self) -> tuple[StreamPosition, StreamPosition]:
        """Return the position before the stream's first event, and that of its last."""
        info = await self._info()
        last = info.state.last_seq
        before = info.state.first_seq - 1 if info.state.messages else last
        return StreamPosition(info.created, before), StreamPosition(info.created, last)

    async def history(
        self, select: Callable[[bytes], T | None], limit: int
    ) -> tuple[list[T], StreamPosition]:
        """Return the newest `limit` events that `select` accepts, and the position of the stream's end.

        It reads ever larger windows from the end backwards, so recent events are found quickly.
        """
        info, newest = await self._info(), list[T]()
        end, size = info.state.last_seq, max(limit, _FIRST_WINDOW)
        while len(newest) < limit and info.state.messages and end >= info.state.first_seq:
            start, window = max(end - size + 1, info.state.first_seq), deque[T](maxlen=limit - len(newest))
            async with aclosing(self._read_from(start, _SECONDS)) as messages:
                async for sequence, remaining, content in messages:
                    if sequence <= end and (item := select(content)) is not None:
                        window.append(item)
                    if sequence >= end or not remaining:
                        break
                else:
                    raise Unavailable(f"the stream {subjects.EVENTS_STREAM} stopped sending its history")
            newest[:0] = window
            end, size = start - 1, 4 * size
        return newest, StreamPosition(info.created, info.state.last_seq)

    async def follow(
        self, position: StreamPosition, on_alive: Callable[[], None]
    ) -> AsyncGenerator[bytes, None]:
        """Yield each event after `position`, and keep `position` current.

        A stream that was deleted and made again is read from its start. `on_alive` is called whenever the
        stream is found to exist.
        """
        while True:
            info = await self._info()
            on_alive()
            if info.created != position.created or info.state.last_seq < position.sequence:
                position.created, position.sequence = info.created, 0
            async with aclosing(self._read_from(position.sequence + 1, _QUIET_SECONDS, position)) as messages:
                async for position.sequence, _, content in messages:
                    yield content

    async def _read_from(
        self, start: int, timeout: float, position: StreamPosition | None = None
    ) -> AsyncGenerator[tuple[int, int, bytes], None]:
        """Yield each event's sequence number, the number of events after it, and its content.

        It ends after `timeout` seconds of silence, unless `position` is at the stream's end.
        """
        config = api.ConsumerConfig(deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=start)
        # `next_msg` would start two tasks for each message. While this is full, the server holds back.
        inbox: asyncio.Queue[Msg] = asyncio.Queue(_FIRST_WINDOW)
        with cancellable():
            subscription = await self._streams.subscribe(
                f"{subjects.EVENTS}.>",
                stream=subjects.EVENTS_STREAM,
                config=config,
                cb=inbox.put,
                manual_ack=True,
                ordered_consumer=True,
                pending_bytes_limit=64 << 20,
            )
        try:
            while True:
                try:
                    async with asyncio.timeout(timeout if inbox.empty() else None):
                        message = await inbox.get()
                except TimeoutError:
                    if position is None or not _at_end(await self._info(), position):
                        return
                else:
                    metadata = message.metadata
                    yield metadata.sequence.stream, metadata.num_pending, message.data
        finally:
            with suppress(NatsError):
                await subscription.unsubscribe()

    async def _info(self) -> api.StreamInfo:
        try:
            with cancellable():
                return await self._streams.stream_info(subjects.EVENTS_STREAM)
        except NotFoundError as error:
            raise Unavailable(
                f"there is no stream {subjects.EVENTS_STREAM}; accounting makes it when it takes over"
            ) from error


def _at_end(info: api.StreamInfo, position: StreamPosition) -> bool:
    return info.created == position.created and (
        info.state.last_seq == position.sequence or not info.state.messages
    )
