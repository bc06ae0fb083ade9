"""Serves the plugin on its socket, and keeps it registered with the kubelet."""

import asyncio
from pathlib import Path

import grpc
import structlog

from tonnage.model.objects import Node
from tonnage.runtime.settings import SettingsError
from tonnage_agent import api
from tonnage_agent.plugin import Plugin

log = structlog.get_logger()

SOCKET = "tonnage-nvidia.sock"
_POLL_SECONDS = 0.25
_REGISTER_SECONDS = 10
# How long a kubelet that has accepted the plugin may go without watching it.
_UNWATCHED_SECONDS = 5
# How long the node may show no cards while some are on offer. The kubelet updates it every 10 s.
_UNLISTED_SECONDS = 25
_MAX_CALLS = 32


class Registrar:
    def __init__(self, plugin: Plugin, folder: str, resource: str) -> None:
        self._plugin = plugin
        self._resource = resource
        self._socket = Path(folder).absolute() / SOCKET
        self._kubelet = self._socket.with_name(api.KUBELET_SOCKET)
        self._failure: str | None = None
        self._unlisted_since: float | None = None
        self._forgotten = False

    def waiting_for(self) -> str | None:
        return None if self._plugin.watchers else f"the kubelet: {self._failure or 'it is not watching yet'}"

    def check(self, node: Node) -> None:
        """If another plugin takes the resource and then stops, the kubelet drops us but keeps watching."""
        now = asyncio.get_running_loop().time()
        if not self._plugin.offering or str(node.status.allocatable.get(self._resource)) != "0":
            self._unlisted_since = None
        elif self._unlisted_since is None:
            self._unlisted_since = now
        elif now >= self._unlisted_since + _UNLISTED_SECONDS:
            log.warning("the kubelet lists none of the cards, so the agent registers again")
            self._unlisted_since, self._forgotten = None, True

    async def run(self) -> None:
        while True:
            server = grpc.aio.server(handlers=[self._plugin.handler()], maximum_concurrent_rpcs=_MAX_CALLS)
            try:
                server.add_insecure_port(f"unix:{self._socket}")
            except RuntimeError as error:
                raise SettingsError(
                    f"cannot listen on {self._socket}: agent.pluginDir must be a writable folder, "
                    "with a path short enough for a socket"
                ) from error
            try:
                # The kubelet calls back before it answers Register.
                await server.start()
                await self._stay_registered()
            finally:
                await server.stop(None)

    async def _stay_registered(self) -> None:
        """Returns when it must start afresh. A kubelet that starts removes every plugin's socket."""
        clock = asyncio.get_running_loop().time
        registered_with, due, self._forgotten = None, 0.0, False
        while _identity(self._socket) is not None and not self._forgotten:
            kubelet = _identity(self._kubelet)
            if self._plugin.watchers:
                due = clock() + _UNWATCHED_SECONDS
            if kubelet is None:
                self._failed(f"{self._kubelet} does not exist")
            elif kubelet != registered_with or clock() >= due:
                accepted = await self._register()
                registered_with, due = kubelet, clock() + (_UNWATCHED_SECONDS if accepted else 1)
            await asyncio.sleep(_POLL_SECONDS)

    async def _register(self) -> bool:
        request = api.RegisterRequest(
            version=api.VERSION, endpoint=SOCKET, resource_name=self._resource, options=api.OPTIONS
        )
        try:
            async with grpc.aio.insecure_channel(f"unix:{self._kubelet}", api.CHANNEL) as channel:
                method = f"/{api.REGISTRATION_SERVICE}/Register"
                await channel.unary_unary(method)(request.SerializeToString(), timeout=_REGISTER_SECONDS)
        except grpc.aio.AioRpcError as error:
            self._failed(f"Register failed: {error.details()}")
            return False
        self._failure = None
        log.info("registered with the kubelet", resource=self._resource)
        return True

    def _failed(self, why: str) -> None:
        if why != self._failure:
            log.warning("cannot register with the kubelet", reason=why)
        self._failure = why


def _identity(path: Path) -> tuple[int, int] | None:
    """Tells a new socket from the one that it replaced, whose inode it may have."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
