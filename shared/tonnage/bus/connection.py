"""A connection to NATS that outlasts the server's absences."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from tonnage.runtime.cancellation import cancellable
from tonnage.runtime.settings import NatsSettings, SettingsError

log = structlog.get_logger()


class _Client(Client):
    async def subscribe(  # type: ignore[override]
        self,
        subject: str,
        queue: str = "",
        cb: Callable[[Msg], Awaitable[None]] | None = None,
        **options: Any,
    ) -> Subscription:
        """Ignores a request whose reply would pass, under our permissions, for a message of our own."""

        async def screened(message: Msg) -> None:
            if cb is not None and not message.reply.startswith(("tonnage.", "$")):
                await cb(message)

        return await super().subscribe(subject, queue, cb and screened, **options)


def credentials(settings: NatsSettings) -> dict[str, Any]:
    """As arguments to nats-py's `connect`."""
    options: dict[str, Any] = {"user": settings.user or None, "password": settings.password or None}
    if settings.ca_file:
        try:
            options["tls"] = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise SettingsError(f"nats.caFile {settings.ca_file!r}: {error.strerror}") from error
    return options


@asynccontextmanager
async def connect(settings: NatsSettings, service: str) -> AsyncIterator[Client]:
    """Yields at once and connects in the background, so a service can report that it is waiting."""
    client, options = _Client(), credentials(settings)
    last_error = ""

    async def on_error(error: Exception) -> None:
        nonlocal last_error
        # Reconnection fails the same way several times a second.
        if repr(error) != last_error:
            last_error = repr(error)
            log.warning("NATS error", error=last_error)

    async def on_connected() -> None:
        nonlocal last_error
        last_error = ""
        log.info("connected to NATS")

    async def on_closed() -> None:
        closed.set()

    async def keep_open() -> None:
        with cancellable():
            await client.connect(
                settings.url,
                # Its own, so that the server can keep each service's replies from the others.
                inbox_prefix=f"_INBOX.tonnage.{service}",
                name=f"tonnage-{service}",
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                ping_interval=5,
                # Otherwise requests are kept while it reconnects, and sent long after anyone wants them.
                pending_size=0,
                error_cb=on_error,
                reconnected_cb=on_connected,
                closed_cb=on_closed,
                **options,
            )
        await on_connected()
        await closed.wait()
        raise ConnectionError(f"NATS closed the connection for good: {client.last_error}")

    closed = asyncio.Event()
    try:
        async with asyncio.TaskGroup() as group:
            keeper = group.create_task(keep_open(), name="nats")
            yield client
            keeper.cancel()
    finally:
        if client.is_connected or client.is_reconnecting:
            with suppress(TimeoutError, NatsError, OSError):
                await asyncio.wait_for(client.close(), 1)


async def until_connected(client: Client) -> None:
    while not client.is_connected:  # noqa: ASYNC110 (the client has no event for this)
        await asyncio.sleep(0.05)
