"""A real listener on loopback with lowered limits, and callers that write HTTP by hand."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from unittest.mock import patch

from aiohttp import web

from tests.support.waiting import until
from tonnage.accounts.accounts import Accounts
from tonnage.runtime import connections, http, scrape
from tonnage.runtime.card_metrics import card_metrics_of
from tonnage.runtime.settings import TelemetrySettings
from tonnage_cli.stack.ports import Ports

MAX_BODY = 1000


class Server:
    """`POST /echo` answers at once, `POST /slow` when `go` is set, and `GET /large` with 32 MiB."""

    def __init__(self, port, stack):
        self.port, self.stack = port, stack
        self.go, self.entered = asyncio.Event(), 0

    async def echo(self, request):
        self.entered += 1
        return http.json_response(await http.read_json(request, object))

    async def slow(self, _):
        self.entered += 1
        await self.go.wait()
        return web.Response()

    async def large(self, _):
        return web.Response(body=bytes(32 << 20))

    async def connect(self, **options):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, **options)
        # This also keeps the writer, which would close its connection when collected.
        self.stack.callback(lambda: writer.transport.abort())
        self.writer = writer
        return reader, writer

    async def send(self, *parts, **options):
        reader, writer = await self.connect(**options)
        writer.write(request(*parts))
        return reader

    async def status(self, *parts, **options):
        return await status_in(await self.send(*parts, **options))

    async def until_entered(self, count):
        await until(lambda: self.entered == count)


def request(line, body=b"", headers=None):
    headers = headers or f"Content-Length: {len(body)}"
    return f"{line} HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode() + body


async def status_in(reader):
    async with asyncio.timeout(5):
        return int((await reader.readline()).split()[1])


async def closed(reader):
    """True once the server has closed the connection, which must be sooner than any default deadline."""
    async with asyncio.timeout(5):
        with suppress(ConnectionError):
            await reader.read()
    return True


@asynccontextmanager
async def serving(*, telemetry=None, accounts=Accounts, max_waiting=http.MAX_WAITING, tls=None, **limits):
    """Each of `limits` replaces the constant of that name."""
    async with AsyncExitStack() as stack:
        for name, value in limits.items():
            constant = f"_{name.upper()}"
            [module] = [each for each in (connections, http, scrape) if hasattr(each, constant)]
            stack.enter_context(patch.object(module, constant, value))
        server = Server(stack.enter_context(closing(Ports()))["http"], stack)
        routes = [
            web.post("/echo", server.echo),
            web.post("/slow", server.slow),
            web.get("/large", server.large),
        ]
        await stack.enter_async_context(
            http.listen(
                f"127.0.0.1:{server.port}",
                telemetry or TelemetrySettings(),
                lambda: None,
                routes,
                max_body=MAX_BODY,
                max_waiting=max_waiting,
                tls=tls,
                card_metrics=card_metrics_of(accounts),
            )
        )
        yield server
