"""A wildcard listener serves IPv4 and IPv6. It is tried in a network namespace that has only a loopback."""

import socket
import subprocess
import sys

import pytest

ISOLATED = "unshare", "--user", "--map-root-user", "--net"
SCRIPT = """
import asyncio, fcntl, socket, struct, sys
import aiohttp
from tonnage.runtime.http import listen
from tonnage.runtime.settings import TelemetrySettings

SET_FLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))

async def main():
    async with listen(sys.argv[1], TelemetrySettings(), lambda: None), aiohttp.ClientSession() as http:
        for host in ("127.0.0.1", "[::1]"):
            try:
                print((await http.get(f"http://{host}:9395/healthz")).status)
            except aiohttp.ClientConnectorError:
                print("refused")

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("host", "answers"),
    [
        ("0.0.0.0", ["200", "200"]),
        ("[::]", ["200", "200"]),
        ("127.0.0.1", ["200", "refused"]),
        ("[::1]", ["refused", "200"]),
    ],
)
def test_a_wildcard_serves_both_families_and_an_address_only_its_own(host, answers):
    if not socket.has_dualstack_ipv6() or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("it needs IPv6 and the right to make a network namespace")
    command = [*ISOLATED, sys.executable, "-c", SCRIPT, f"{host}:9395"]

    assert subprocess.check_output(command, text=True, timeout=120).split() == answers
