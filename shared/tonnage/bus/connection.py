"""A connection to NATS that outlasts the server's absences."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import structlog
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import ConnectionReconnectingError
from nats.errors import Error as NatsError

from tonnage.runtime.cancellation import cancellable
from tonnage.runtime.settings import NatsSettings, SettingsError

log = structlog.get_logger()


class _Client(Client):
    """Some of this reaches into nats-py. Each override has a test on a real server."""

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

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """nats-py's ping overtakes what is buffered, so only a second one shows that the server has it."""
        await super().flush(timeout)
        await super().flush(timeout)

    def hang_up(self) -> None:
        """An orderly close waits on the server: for half a minute under TLS, if that has gone silent."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()

    async def _attempt_reconnect(self) -> None:
        self.hang_up()
        # Requests that are under way would otherwise wait out their timeouts.
        for reply in self._resp_map.values():
            if not reply.done():
                reply.set_exception(ConnectionReconnectingError())
                reply.exception()  # Nobody awaits one that could not be sent.
        await super()._attempt_reconnect()

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        """The server passes on subjects and headers that nats-py cannot parse, and it would stop reading."""
        try:
            await super()._process_msg(sid, subject, reply, data, headers)
        except (ValueError, IndexError):
            await self._error_cb(NatsError("a message with a malformed subject or header was dropped"))


def credentials(settings: NatsSettings) -> dict[str, Any]:
    """As arguments to nats-py's `connect`."""
    options: dict[str, Any] = {"user": settings.user or None, "password": settings.password or None}
    if settings.password_file:
        try:
            options["password"] = Path(settings.password_file).read_text(errors="replace").strip()
        except OSError as error:
            raise SettingsError(f"nats.passwordFile {settings.password_file!r}: {error.strerror}") from error
    if settings.ca_file:
        try:
            options["tls"] = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise SettingsError(f"nats.caFile {settings.ca_file!r}: {error.strerror}") from error
    return options


def _servers(settings: NatsSettings) -> list[str]:
    """nats-py does not split a list at its commas, as NATS's other clients do."""
    urls = settings.url.split(",")
    try:
        Client().set_server_pool(urls)
    except NatsError as error:
        raise SettingsError(f"nats.url: {str(error).removeprefix('nats: ')}") from error
    return urls


@asynccontextmanager
async def connect(settings: NatsSettings, service: str) -> AsyncIterator[Client]:
    """Yields at once and connects in the background, so a service can report that it is waiting."""
    client, servers, options = _Client(), _servers(settings), credentials(settings)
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
                servers,
                # Its own, so that the server can keep each service's replies from the others.
                inbox_prefix=f"_INBOX.tonnage.{service}",
                name=f"tonnage-{service}",
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                # A server that has lost power is left within four seconds.
                ping_interval=1,
                max_outstanding_pings=3,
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
        # In any state: one that is halfway through reconnecting would go on, and subscribe again.
        try:
            with cancellable(), suppress(TimeoutError, NatsError, OSError, RuntimeError):
                async with asyncio.timeout(1):
                    await client.close()
        finally:
            client.hang_up()


async def until_connected(client: Client) -> None:
    while not client.is_connected:  # noqa: ASYNC110 (the client has no event for this)
        await asyncio.sleep(0.05)
