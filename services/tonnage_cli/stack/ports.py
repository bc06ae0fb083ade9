"""Free loopback ports that stay ours."""

import socket

LOOPBACK = "127.0.0.1"


class Ports:
    """Holds each port with a socket that never listens.

    The kernel then hands the port to no one else, even while its server restarts, yet lets a server
    that sets SO_REUSEADDR, as Go and asyncio do, listen on it.
    """

    bind_address = LOOPBACK

    def __init__(self) -> None:
        self._holders: dict[str, socket.socket] = {}

    def __getitem__(self, name: str) -> int:
        if name not in self._holders:
            holder = self._holders[name] = socket.socket()
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((LOOPBACK, 0))
        return int(self._holders[name].getsockname()[1])

    def url(self, name: str, scheme: str = "http") -> str:
        return f"{scheme}://{LOOPBACK}:{self[name]}"

    def close(self) -> None:
        for holder in self._holders.values():
            holder.close()
