"""Reads the events stream, with nothing but stream info and an ordered consumer."""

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
from tonnage.runtime.cancellation import cancellable
from tonnage_cli.errors import CommandError

T = TypeVar("T")

_SECONDS = 5
_QUIET_SECONDS = 2
_FIRST_WINDOW = 512


@dataclass
class StreamPosition:
    """The last event read, of the stream that was made at that time."""

    created: datetime | None
    sequence: int


class EventStream:
    def __init__(self, client: Client) -> None:
        self._streams = client.jetstream(timeout=_SECONDS)

    async def history(self, pick: Callable[[bytes], T | None], most: int) -> tuple[list[T], StreamPosition]:
        """The newest that `pick` takes. It looks ever further back, so recent ones are found quickly."""
        info, found = await self._info(), list[T]()
        end, size = info.state.last_seq, max(most, _FIRST_WINDOW)
        while len(found) < most and info.state.messages and end >= info.state.first_seq:
            start, window = max(end - size + 1, info.state.first_seq), deque[T](maxlen=most - len(found))
            async with aclosing(self._from(start, _SECONDS)) as messages:
                async for sequence, remaining, content in messages:
                    if sequence <= end and (item := pick(content)) is not None:
                        window.append(item)
                    if sequence >= end or not remaining:
                        break
                else:
                    raise CommandError(f"the stream {subjects.EVENTS_STREAM} stopped sending its history")
            found[:0] = window
            end, size = start - 1, 4 * size
        return found, StreamPosition(info.created, info.state.last_seq)

    async def follow(
        self, place: StreamPosition, on_alive: Callable[[], None]
    ) -> AsyncGenerator[bytes, None]:
        """What comes after `place`, which it keeps current. A new stream is read from its start."""
        while True:
            info = await self._info()
            on_alive()
            if info.created != place.created or info.state.last_seq < place.sequence:
                place.created, place.sequence = info.created, 0
            async with aclosing(self._from(place.sequence + 1, _QUIET_SECONDS, place)) as messages:
                async for place.sequence, _, content in messages:
                    yield content

    async def _from(
        self, start: int, patience: float, place: StreamPosition | None = None
    ) -> AsyncGenerator[tuple[int, int, bytes], None]:
        """Sequence, how many follow, and content. Silence ends it, unless `place` is at the stream's end."""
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
                    async with asyncio.timeout(patience if inbox.empty() else None):
                        message = await inbox.get()
                except TimeoutError:
                    if place is None or not _at_end(await self._info(), place):
                        return
                else:
                    about = message.metadata
                    yield about.sequence.stream, about.num_pending, message.data
        finally:
            with suppress(NatsError):
                await subscription.unsubscribe()

    async def _info(self) -> api.StreamInfo:
        try:
            with cancellable():
                return await self._streams.stream_info(subjects.EVENTS_STREAM)
        except NotFoundError as error:
            raise CommandError(
                f"there is no stream {subjects.EVENTS_STREAM}; accounting makes it when it takes over"
            ) from error


def _at_end(info: api.StreamInfo, place: StreamPosition) -> bool:
    return info.created == place.created and (
        info.state.last_seq == place.sequence or not info.state.messages
    )
