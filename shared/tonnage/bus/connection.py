"""A connection to NATS that outlasts the server's absences."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, Client, Srv
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import AuthorizationError, ConnectionReconnectingError, OutboundBufferLimitError
from nats.errors import Error as NatsError

from tonnage.bus.addresses import addresses_of
from tonnage.bus.direct_client import DirectClient
from tonnage.runtime.cancellation import cancellable
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.rotation import previous_value
from tonnage.runtime.settings import NatsSettings

log = structlog.get_logger()

# The type of `connect`, which takes the settings and the service's name.
ConnectNats = Callable[[NatsSettings, str], AbstractAsyncContextManager[Client]]

_REFUSED = "authorization violation"

_SUCCESSOR_CHECK_SECONDS = 10.0
_DIAL_SECONDS = 2.0


class NotConnected(NatsError):
    """A message could not be published, because the client is not connected."""

    def __str__(self) -> str:
        return "the connection to NATS is lost"


class _Client(DirectClient):
    """nats-py's client, with the changes that a long-running service needs.

    Some overrides reach into nats-py's private parts. Each has a test on a real server.
    """

    def __init__(self, settings: NatsSettings) -> None:
        super().__init__()
        self._settings = settings
        self._refused_password: str | None = None

    async def subscribe(  # type: ignore[override]
        self,
        subject: str,
        queue: str = "",
        cb: Callable[[Msg], Awaitable[None]] | None = None,
        **options: Any,
    ) -> Subscription:
        """Subscribe, but ignore any request whose reply would pass for a message of this service's own.

        A reply is sent under the service's permissions, to whichever subject the requester names. An
        inbox takes no requests, and a stream's messages arrive there with a subject for acknowledging them.
        """
        if subject.startswith("_INBOX."):
            return await super().subscribe(subject, queue, cb, **options)

        async def screened(message: Msg) -> None:
            if cb is not None and not message.reply.startswith(("tonnage.", "$")):
                await cb(message)

        return await super().subscribe(subject, queue, cb and screened, **options)

    async def publish(self, *arguments: Any, **options: Any) -> None:
        """Publish a message, or raise `NotConnected`.

        Nothing is buffered while disconnected, which nats-py reports as a buffer that is full.
        """
        try:
            await super().publish(*arguments, **options)
        except OutboundBufferLimitError:
            raise NotConnected from None

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """Wait until the server has all that was sent.

        That takes two pings, because nats-py's ping overtakes what is buffered.
        """
        await super().flush(timeout)
        await super().flush(timeout)

    def hang_up(self) -> None:
        """Close the socket at once. Under TLS, an orderly close waits half a minute for a silent server."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()

    async def _connect_to_server(self, s: Srv) -> None:
        """Dial the name's addresses in turn. The certificate is still checked against the name."""
        s.last_attempt = time.monotonic()
        addresses = await addresses_of(s.uri.hostname or "")
        *others, last = (
            replace(s, uri=s.uri._replace(netloc=_netloc(address, s.uri.port))) for address in addresses
        )
        for server in others:
            with suppress(OSError):
                return await super()._connect_to_server(server)
        return await super()._connect_to_server(last)

    async def _attempt_reconnect(self) -> None:
        """Drop the old socket and fail the requests that are under way, and then reconnect."""
        self.hang_up()
        # Requests that are under way would otherwise wait out their timeouts.
        for reply in self._resp_map.values():
            if not reply.done():
                reply.set_exception(ConnectionReconnectingError())
        await super()._attempt_reconnect()

    async def _process_connect_init(self) -> None:
        """Log in, reading the password and the CAs again, since both are renewed while the service runs."""
        try:
            login = credentials(self._settings)
        except SettingsError as error:
            log.warning("keeping the old NATS credentials", error=str(error))
        else:
            # During a renewal the server may still want the old password, so the two are tried in turn.
            if login["password"] == self._refused_password:
                login["password"] = previous_value(self._settings.password_file) or login["password"]
            self.options |= login
        try:
            await super()._process_connect_init()
        except NatsError as error:
            if _REFUSED in str(error).lower():
                self._refused_password = self.options["password"]
            raise

    async def _process_err(self, err_msg: str) -> None:
        """Reconnect when the server drops the client for a replaced password. nats-py would not try again."""
        if _REFUSED in err_msg:
            self._refused_password = self.options["password"]
            await self._process_op_err(AuthorizationError())
        else:
            await super()._process_err(err_msg)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        """Drop a message whose subject or headers nats-py cannot parse. It would otherwise stop reading."""
        try:
            await super()._process_msg(sid, subject, reply, data, headers)
        except (ValueError, IndexError):
            await self._error_cb(NatsError("a message with a malformed subject or header was dropped"))


def _netloc(address: str, port: int | None) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def credentials(settings: NatsSettings) -> dict[str, Any]:
    """Return the user, password and TLS context, as arguments to nats-py's `connect`."""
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
    """Return the URLs in `nats.url`. Unlike NATS's other clients, nats-py does not split a list at commas."""
    urls = settings.url.split(",")
    # The setting's own pattern checks only the first. A WebSocket cannot be dialled by address.
    if any(url.lower().startswith(("ws://", "wss://")) for url in urls):
        raise SettingsError("nats.url: WebSocket is not supported; start each URL with nats:// or tls://")
    try:
        Client().set_server_pool(urls)
    except NatsError as error:
        raise SettingsError(f"nats.url: {str(error).removeprefix('nats: ')}") from error
    return urls


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Return False for the harmless warning that asyncio gives whenever NATS closes a connection under TLS.

    nats-py upgrades to TLS with a stream protocol that is never told so, and that asks to stay half open.
    """
    return not str(record.msg).startswith("returning true from eof_received()")


async def _ignore(_error: Exception) -> None:
    """Ignore an error of a connection whose failure changes nothing."""


async def _has_successor(client: _Client, settings: NatsSettings) -> bool:
    """Return whether the client's address now leads to another server of the same name.

    A NATS pod is replaced when its node is lost. If the node comes back with the old server still running,
    the clients that never left it would stay apart from the rest.
    """
    ours, url, probe = dict(client._server_info), client.connected_url, _Client(settings)
    probe._refused_password = client._refused_password
    if url is None or "cluster" in ours:
        return False
    try:
        with cancellable():
            async with asyncio.timeout(_DIAL_SECONDS):
                await probe.connect(
                    url.geturl(), allow_reconnect=False, error_cb=_ignore, **credentials(settings)
                )
    except (NatsError, OSError, SettingsError):
        return False
    finally:
        probe.hang_up()
        await _close(probe)
    theirs = probe._server_info
    same_name = theirs.get("server_name") == ours.get("server_name")
    return same_name and theirs.get("server_id") != client._server_info.get("server_id")


async def _close(client: _Client) -> None:
    """Close a client in any state. One that is halfway through reconnecting would otherwise carry on."""
    try:
        with cancellable(), suppress(TimeoutError, NatsError, OSError, RuntimeError):
            async with asyncio.timeout(1):
                await client.close()
    finally:
        client.hang_up()


@asynccontextmanager
async def connect(settings: NatsSettings, service: str) -> AsyncIterator[Client]:
    """Yield a client that connects, and reconnects, in the background.

    It is yielded at once, so that a service can report that it is waiting for NATS.
    """
    client, servers, options = _Client(settings), _servers(settings), credentials(settings)
    logging.getLogger("asyncio").addFilter(_is_worth_logging)
    last_error = ""

    async def on_error(error: Exception) -> None:
        nonlocal last_error
        # Reconnection fails the same way several times a second.
        if repr(error) != last_error:
            last_error = repr(error)
            log.warning("NATS error" if client.is_connected else "cannot reach NATS", error=last_error)

    async def on_disconnected() -> None:
        if not client.is_closed:
            log.warning("lost the connection to NATS; trying again until it is back")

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
                # One prefix for each service, so that the server can keep its replies from the others.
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
                disconnected_cb=on_disconnected,
                reconnected_cb=on_connected,
                closed_cb=on_closed,
                **options,
            )
        await on_connected()
        while not closed.is_set():
            try:
                async with asyncio.timeout(_SUCCESSOR_CHECK_SECONDS):
                    await closed.wait()
            except TimeoutError:
                if await _has_successor(client, settings):
                    log.warning("this NATS server has been replaced; moving to its successor")
                    await client.force_reconnect()
        raise ConnectionError(f"NATS closed the connection for good: {client.last_error}")

    closed = asyncio.Event()
    try:
        async with asyncio.TaskGroup() as group:
            keeper = group.create_task(keep_open(), name="nats")
            yield client
            keeper.cancel()
    finally:
        await _close(client)


async def until_connected(client: Client) -> None:
    """Wait until the client is connected."""
    while not client.is_connected:  # noqa: ASYNC110 (the client has no event for this)
        await asyncio.sleep(0.05)
