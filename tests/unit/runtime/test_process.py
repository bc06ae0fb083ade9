"""What a service logs of the errors that reach its event loop."""

import subprocess
import sys

# The peer answers within each turn, as a real one does while a busy service waits for the CPU.
SERVICE = """
import asyncio, contextlib, socket, ssl, trustme
from tonnage.runtime.process import run_service
from tonnage.runtime.settings import Settings

authority = trustme.CA()
theirs, ours = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.create_default_context()
authority.issue_cert("localhost").configure_cert(theirs)
authority.configure_trust(ours)

async def cancel_a_connect_after(turns):
    near, far = socket.socketpair()
    far.setblocking(False)
    with theirs.wrap_socket(far, server_side=True, do_handshake_on_connect=False) as peer:
        connect = asyncio.open_connection(sock=near, ssl=ours, server_hostname="localhost")
        opening = asyncio.create_task(connect)
        for _ in range(turns):
            await asyncio.sleep(0)
            with contextlib.suppress(ssl.SSLWantReadError):
                peer.do_handshake()
        opening.cancel()
        await asyncio.wait([opening])

async def serve(_):
    for turns in range(1, 6):
        await cancel_a_connect_after(turns)
    asyncio.get_running_loop().call_soon(int, "a real fault")
    await asyncio.sleep(0)

run_service("test", Settings(), serve)
"""


def test_a_tls_connect_that_is_cancelled_is_no_error_and_a_real_fault_still_is():
    command = [sys.executable, "-c", SERVICE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)

    tracebacks = [line for line in done.stderr.splitlines() if "Traceback" in line]
    assert ["a real fault" in line for line in tracebacks] == [True], done.stderr
