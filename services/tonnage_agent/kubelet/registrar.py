"""Serves the plugin on its socket, and keeps it registered with the kubelet."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import structlog

from tonnage.model.objects import Node
from tonnage.runtime.errors import SettingsError
from tonnage_agent.kubelet import api
from tonnage_agent.kubelet.plugin import Plugin

log = structlog.get_logger()

_SOCKET = "tonnage-{}.sock"
_REGISTER = f"/{api.REGISTRATION_SERVICE}/Register"
_POLL_SECONDS = 0.1
# A kubelet that starts admits its pods again, and fails those that are not running unless we have registered.
_NEW_KUBELET_SECONDS = 0.005
_RETRY_SECONDS = 1
_REGISTER_SECONDS = 10
# How long a kubelet that has accepted the plugin may go without watching it.
_UNWATCHED_SECONDS = 5
# How long the node may show no cards while some are on offer. The kubelet updates it every 10 s.
_UNLISTED_SECONDS = 25
_MAX_CALLS = 32

_Identity = tuple[int, int]


class Registrar:
    """Registers the plugin, and does so again whenever the kubelet restarts or drops it."""

    def __init__(self, plugin: Plugin, folder: str, resource: str) -> None:
        self._plugin = plugin
        self._resource = resource
        self._folder = Path(folder).absolute()
        self._kubelet = self._folder / api.KUBELET_SOCKET
        # Whether the kubelet has watched the present registration, and so has had its list of devices.
        self._watched = False
        self._failure: str | None = None
        self._unlisted_since: float | None = None
        self._must_register_again = False

    def waiting_for(self) -> str | None:
        """Return why the kubelet is not watching the plugin, or None if it is."""
        if self._watched and self._plugin.watchers:
            return None
        return f"the kubelet: {self._failure or 'it is not watching yet'}"

    def check(self, node: Node) -> None:
        """Register again if the node has shown no devices for a while, although cards are on offer.

        If another plugin takes the resource and then stops, the kubelet drops this one but keeps watching it.
        """
        now = asyncio.get_running_loop().time()
        if not self._plugin.offering or str(node.status.allocatable.get(self._resource)) != "0":
            self._unlisted_since = None
        elif self._unlisted_since is None:
            self._unlisted_since = now
        elif now >= self._unlisted_since + _UNLISTED_SECONDS:
            log.warning("the kubelet lists none of the cards, so the agent registers again")
            self._unlisted_since, self._must_register_again = None, True

    async def run(self) -> None:
        """Serve and register the plugin until cancelled. Only one agent on a node may run this at a time."""
        for stale in self._folder.glob(_SOCKET.format("*")):
            stale.unlink(missing_ok=True)
        while True:
            kubelet = _identity(self._kubelet)
            if kubelet is None:
                self._log_failure(f"{self._kubelet} does not exist")
            else:
                async with self._listening() as socket:
                    if await self._register(socket):
                        await self._stay_registered(socket, kubelet)
                        continue
            await self._wait_for_another_kubelet(kubelet)

    @asynccontextmanager
    async def _listening(self) -> AsyncIterator[Path]:
        """Serve the plugin on a new socket, and yield its path.

        Each registration has a new name, because from Kubernetes 1.37 a kubelet refuses one that it thinks is
        connected.
        """
        socket = self._folder / _SOCKET.format(secrets.token_hex(3))
        server = grpc.aio.server(handlers=[self._plugin.handler()], maximum_concurrent_rpcs=_MAX_CALLS)
        try:
            server.add_insecure_port(f"unix:{socket}")
        except RuntimeError as error:
            raise SettingsError(
                f"cannot listen on {socket}: agent.pluginDir must be a writable folder, "
                "with a path short enough for a socket"
            ) from error
        try:
            # The kubelet calls back before it answers Register.
            await server.start()
            yield socket
        finally:
            await server.stop(None)

    async def _stay_registered(self, socket: Path, kubelet: _Identity) -> None:
        """Wait until the plugin must register again. A kubelet that starts removes plugins' sockets."""
        clock = asyncio.get_running_loop().time
        due, self._must_register_again = clock() + _UNWATCHED_SECONDS, False
        try:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if (
                    self._must_register_again
                    or _identity(socket) is None
                    or _identity(self._kubelet) != kubelet
                ):
                    return
                if self._plugin.watchers:
                    self._watched = True
                elif self._watched or clock() >= due:
                    return
        finally:
            self._watched = False

    async def _wait_for_another_kubelet(self, known: _Identity | None) -> None:
        """Wait until the kubelet's socket changes, or until it is time to try the same one again."""
        for _ in range(round(_RETRY_SECONDS / _NEW_KUBELET_SECONDS)):
            if _identity(self._kubelet) != known:
                return
            await asyncio.sleep(_NEW_KUBELET_SECONDS)

    async def _register(self, socket: Path) -> bool:
        request = api.RegisterRequest(
            version=api.VERSION, endpoint=socket.name, resource_name=self._resource, options=api.OPTIONS
        )
        try:
            async with grpc.aio.insecure_channel(f"unix:{self._kubelet}", api.CHANNEL) as channel:
                register: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_REGISTER)
                await register(request.SerializeToString(), timeout=_REGISTER_SECONDS)
        except grpc.aio.AioRpcError as error:
            self._log_failure(f"Register failed: {error.details()}")
            return False
        self._failure = None
        log.info("registered with the kubelet", resource=self._resource)
        return True

    def _log_failure(self, why: str) -> None:
        if why != self._failure:
            log.warning("cannot register with the kubelet", reason=why)
        self._failure = why


def _identity(path: Path) -> _Identity | None:
    """Return what tells a new socket from the one that it replaced, whose inode it may have."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
