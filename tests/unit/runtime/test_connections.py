"""A connection that keeps a listener waiting is closed in time, and makes way for others."""

import asyncio
import socket
import ssl
from contextlib import suppress
from types import SimpleNamespace

import pytest
import uvloop

from tests.support.waiting import until
from tests.unit.runtime.listener import closed, request, serving, status_in
from tonnage.runtime.tls import Certificate
from tonnage_cli.stack import credentials
from tonnage_cli.stack.layout import Stack

HEALTH = request("GET /healthz")


@pytest.fixture
def tls(tmp_path):
    (stack := Stack(tmp_path)).reset()
    credentials.write_keys(stack)
    server = Certificate(str(stack.cert_file), str(stack.key_file), "test").context
    return SimpleNamespace(server=server, client=ssl.create_default_context(cafile=stack.ca_file))


async def checked(connection):
    """Asks for /healthz, and leaves the connection idle."""
    reader, writer = connection
    writer.write(HEALTH)
    assert await status_in(reader) == 200
    await reader.readuntil(b"\r\n\r\nOK\n")
    return connection


@pytest.mark.parametrize("sent", [b"", b"\x16\x03\x01"], ids=["not begun", "begun"])
async def test_a_handshake_that_does_not_finish_is_closed(tls, sent):
    async with serving(tls=tls.server, stall_seconds=0.1) as server:
        reader, writer = await server.connect()
        writer.write(sent)

        assert await closed(reader)


@pytest.mark.parametrize("reused", [False, True], ids=["first request", "later request"])
async def test_a_header_that_comes_a_byte_at_a_time_is_cut_off(reused):
    async with serving(stall_seconds=0.5) as server:
        connection = await server.connect()
        reader, writer = await checked(connection) if reused else connection
        writer.write(b"GET /")

        def trickle():
            writer.write(b"a")
            return reader.at_eof() or reader.exception()

        await until(trickle, 5)


async def half_sent(server, **options):
    reader, writer = await server.connect(**options)
    writer.write(b"GET /")
    return reader


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("used", [False, True])
async def test_an_idle_connection_has_a_longer_deadline_than_a_half_sent_one(tls, encrypted, used):
    ours, theirs = (tls.server, tls.client) if encrypted else (None, None)
    async with serving(tls=ours, stall_seconds=0.5) as server:
        idle = await server.connect(ssl=theirs)
        if used:
            await checked(idle)
        assert await closed(await half_sent(server, ssl=theirs))

        await checked(idle)


@pytest.mark.parametrize("path", ["/healthz", "/unknown"])
async def test_an_idle_connection_is_closed(path):
    async with serving(idle_seconds=0.1) as server:
        assert await closed(await server.send(f"GET {path}"))


async def test_a_connection_that_is_never_used_is_closed():
    async with serving(idle_seconds=0.1) as server:
        assert await closed((await server.connect())[0])


async def test_a_reply_that_is_not_read_is_cut_off():
    async with serving(stall_seconds=0.5) as server:
        reader = await server.send("GET /large")
        assert await status_in(reader) == 200
        # The same deadline, begun later.
        assert await closed(await half_sent(server))

        async with asyncio.timeout(5):
            [rest] = await asyncio.gather(reader.read(), return_exceptions=True)
        assert isinstance(rest, ConnectionError) or len(rest) < 32 << 20


async def test_a_request_in_progress_has_no_deadline_and_never_makes_way():
    async with serving(stall_seconds=0.5, idle_seconds=0.5, max_waiting=1) as server:
        slow = await server.send("POST /slow")
        await server.until_entered(1)
        for reader, _ in [await server.connect() for _ in range(3)]:
            assert await closed(reader)

        server.go.set()
        assert await status_in(slow) == 200


@pytest.mark.parametrize("kind", ["no handshake", "silent", "half a header", "half a body", "idle"])
async def test_at_the_bound_the_longest_waiting_make_way(tls, kind):
    async with serving(tls=tls.server, max_waiting=4) as server:
        held = []
        for count in range(1, 9):
            held.append(await server.connect(ssl=None if kind == "no handshake" else tls.client))
            if kind == "half a header":
                server.writer.write(HEALTH[:-4])
            elif kind == "half a body":
                server.writer.write(request("POST /echo", b"[", "Content-Length: 2"))
                await server.until_entered(count)
            elif kind == "idle":
                await checked(held[-1])

        assert await server.status("POST /echo", b"1", ssl=tls.client) == 200
        assert all([await closed(reader) for reader, _ in held[:5]])
        assert not any(reader.at_eof() for reader, _ in held[5:])


async def test_a_flood_of_new_connections_spares_one_that_is_kept_alive():
    async with serving(max_waiting=4) as server:
        kept = await checked(await server.connect())
        flood = [await server.connect() for _ in range(8)]
        assert await closed(flood[4][0])

        await checked(kept)


async def test_a_flood_from_one_address_spares_another_address():
    async with serving(max_waiting=4) as server:
        other = await server.connect(local_addr=("127.0.0.2", 0))
        flood = [await server.connect() for _ in range(8)]
        assert await closed(flood[4][0])

        await checked(other)


async def test_with_few_file_descriptors_a_full_route_and_a_flood_leave_room_for_a_probe(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (16, 32))
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)
    # Half of the 32 are for connections: 14 for this listener, and 10 of those for one route.
    async with serving() as server:
        for _ in range(10):
            await server.send("POST /slow")
        await server.until_entered(10)
        assert await server.status("POST /slow") == 503
        flood = [await server.connect() for _ in range(8)]

        assert await server.status("GET /healthz") == 200
        assert all([await closed(reader) for reader, _ in flood[:5]])


def test_a_tls_caller_that_hangs_up_before_its_request_is_read_causes_no_error(tls, caplog):
    async def scene():
        async with serving(tls=tls.server) as server:

            def connect():
                plain = socket.create_connection(("127.0.0.1", server.port))
                return tls.client.wrap_socket(plain, server_hostname="localhost")

            callers = [await asyncio.to_thread(connect) for _ in range(4)]
            # Nothing here yields to the loop, so the server finds each request and its end together.
            for caller in callers:
                caller.sendall(HEALTH)
                caller.setblocking(False)
                with suppress(ssl.SSLError):
                    caller.unwrap()
                caller.close()

            assert await server.status("GET /healthz", ssl=tls.client) == 200

    # The services' loop, whose TLS transport differs from asyncio's in this.
    uvloop.run(scene())

    assert [record.getMessage() for record in caplog.records if record.exc_info] == []
