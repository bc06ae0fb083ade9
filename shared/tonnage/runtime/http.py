"""A service's HTTP listeners, with its health and metrics routes and its limits on requests."""

import asyncio
import resource
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tonnage.model.patterns import describe_decode_error
from tonnage.runtime.connections import Connection, Connections, Tls
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.scrape import Scrapes, TextMetrics
from tonnage.runtime.section import split_address
from tonnage.runtime.settings import TelemetrySettings

T = TypeVar("T")

# Returns what the service is waiting for, or None when it can do its job.
Readiness = Callable[[], str | None]

# Requests in progress. Each route has its own limit, so that binds cannot keep out filters or probes.
_MAX_REQUESTS = 5000
_MAX_CONNECTIONS = 8192
# Of those, how many may wait for their peers. With TLS, each takes 44 KiB.
MAX_WAITING = 1024
# File descriptors that no listener may take: for the API server, NATS and files.
_OTHER_FILES = 512
_BACKLOG = 4096
# These bound the memory that an unfinished header can take.
_MAX_HEADERS, _MAX_HEADER_BYTES = 32, 4096
# Of all the bodies that one listener has partly read.
_MAX_ARRIVING_BYTES = 256 << 20
_BODY_SECONDS = 10


@dataclass(slots=True)
class _Route:
    in_progress: int = 0


class _PartialBodies:
    """The bytes received so far of each unfinished request body on one listener."""

    def __init__(self) -> None:
        self._sizes: dict[Connection, int] = {}
        self._total = 0

    def add(self, connection: Connection, size: int) -> None:
        """Count `size` more bytes. Past the limit, drop the largest body; for this one, raise a 503."""
        self._sizes[connection] = self._sizes.get(connection, 0) + size
        self._total += size
        if self._total > _MAX_ARRIVING_BYTES:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            if self._sizes[largest] == self._sizes[connection]:
                raise _overloaded()
            self.remove(largest)
            largest.drop()

    def remove(self, connection: Connection) -> None:
        self._total -= self._sizes.pop(connection, 0)


_PARTIAL_BODIES = web.AppKey("partial bodies", _PartialBodies)
_CONNECTION = web.RequestKey("connection", Connection)
_ROUTE = web.RequestKey("route", _Route)


@asynccontextmanager
async def listen(
    address: str,
    telemetry: TelemetrySettings,
    waiting_for: Readiness,
    routes: Iterable[web.RouteDef] = (),
    *,
    max_body: int = 1024,
    max_headers: int = _MAX_HEADERS,
    max_waiting: int = MAX_WAITING,
    tls: Tls | None = None,
    card_metrics: TextMetrics | None = None,
    own_metrics: TextMetrics | None = None,
    also: tuple[str, Iterable[web.RouteDef]] | None = None,
) -> AsyncIterator[None]:
    """Serve `routes`, /healthz, /readyz and /metrics on `address` for as long as the block runs.

    `max_waiting` is how many connections to `address` may be idle or half-sent before one is dropped.
    `card_metrics` adds the series about cards to /metrics, and `own_metrics` others that may name tenants.
    `also` is another address with routes of its own, for callers who must not reach those of the first.
    """

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="OK\n")

    async def readyz(_: web.Request) -> web.Response:
        obstacle = waiting_for()
        return (
            web.Response(text="OK\n")
            if obstacle is None
            else web.Response(status=503, text=f"waiting for {obstacle}\n")
        )

    scrape = Scrapes(telemetry, card_metrics, own_metrics).answer
    common = [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)]
    max_connections = _connections_allowed()
    for_telemetry = max_connections // 8
    for_others = for_telemetry if also else 0
    for_main = max_connections - for_telemetry - for_others
    async with AsyncExitStack() as stack:
        main_sockets = stack.enter_context(_listening_sockets(address))
        await stack.enter_async_context(
            _serving(main_sockets, [*common, *routes], max_body, tls, for_main, max_waiting, max_headers)
        )
        if also:
            other_sockets = stack.enter_context(_listening_sockets(also[0]))
            await stack.enter_async_context(
                _serving(other_sockets, also[1], max_body, None, for_others, MAX_WAITING)
            )
        if telemetry.listen:
            telemetry_sockets = stack.enter_context(_listening_sockets(telemetry.listen))
            await stack.enter_async_context(
                _serving(telemetry_sockets, common, 1024, None, for_telemetry, MAX_WAITING)
            )
        yield


def _connections_allowed() -> int:
    """Return how many connections the process may have, and raise its soft limit on open files to match.

    The soft limit is often only 1,024.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = min(_MAX_CONNECTIONS + _OTHER_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    return max(files - _OTHER_FILES, files // 2)


@contextmanager
def _listening_sockets(address: str) -> Iterator[list[socket.socket]]:
    """Open a listening socket for each address that the host's name has."""
    sockets = []
    with ExitStack() as stack:
        try:
            for listener in _sockets(*split_address(address)):
                stack.enter_context(listener)
                sockets.append(listener)
        except OSError as error:
            raise SettingsError(f"cannot listen on {address}: {error.strerror}") from error
        for listener in sockets:
            listener.setblocking(False)
        yield sockets


def _sockets(host: str, port: int) -> Iterator[socket.socket]:
    """Yield the sockets for a host.

    Either wildcard means both IPv4 and IPv6, because a pod cannot know which it will be given.
    """
    if host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6():
        yield socket.create_server(
            ("::", port), family=socket.AF_INET6, backlog=_BACKLOG, dualstack_ipv6=True
        )
        return
    for family, _, _, _, where in dict.fromkeys(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)):
        yield socket.create_server(where, family=family, backlog=_BACKLOG)


@asynccontextmanager
async def _serving(
    sockets: Sequence[socket.socket],
    routes: Iterable[web.RouteDef],
    max_body: int,
    tls: Tls | None,
    max_connections: int,
    max_waiting: int,
    max_headers: int = _MAX_HEADERS,
) -> AsyncIterator[None]:
    app = web.Application(client_max_size=max_body, middlewares=[_mark_serving])
    app[_PARTIAL_BODIES] = _PartialBodies()
    # However few connections there may be, one route's requests leave some for the others.
    max_requests = min(_MAX_REQUESTS, max_connections * 3 // 4)
    for route in routes:
        app.add_routes([web.route(route.method, route.path, _limited(route, max_requests), **route.kwargs)])
    runner = web.AppRunner(
        app,
        access_log=None,
        # A caller that hangs up has given up, so its handler is cancelled and undoes what it began.
        handler_cancellation=True,
        shutdown_timeout=0.5,
        # None of our callers compresses, so a compressed body is simply a malformed one.
        auto_decompress=False,
        max_headers=max_headers,
        max_field_size=_MAX_HEADER_BYTES,
    )
    await runner.setup()
    connections = Connections(cast(web.Server, runner.server), tls, max_connections, max_waiting)
    accepting = set()
    for listener in sockets:
        accepting.add(asyncio.create_task(connections.accept(listener), name="accept"))
    try:
        yield
    finally:
        for task in accepting:
            task.cancel()
        await asyncio.wait(accepting)
        for listener in sockets:
            listener.close()
        await runner.cleanup()


@web.middleware
async def _mark_serving(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Mark the request's connection as in use while its handler runs."""
    connection = request.transport.get_protocol() if request.transport else None
    # The caller has hung up. Under TLS, the transport loses its protocol before the request loses it.
    if not isinstance(connection, Connection):
        raise web.HTTPRequestTimeout
    request[_CONNECTION] = connection
    connection.serving()
    try:
        return await handler(request)
    finally:
        connection.served()


def _limited(definition: web.RouteDef, max_requests: int) -> Handler:
    route = _Route()

    async def handle(request: web.Request) -> web.StreamResponse:
        if route.in_progress >= max_requests:
            raise _overloaded()
        request[_ROUTE] = route
        route.in_progress += 1
        try:
            return await definition.handler(request)
        finally:
            route.in_progress -= 1

    return handle


def _overloaded() -> web.HTTPException:
    return web.HTTPServiceUnavailable(
        text="too many requests are in progress\n", headers={"Retry-After": "1"}
    )


async def read_body(request: web.Request) -> bytes:
    """Return a request's body, or raise a 408, 413 or 503 response.

    A body that announces too great a size is not read.
    """
    if (request.content_length or 0) > request.client_max_size:
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, request.content_length or 0)
    if request.content.is_eof():  # A body that came whole, as most do, needs no share and no timer.
        return await request.read()
    partial_bodies, body = request.app[_PARTIAL_BODIES], bytearray()
    connection, route = request[_CONNECTION], request[_ROUTE]
    # Until its body has come, a request keeps no other out: neither of its route nor of the listener.
    route.in_progress -= 1
    connection.waiting()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > request.client_max_size:
                    raise web.HTTPRequestEntityTooLarge(request.client_max_size, len(body))
                partial_bodies.add(connection, len(chunk))
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the body did not arrive in {_BODY_SECONDS} s\n") from None
    finally:
        partial_bodies.remove(connection)
        route.in_progress += 1
        connection.serving()
    return bytes(body)


async def read_json(request: web.Request, kind: type[T]) -> T:
    """Return a request's body decoded as `kind`, or raise a 400 response that says what is wrong with it."""
    try:
        return msgspec.json.decode(await read_body(request), type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"invalid request body: {describe_decode_error(error)}\n") from error


def json_response(body: object) -> web.Response:
    """Return a 200 response with `body` as JSON."""
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
