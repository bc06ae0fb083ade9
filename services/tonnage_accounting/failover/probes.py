"""The two ways of asking a pod whether it is still there."""

import asyncio
from http import HTTPStatus

import aiohttp

_CONNECT_SECONDS = 1.0
_HEALTH_SECONDS = 3.0


async def answers(address: str, port: int) -> bool:
    """Return whether a kernel accepts or refuses a connection, as it does however busy the program is."""
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, address, port)
    except ConnectionRefusedError:
        return True
    except OSError:
        return False
    transport.close()
    return True


async def nats_is_healthy(address: str, port: int) -> bool:
    """Return whether the NATS server itself answers. A service mesh's proxy answers for a dead pod too."""
    host = f"[{address}]" if ":" in address else address
    url, timeout = (
        f"http://{host}:{port}/healthz?js-enabled-only=true",
        aiohttp.ClientTimeout(_HEALTH_SECONDS),
    )
    try:
        async with aiohttp.request("GET", url, timeout=timeout, allow_redirects=False) as response:
            return response.status == HTTPStatus.OK
    except (aiohttp.ClientError, TimeoutError):
        return False
