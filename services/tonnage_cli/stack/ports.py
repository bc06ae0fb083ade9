"""Picks free loopback ports, and keeps other programs from taking them."""

import socket

LOOPBACK = "127.0.0.1"


class Ports:
    """A `Network` on loopback, which picks a free port for each name and holds it with an idle socket.

    The socket never listens. The kernel then hands the port to no one else, even while its server restarts,
    yet lets a server that sets SO_REUSEADDR, as Go and asyncio do, listen on it.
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
        """Return the URL of the listener with that name, picking its port at the first call."""
        return f"{scheme}://{LOOPBACK}:{self[name]}"

    def close(self) -> None:
        """Give up every port."""
        for holder in self._holders.values():
            holder.close()
