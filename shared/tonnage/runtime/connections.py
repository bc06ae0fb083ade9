"""Accepts a listener's connections, and closes those that keep it waiting.

A connection is either being served or waiting for its peer: for a TLS handshake, a header, a body, the next
request, or for a reply to be read. Only waiting ones have deadlines, and only they are closed to make room.

aiohttp bounds neither their number nor a reply that is not read, and it hears of a TLS connection only after
the handshake. So sockets are accepted here, and then handed to asyncio and aiohttp.
"""

import asyncio
import socket
import ssl
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import structlog

log = structlog.get_logger()

# For a handshake and the first header together, for a later header, and for a reply that is not being read.
_STALL_SECONDS = 10.0
# Go's clients, Kubernetes' among them, drop an idle connection after 90 s. They do not repeat a POST that
# crosses with the server's close, so the client must be the one to close first.
_IDLE_SECONDS = 100.0
_ACCEPTS_AT_ONCE = 16
_RETRY_SECONDS = 0.1

# The peer's address, and whether the connection has had a request served.
_Group = tuple[str, bool]


class Connection(asyncio.Protocol):
    """Passes everything on to aiohttp's protocol, and notes what the peer is being waited for."""

    def __init__(self, pool: "Connections", accepted: socket.socket, peer: str, inner: asyncio.Protocol):
        self.group: _Group = peer, False
        self._pool = pool
        self._socket = accepted
        self._inner = inner
        self._transport: asyncio.Transport | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._idle = False

    def serving(self) -> None:
        """A request is in hand, so the connection has no deadline and does not make way."""
        self._idle = False
        self._pool.waiting.discard(self)
        if self._deadline is not None:
            self._deadline.cancel()

    def waiting(self, seconds: float | None = None) -> None:
        """Without `seconds`, the deadline is the caller's to keep."""
        self.serving()
        if self in self._pool.open:
            self._pool.waiting.add(self)
            if seconds is not None:
                self._deadline = asyncio.get_running_loop().call_later(seconds, self.drop)

    def served(self) -> None:
        self.serving()
        self.group = self.group[0], True
        self.waiting(_IDLE_SECONDS)
        self._idle = True

    def drop(self) -> None:
        """Closes it at once. An orderly close would wait for the peer."""
        self.forget()
        if self._transport is not None:
            self._transport.abort()
        else:
            # asyncio gives out no transport during a handshake. This fails the handshake, which closes it.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def forget(self) -> None:
        self.serving()
        self._pool.open.discard(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._idle:
            self.waiting(_STALL_SECONDS)
        self._inner.data_received(data)

    def pause_writing(self) -> None:
        if self._idle:
            self.waiting(_STALL_SECONDS)
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        if self._deadline is not None and not self._deadline.cancelled():
            self.served()
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.forget()
        self._inner.connection_lost(exc)


class _Waiting:
    """The connections that wait for their peers, grouped so that one party's flood displaces only itself."""

    def __init__(self) -> None:
        self.count = 0
        self._groups: dict[_Group, OrderedDict[Connection, None]] = {}

    def add(self, connection: Connection) -> None:
        self._groups.setdefault(connection.group, OrderedDict())[connection] = None
        self.count += 1

    def discard(self, connection: Connection) -> None:
        group = self._groups.get(connection.group)
        if group is not None and connection in group:
            del group[connection]
            self.count -= 1
            if not group:
                del self._groups[connection.group]

    def first_to_go(self) -> Connection:
        """The one that has waited longest, in the largest group."""
        largest = max(self._groups.values(), key=len)
        return next(iter(largest))


class Connections:
    """Keeps at most `most` open. A new one displaces another once `most_waiting` wait for their peers."""

    def __init__(
        self,
        protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        most: int,
        most_waiting: int,
    ) -> None:
        self.open: set[Connection] = set()
        self.waiting = _Waiting()
        self._protocol = protocol
        self._tls = tls
        self._most = most
        self._most_waiting = most_waiting
        self._handshakes: set[asyncio.Task[None]] = set()

    async def accept(self, listening: socket.socket) -> None:
        """Runs until it is cancelled."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                try:
                    self._admit(*await loop.sock_accept(listening))
                    for _ in range(_ACCEPTS_AT_ONCE - 1):
                        self._admit(*listening.accept())
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:
                    log.warning("cannot accept a connection", error=str(error))
                    await asyncio.sleep(_RETRY_SECONDS)
                await asyncio.sleep(0)
        finally:
            for handshake in self._handshakes:
                handshake.cancel()

    def _admit(self, accepted: socket.socket, address: tuple[str, int]) -> None:
        connection = Connection(self, accepted, address[0], self._protocol())
        self.open.add(connection)
        connection.waiting(_STALL_SECONDS)
        handshake = asyncio.create_task(self._connect(connection, accepted))
        self._handshakes.add(handshake)
        handshake.add_done_callback(self._handshakes.discard)
        if len(self.open) > self._most or self.waiting.count > self._most_waiting:
            self.waiting.first_to_go().drop()

    async def _connect(self, connection: Connection, accepted: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls
            )
        except OSError:
            connection.forget()
            accepted.close()
