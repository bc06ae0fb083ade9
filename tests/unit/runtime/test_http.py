"""The limits that every listener puts on its callers."""

import asyncio
import gzip
from contextlib import AsyncExitStack, asynccontextmanager, closing

import pytest
from aiohttp import web

from tests.support.waiting import until
from tonnage.ledger.books import Books
from tonnage.runtime import http
from tonnage.runtime.settings import TelemetrySettings
from tonnage_cli.stack.ports import Ports

MAX_BODY = 1000


class Server:
    """`POST /echo` answers at once, and `POST /slow` when `go` is set."""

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

    async def send(self, line, body=b"", headers=None):
        reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.stack.callback(self.writer.close)
        headers = headers or f"Content-Length: {len(body)}"
        self.writer.write(f"{line} HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n".encode() + body)
        return reader

    async def status(self, *request):
        return await status_in(await self.send(*request))

    async def until_entered(self, count):
        await until(lambda: self.entered == count)


async def status_in(reader):
    async with asyncio.timeout(5):
        return int((await reader.readline()).split()[1])


@pytest.fixture
def serving(monkeypatch):
    @asynccontextmanager
    async def serve(**limits):
        for name, value in limits.items():
            monkeypatch.setattr(http, f"_{name.upper()}", value)
        async with AsyncExitStack() as stack:
            server = Server(stack.enter_context(closing(Ports()))["http"], stack)
            routes = [web.post("/echo", server.echo), web.post("/slow", server.slow)]
            address, telemetry = f"127.0.0.1:{server.port}", TelemetrySettings()
            await stack.enter_async_context(
                http.listen(address, telemetry, lambda: None, routes, max_body=MAX_BODY, books=Books)
            )
            yield server

    return serve


async def test_a_full_route_asks_for_a_retry_and_leaves_the_others_open(serving):
    async with serving(max_requests=2) as server:
        waiting = [await server.send("POST /slow") for _ in range(2)]
        await server.until_entered(2)

        refused = await server.send("POST /slow")

        assert await status_in(refused) == 503
        assert b"Retry-After: 1" in await refused.readuntil(b"\r\n\r\n")
        assert (await server.status("POST /echo", b"1"), await server.status("GET /healthz")) == (200, 200)
        server.go.set()
        assert [await status_in(reader) for reader in waiting] == [200, 200]
        assert await server.status("POST /slow") == 200


async def test_a_body_that_stops_arriving_gets_a_408(serving):
    async with serving(body_seconds=0.05) as server:
        assert await server.status("POST /echo", b"[1,", "Content-Length: 9") == 408


@pytest.mark.parametrize("end", [b"", b"0\r\n\r\n"], ids=["endless", "whole"])
async def test_a_body_of_no_stated_size_is_refused_once_it_passes_the_limit(serving, end):
    chunk = b"%x\r\n%s\r\n" % (MAX_BODY + 1, b" " * (MAX_BODY + 1))
    async with serving() as server:
        assert await server.status("POST /echo", chunk + end, "Transfer-Encoding: chunked") == 413


async def test_unfinished_bodies_share_one_allowance_and_give_it_back(serving):
    part, length = b" " * 600, "Content-Length: 601"
    async with serving(max_arriving_bytes=1000) as server:
        for done in (0, 3):
            first, rest = await server.send("POST /echo", part, length), server.writer
            await server.until_entered(done + 1)

            assert await server.status("POST /echo", part, length) == 503

            assert await server.status("POST /echo", part + b"1") == 200
            rest.write(b"1")
            assert await status_in(first) == 200


async def test_a_compressed_body_is_not_unfolded(serving):
    async with serving() as server:
        for body in (gzip.compress(b"1"), b"not gzip"):
            headers = f"Content-Encoding: gzip\r\nContent-Length: {len(body)}"
            assert await server.status("POST /echo", body, headers) == 400


async def test_a_scraper_that_stops_reading_loses_its_place(serving, monkeypatch):
    monkeypatch.setattr(http, "card_metrics", lambda _: iter(lambda: "#" * (1 << 20), None))
    async with serving(max_scrapes=1, scrape_seconds=2) as server:
        assert await server.status("GET /metrics") == 200
        assert await server.status("GET /metrics") == 503

        async def served():
            return await server.status("GET /metrics") == 200

        await until(served)
