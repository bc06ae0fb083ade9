"""Whoever holds connections open keeps no real caller out of any service."""

import asyncio
import resource
import ssl
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.waiting import until
from tonnage.runtime.http import MAX_WAITING
from tonnage_scheduler import extender

HALF_A_HEADER = b"GET /healthz HTTP/1.1\r\nHo"
HALF_SENT = (
    b"",
    b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n",
    HALF_A_HEADER,
    b"POST /webhook HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
)
# A service's files, and its connections to the API server and NATS.
OTHER_FILES = 100


@pytest.fixture(autouse=True)
def _many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def open_files(world, service):
    return psutil.Process(world.pid(service)).num_fds()


@pytest.mark.parametrize(
    ("service", "bound"), [("admission", MAX_WAITING), ("scheduler", extender.MAX_WAITING)]
)
async def test_a_pod_starts_while_more_connections_are_held_than_a_service_keeps(world, service, bound):
    await world.add_node()
    url = urlsplit(world.urls[service])
    trust = ssl.create_default_context(cafile=world.stack.ca_file) if url.scheme == "https" else None

    stalled = []

    async def hold(number):
        # One in five does not begin a TLS handshake.
        sent, tls = (HALF_SENT[number % 5], trust) if number % 5 < len(HALF_SENT) else (b"", None)
        reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=tls)
        # This also keeps the writer, which would close its connection when collected.
        held.callback(lambda: writer.transport.abort())
        writer.write(sent)
        if sent == HALF_A_HEADER:
            stalled.append(reader)

    with ExitStack() as held:
        most = 0
        for _ in range(bound // 100 + 10):
            await asyncio.gather(*map(hold, range(100)))
            most = max(most, open_files(world, service))
        await world.add_pod("a", mem=100)

        await world.running("a")
        assert await world.status_of(f"{world.urls[service]}/readyz") == 200
        assert most <= bound + OTHER_FILES
        await until(lambda: all(reader.at_eof() or reader.exception() for reader in stalled))
