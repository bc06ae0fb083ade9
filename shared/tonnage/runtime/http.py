"""A service's HTTP listeners, with its health and metrics routes and its limit on request bodies."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from tonnage.ledger.books import Books
from tonnage.runtime import metrics
from tonnage.runtime.card_metrics import card_metrics
from tonnage.runtime.settings import SettingsError, TelemetrySettings, split_address

T = TypeVar("T")

# Returns what the service is waiting for, or None when it can do its job.
Readiness = Callable[[], str | None]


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
        with suppress(ConnectionError):
            await response.write(metrics.exposition())
            current = books() if telemetry.card_metrics else None
            for text in card_metrics(current) if current else ():
                await response.write(text.encode())
                # A large cluster has megabytes of these, and no decision may wait for them.
                await asyncio.sleep(0)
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
    app.add_routes(routes)
    # A caller that hangs up has given up, so its handler is cancelled and undoes what it began.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address), ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise SettingsError(f"cannot listen on {address}: {error.strerror}") from error
        yield
    finally:
        await runner.cleanup()


async def read_body(request: web.Request) -> bytes:
    """Raises a 413 response, without reading a body that announces too great a size."""
    if (request.content_length or 0) > request.client_max_size:
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, request.content_length or 0)
    return await request.read()


async def read_json(request: web.Request, kind: type[T]) -> T:
    """Raises a 400 response that says what is wrong with the body."""
    try:
        return msgspec.json.decode(await read_body(request), type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"invalid request body: {error}\n") from error


def json_response(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
