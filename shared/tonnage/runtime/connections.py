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

# For a handshake, for a header from its first byte, and for a reply that is not being read.
_STALL_SECONDS = 10.0
# Go's clients, Kubernetes' among them, drop an idle connection after 90 s. They do not repeat a POST that
# crosses with the server's close, so the client must be the one to close first. In a burst they open spare
# connections, so one that has yet to carry a request is idle too.
_IDLE_SECONDS = 100.0
_ACCEPTS_AT_ONCE = 16
_RETRY_SECONDS = 0.1

# A context, or a function that returns the one for each new connection.
Tls = ssl.SSLContext | Callable[[], ssl.SSLContext]
# The peer's address, and whether the connection has had a request served.
_Group = tuple[str, bool]


class Connection(asyncio.Protocol):
    """One accepted connection, with a deadline while it waits for its peer.

    It passes every event on to aiohttp's protocol.
    """

    def __init__(self, pool: "Connections", accepted: socket.socket, peer: str, inner: asyncio.Protocol):
        self.group: _Group = peer, False
        self._pool = pool
        self._socket = accepted
        self._inner = inner
        self._transport: asyncio.Transport | None = None
        # On the loop's clock. It moves twice a request, so the timer is set again only to fire sooner.
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        self._idle = False

    def serving(self) -> None:
        """Mark a request as in progress, so that the connection has no deadline and is not displaced."""
        self._idle, self._deadline = False, None
        self._pool.waiting.discard(self)

    def waiting(self, seconds: float | None = None) -> None:
        """Mark the connection as waiting for its peer, and drop it after `seconds` if they are given."""
        self.serving()
        if self in self._pool.open:
            self._pool.waiting.add(self)
            if seconds is not None:
                self._deadline = asyncio.get_running_loop().time() + seconds
                if self._timer is None or self._timer_at > self._deadline:
                    self._set_timer(self._deadline)

    def _set_timer(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_at = asyncio.get_running_loop().call_at(when, self._on_timer), when

    def _on_timer(self) -> None:
        self._timer = None
        if self._deadline is not None and self._deadline > self._timer_at:
            self._set_timer(self._deadline)
        elif self._deadline is not None:
            self.drop()

    def served(self) -> None:
        """Mark the request as finished, and wait for the next one."""
        self.serving()
        self.group = self.group[0], True
        self._become_idle()

    def _become_idle(self) -> None:
        self.waiting(_IDLE_SECONDS)
        self._idle = True

    def drop(self) -> None:
        """Close the connection at once. An orderly close would wait for the peer."""
        self.forget()
        if self._transport is not None:
            self._transport.abort()
        else:
            # asyncio gives out no transport during a handshake. This fails the handshake, which closes it.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def forget(self) -> None:
        """Remove the connection from its pool, and cancel its deadline."""
        self.serving()
        self._pool.open.discard(self)
        if self._timer is not None:
            self._timer.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport, which exists only once any TLS handshake has ended."""
        self._transport = cast(asyncio.Transport, transport)
        self._become_idle()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        """Pass data on. The first bytes of a new request start the short deadline for its header."""
        if self._idle:
            self.waiting(_STALL_SECONDS)
        self._inner.data_received(data)

    def pause_writing(self) -> None:
        """Start the short deadline, because the peer is not reading its reply."""
        if self._idle:
            self.waiting(_STALL_SECONDS)
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        """Go back to the idle deadline, because the peer is reading again."""
        if self._deadline is not None:
            self.served()
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        """Leave the pool, and tell aiohttp that the connection has ended."""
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

    def next_to_drop(self) -> Connection:
        """Return the connection that has waited longest in the largest group."""
        largest = max(self._groups.values(), key=len)
        return next(iter(largest))


class Connections:
    """The open connections of one listener.

    A new connection displaces a waiting one once more than `max_open` are open, or more than `max_waiting`
    wait for their peers.
    """

    def __init__(
        self,
        protocol: Callable[[], asyncio.Protocol],
        tls: Tls | None,
        max_open: int,
        max_waiting: int,
    ) -> None:
        self.open: set[Connection] = set()
        self.waiting = _Waiting()
        self._protocol = protocol
        self._tls = tls
        self._max_open = max_open
        self._max_waiting = max_waiting
        self._handshakes: set[asyncio.Task[None]] = set()

    async def accept(self, listening: socket.socket) -> None:
        """Accept connections on a listening socket until cancelled."""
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
        if len(self.open) > self._max_open or self.waiting.count > self._max_waiting:
            self.waiting.next_to_drop().drop()

    async def _connect(self, connection: Connection, accepted: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls() if callable(self._tls) else self._tls
            )
        except OSError:
            connection.forget()
            accepted.close()
