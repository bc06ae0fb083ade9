"""Carries one TCP connection to a pod's port through the API server, as `kubectl port-forward` does."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp

from tonnage.kube.client import Kube, pod_path

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\0", b"\1"
_CHUNK = 32 << 10


@dataclass
class Tunnel:
    """The local end of a port-forward."""

    port: int  # on 127.0.0.1
    error: str = ""  # the kubelet's, if it could not reach the pod


@asynccontextmanager
async def forwarded(kube: Kube, namespace: str, pod: str, port: int) -> AsyncIterator[Tunnel]:
    """Yield a tunnel from a loopback port to a pod's port.

    It listens only until the first connection, so the way in is not left open to others.
    """
    path = f"{pod_path(namespace, pod)}/portforward"
    async with await kube.websocket(path, {"ports": str(port)}, _PROTOCOL) as remote:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            tunnel = Tunnel(listener.getsockname()[1])
            # Not in a task group, which would wrap the caller's own errors.
            carrier = asyncio.create_task(_carry(listener, remote, tunnel), name="port-forward")
            try:
                yield tunnel
            finally:
                carrier.cancel()
                await asyncio.wait([carrier])
            if not carrier.cancelled():
                carrier.result()


async def _carry(listener: socket.socket, remote: aiohttp.ClientWebSocketResponse, tunnel: Tunnel) -> None:
    local, _ = await asyncio.get_running_loop().sock_accept(listener)
    listener.close()
    with local:
        async with asyncio.TaskGroup() as group:
            sender = group.create_task(_send(local, remote))
            await _receive(local, remote, tunnel)
            sender.cancel()


async def _send(local: socket.socket, remote: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(OSError, aiohttp.ClientError):
        while chunk := await asyncio.get_running_loop().sock_recv(local, _CHUNK):
            await remote.send_bytes(_DATA + chunk)


async def _receive(local: socket.socket, remote: aiohttp.ClientWebSocketResponse, tunnel: Tunnel) -> None:
    opened: set[bytes] = set()
    with suppress(OSError, aiohttp.ClientError):
        async for frame in remote:
            if frame.type is not aiohttp.WSMsgType.BINARY:
                continue
            channel = frame.data[:1]
            # Each channel starts with the port's number.
            content = frame.data[1 if channel in opened else 3 :]
            opened.add(channel)
            if channel == _DATA:
                await asyncio.get_running_loop().sock_sendall(local, content)
            elif channel == _ERROR and content:
                tunnel.error = content[:1000].decode(errors="replace")
                return
