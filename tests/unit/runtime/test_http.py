"""The limits that every listener puts on requests."""

import gzip

import pytest

from tests.unit.runtime.listener import MAX_BODY, closed, serving, status_in


async def test_a_full_route_asks_for_a_retry_and_leaves_the_others_open():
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


async def test_a_body_that_stops_arriving_gets_a_408():
    async with serving(body_seconds=0.05) as server:
        assert await server.status("POST /echo", b"[1,", "Content-Length: 9") == 408


@pytest.mark.parametrize("end", [b"", b"0\r\n\r\n"], ids=["endless", "whole"])
async def test_a_body_of_no_stated_size_is_refused_once_it_passes_the_limit(end):
    chunk = b"%x\r\n%s\r\n" % (MAX_BODY + 1, b" " * (MAX_BODY + 1))
    async with serving() as server:
        assert await server.status("POST /echo", chunk + end, "Transfer-Encoding: chunked") == 413


async def test_unfinished_bodies_share_one_allowance_and_give_it_back():
    part, length = b" " * 600, "Content-Length: 601"
    async with serving(max_arriving_bytes=1000) as server:
        for done in (0, 3):
            first, rest = await server.send("POST /echo", part, length), server.writer
            await server.until_entered(done + 1)

            assert await server.status("POST /echo", part, length) == 503

            assert await server.status("POST /echo", part + b"1") == 200
            rest.write(b"1")
            assert await status_in(first) == 200


async def test_a_compressed_body_is_not_unfolded():
    async with serving() as server:
        for body in (gzip.compress(b"1"), b"not gzip"):
            headers = f"Content-Encoding: gzip\r\nContent-Length: {len(body)}"
            assert await server.status("POST /echo", body, headers) == 400


async def test_the_largest_unfinished_body_makes_way_for_a_smaller_one():
    async with serving(max_arriving_bytes=1000) as server:
        large = await server.send("POST /echo", b" " * 900, "Content-Length: 901")
        await server.until_entered(1)

        small, rest = await server.send("POST /echo", b" " * 200, "Content-Length: 201"), server.writer

        assert await closed(large)
        rest.write(b"1")
        assert await status_in(small) == 200


async def test_unfinished_bodies_do_not_fill_their_route():
    async with serving(max_requests=2) as server:
        for _ in range(2):
            await server.send("POST /echo", b"[", "Content-Length: 2")
        await server.until_entered(2)

        assert await server.status("POST /echo", b"1") == 200


@pytest.mark.parametrize("headers", ["A: " + "a" * 5000, "\r\n".join(["A: a"] * 40)], ids=["long", "many"])
async def test_a_header_cannot_grow_large(headers):
    async with serving() as server:
        assert await server.status("GET /healthz", b"", headers) == 400
