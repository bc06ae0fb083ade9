"""A service's HTTP listeners, with its health and metrics routes and its limits on requests."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tonnage.ledger.books import Books
from tonnage.model.shapes import in_words
from tonnage.runtime import metrics
from tonnage.runtime.card_metrics import card_metrics
from tonnage.runtime.settings import SettingsError, TelemetrySettings, split_address

T = TypeVar("T")

# Returns what the service is waiting for, or None when it can do its job.
Readiness = Callable[[], str | None]

# Each route has its own, so that binds cannot keep out a filter, nor anything a health check.
_MAX_REQUESTS = 5000
# Each has a copy of the books for as long as its reader takes.
_MAX_SCRAPES = 8
_SCRAPE_SECONDS = 60
# Of all the bodies that one listener has partly read.
_MAX_ARRIVING_BYTES = 256 << 20
_BODY_SECONDS = 10


class _Arriving:
    size = 0


_ARRIVING = web.AppKey("arriving", _Arriving)


@asynccontextmanager
async def listen(
    address: str,
    telemetry: TelemetrySettings,
    waiting_for: Readiness,
    routes: Iterable[web.RouteDef] = (),
    *,
    max_body: int = 1024,
    tls: ssl.SSLContext | None = None,
    books: Callable[[], Books | None] = lambda: None,
) -> AsyncIterator[None]:
    """`books` gives the ledger, whenever this process has a current one."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="OK\n")

    async def readyz(_: web.Request) -> web.Response:
        what = waiting_for()
        return (
            web.Response(text="OK\n")
            if what is None
            else web.Response(status=503, text=f"waiting for {what}\n")
        )

    async def scrape(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": metrics.CONTENT_TYPE})
        await response.prepare(request)
        try:
            async with asyncio.timeout(_SCRAPE_SECONDS):
                await response.write(metrics.exposition())
                current = books() if telemetry.card_metrics else None
                for text in card_metrics(current) if current else ():
                    await response.write(text.encode())
                    # A large cluster has megabytes of these, and no decision may wait for them.
                    await asyncio.sleep(0)
        except (ConnectionError, TimeoutError):
            if request.transport is not None:
                request.transport.abort()
        return response

    common = [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)]
    async with AsyncExitStack() as listeners:
        await listeners.enter_async_context(_listener(address, [*common, *routes], max_body, tls))
        if telemetry.listen:
            await listeners.enter_async_context(_listener(telemetry.listen, common, 1024, None))
        yield


@asynccontextmanager
async def _listener(
    address: str, routes: Iterable[web.RouteDef], max_body: int, tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    app = web.Application(client_max_size=max_body)
    app[_ARRIVING] = _Arriving()
    for route in routes:
        app.add_routes([web.route(route.method, route.path, _limited(route), **route.kwargs)])
    # A caller that hangs up has given up, so its handler is cancelled and undoes what it began.
    # None of our callers compresses, so a compressed body is simply a malformed one.
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5, auto_decompress=False
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address), ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise SettingsError(f"cannot listen on {address}: {error.strerror}") from error
        yield
    finally:
        await runner.cleanup()


def _limited(route: web.RouteDef) -> Handler:
    in_hand, most = 0, _MAX_SCRAPES if route.path == "/metrics" else _MAX_REQUESTS

    async def handle(request: web.Request) -> web.StreamResponse:
        nonlocal in_hand
        if in_hand >= most:
            raise _overloaded()
        in_hand += 1
        try:
            return await route.handler(request)
        finally:
            in_hand -= 1

    return handle


def _overloaded() -> web.HTTPException:
    return web.HTTPServiceUnavailable(
        text="too many requests are in progress\n", headers={"Retry-After": "1"}
    )


async def read_body(request: web.Request) -> bytes:
    """Raises a 408, 413 or 503 response. A body that announces too great a size is not read."""
    if (request.content_length or 0) > request.client_max_size:
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, request.content_length or 0)
    if request.content.is_eof():  # A body that came whole, as most do, needs no share and no timer.
        return await request.read()
    arriving, body = request.app[_ARRIVING], bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.content.iter_any():
                body += chunk
                arriving.size += len(chunk)
                if len(body) > request.client_max_size:
                    raise web.HTTPRequestEntityTooLarge(request.client_max_size, len(body))
                if arriving.size > _MAX_ARRIVING_BYTES:
                    raise _overloaded()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the body did not arrive in {_BODY_SECONDS} s\n") from None
    finally:
        arriving.size -= len(body)
    return bytes(body)


async def read_json(request: web.Request, kind: type[T]) -> T:
    """Raises a 400 response that says what is wrong with the body."""
    try:
        return msgspec.json.decode(await read_body(request), type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"invalid request body: {in_words(error)}\n") from error


def json_response(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
