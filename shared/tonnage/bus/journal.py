"""The writer's end of the journal. Every append proves that no other writer has begun."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn
from uuid import uuid4

import msgspec
import structlog
from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.js import api
from nats.js.errors import NotFoundError

from tonnage.accounts.changes import Change
from tonnage.api import subjects
from tonnage.api.events import Event
from tonnage.api.feed import HEARTBEAT_SECONDS, Batch
from tonnage.bus import fence
from tonnage.bus.fence import Fenced
from tonnage.runtime.cancellation import cancellable
from tonnage.runtime.clock import timestamp

log = structlog.get_logger()

_TIMEOUT = 5.0
# A stream that is electing a leader does not answer, then or later, so it is better to ask again.
_MANAGEMENT_TIMEOUT = 1.0
# An append costs more than a reservation does, so those that nobody waits for are kept this far apart.
_LINGER_SECONDS = 0.02
_BATCH_BYTES = 256 << 10
_MAX_PENDING = 250_000


class Journal:
    """One term's appends to the stream from which replicas learn the ledger's changes.

    `epoch` identifies the term, and `version` counts the changes added during it. `open` and `run` raise
    `Fenced` as soon as there may be another writer.
    """

    def __init__(self, client: Client, holds_lease: Callable[[], bool] = lambda: True) -> None:
        self.epoch = 0
        self.version = 0
        self._client = client
        self._holds_lease = holds_lease
        self._reconnects = client.stats["reconnects"]
        self._stream = client.jetstream(timeout=_MANAGEMENT_TIMEOUT)
        self._sequence = 0
        self._subject = subjects.JOURNAL_APPEND.replace("*", uuid4().hex)
        self._pending: deque[Change | Event] = deque()
        self._added = 0
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._wake = asyncio.Event()
        self._awaited = asyncio.Event()

    async def open(self, replicas: int) -> None:
        """Append an epoch marker, after which no earlier writer can append. Missing streams are created."""
        try:
            with cancellable():
                await self._ensure_stream(_events_stream(replicas))
                self._sequence = (await self._ensure_stream(_journal_stream(replicas))).state.last_seq
        except (NatsError, TimeoutError) as error:
            raise Fenced(f"the journal cannot be opened: {error}") from error
        await self._append([], 0)
        # Random, since the sequence starts again when the stream is lost. It fits a JSON number.
        self.epoch = (uuid4().int >> 80) + 1

    def add(self, changes: list[Change], events: Iterable[Event]) -> None:
        """Queue changes for the next append, and events to be published once that has succeeded."""
        before = len(self._pending)
        self._pending += changes
        self._pending += events
        self._added += len(self._pending) - before
        self.version += len(changes)
        if self._pending:
            self._wake.set()

    async def confirm(self) -> None:
        """Wait until an append that began after this call is acknowledged, with all that was added before it.

        That proves that this was still the only writer after the caller made its decision.
        """
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((self._added, waiter))
        self._wake.set()
        self._awaited.set()
        await waiter

    async def run(self) -> None:
        """Append one batch at a time until fenced.

        What is added during an append forms the next batch. With nothing to send, an empty batch goes out as
        a heartbeat.
        """
        sent = 0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._wake.wait()
            if len(self._pending) > _MAX_PENDING:
                raise Fenced("the journal has fallen too far behind")
            changes, events = self._take_batch()
            if drained := not self._pending:
                self._wake.clear()
                self._awaited.clear()
            covered = []
            while self._waiters and self._waiters[0][0] <= self._added - len(self._pending):
                covered.append(self._waiters.popleft()[1])
            sent += len(changes)
            await self._append(changes, sent)
            for waiter in covered:
                if not waiter.done():
                    waiter.set_result(None)
            await self._publish_events(events)
            if drained:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await self._awaited.wait()

    def _take_batch(self) -> tuple[list[msgspec.Raw], list[Event]]:
        changes: list[msgspec.Raw] = []
        events: list[Event] = []
        size = 0
        while self._pending and size < _BATCH_BYTES:
            item = self._pending.popleft()
            if isinstance(item, Event):
                events.append(item)
            else:
                changes.append(msgspec.Raw(msgspec.json.encode(item)))
                size += len(changes[-1])
        return changes, events

    async def _append(self, changes: list[msgspec.Raw], version: int) -> None:
        """Append one batch behind the fence, or raise `Fenced`."""
        headers = {"Nats-Msg-Id": uuid4().hex, **fence.expect_last_in_stream(self._sequence)}
        # The marker that opens a term is the first message on the term's subject.
        if self.epoch:
            headers |= fence.expect_last_on_subject(self._sequence)
        payload = msgspec.json.encode(Batch(self.epoch, version, changes))  # type: ignore[arg-type]
        self._sequence = await self._send(payload, headers)

    async def _send(self, payload: bytes, headers: dict[str, str]) -> int:
        """Send an append, and return its sequence once that proves that this is still the only writer."""
        try:
            with cancellable():
                ack = await self._stream.publish(self._subject, payload, _TIMEOUT, headers=headers)
        except (NatsError, TimeoutError) as error:
            return self._end_term_after_failure(error)
        if ack.duplicate:
            raise Fenced("an append was taken for a duplicate")
        self._check_never_reconnected()
        self._check_lease()
        return ack.seq

    def _end_term_after_failure(self, error: Exception) -> NoReturn:
        """Raise `Fenced`. The fence may have refused the append, even if only a timeout shows."""
        raise Fenced(f"an append failed: {error}") from error

    def _check_never_reconnected(self) -> None:
        """Raise `Fenced` if the connection has broken during this term.

        A restarted stream that has lost a later writer's appends, and no more, would let ours through again.
        """
        if self._client.stats["reconnects"] != self._reconnects:
            raise Fenced("NATS was away, and may have forgotten a later writer")

    def _check_lease(self) -> None:
        """Raise `Fenced` if the lease has lapsed, since the stream may have lost a later writer's appends."""
        if not self._holds_lease():
            raise Fenced("the lease has lapsed, so there may have been a later writer")

    async def _publish_events(self, events: list[Event]) -> None:
        time = timestamp("milliseconds") if events else ""
        try:
            for event in events:
                payload = msgspec.json.encode(msgspec.structs.replace(event, time=time))
                await self._client.publish(f"{subjects.EVENTS}.{event.event}", payload)
        except NatsError as error:
            raise Fenced(f"an event was not published: {error}") from error

    async def _ensure_stream(self, config: api.StreamConfig) -> api.StreamInfo:
        """Create a stream, or add copies to one that exists. An operator's changes to its limits are kept."""
        try:
            info = await self._stream.stream_info(str(config.name))
        except NotFoundError:
            return await self._stream.add_stream(config)
        if (info.config.num_replicas or 1) < (config.num_replicas or 1):
            try:
                await self._stream.update_stream(info.config, num_replicas=config.num_replicas)
            except NatsError as error:
                log.warning("a stream has too few copies", stream=config.name, error=str(error))
        return info


def _journal_stream(replicas: int) -> api.StreamConfig:
    return api.StreamConfig(
        name=subjects.JOURNAL_STREAM,
        subjects=[subjects.JOURNAL_APPEND],
        # Only appends that passed the fence are repeated here, so replicas never hear a deposed writer.
        republish=api.RePublish(src=subjects.JOURNAL_APPEND, dest=subjects.JOURNAL_FEED.replace("*", "$1")),
        max_msgs=10_000,
        max_bytes=64 << 20,
        duplicate_window=10,
        num_replicas=replicas,
    )


def _events_stream(replicas: int) -> api.StreamConfig:
    return api.StreamConfig(
        name=subjects.EVENTS_STREAM,
        subjects=[f"{subjects.EVENTS}.>"],
        # An acknowledgement goes wherever its publisher asks, which could be the journal.
        no_ack=True,
        max_age=24 * 3600,
        max_bytes=128 << 20,
        num_replicas=replicas,
    )
