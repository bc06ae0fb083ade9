"""Carries requests to the API server, under credentials that are read again once they stop working."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import structlog

from tonnage.kube.kubeconfig import Login
from tonnage.runtime.errors import SettingsError

log = structlog.get_logger()

_CONNECTIONS = 256
_RELOAD_SECONDS = 1.0


class Transport:
    """The HTTP connections to one API server.

    It replaces kubernetes-asyncio's transport, which follows redirects and reads its certificates only once.
    """

    def __init__(self, load: Callable[[], Awaitable[Login]], login: Login) -> None:
        self.host = str(login.configuration.host)
        self._load = load
        self._login = login
        self._proxy = login.configuration.proxy or proxy_for(self.host, getproxies_environment())
        self._loaded_at = asyncio.get_running_loop().time()
        self._reloading: asyncio.Task[None] | None = None
        # Watches are few, and must not queue behind calls that have stalled.
        self._calls, self._streams = _session(_CONNECTIONS), _session(0)

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], *, stream: bool, **options: Any
    ) -> aiohttp.ClientResponse:
        """Send a request. If the credentials are refused, read them again and send it once more."""

        async def send() -> aiohttp.ClientResponse:
            # A redirected POST would become a GET, whose answer would pass for the write's.
            return await (self._streams if stream else self._calls).request(
                method, self.host + path, allow_redirects=False, **options, **await self._options(headers)
            )

        # Neither failure lets a request have any effect, so it may be sent again.
        used = self._login
        try:
            response = await send()
        except aiohttp.ClientSSLError:
            if await self._renew_login(used):
                return await send()
            raise
        if response.status == 401:
            await response.read()
            if await self._renew_login(used):
                return await send()
        return response

    async def websocket(self, path: str, **options: Any) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket under the current credentials."""
        options |= await self._options({})
        socket: aiohttp.ClientWebSocketResponse = await self._streams.ws_connect(self.host + path, **options)
        return socket

    async def close(self) -> None:
        """Close all connections, and stop any reload of the credentials."""
        if self._reloading is not None:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])
        await self._calls.close()
        await self._streams.close()

    async def _options(self, headers: Mapping[str, str]) -> dict[str, Any]:
        login = self._login
        token = await login.authorization()
        return {
            "headers": {"User-Agent": "tonnage", **headers, **({"Authorization": token} if token else {})},
            "ssl": login.tls,
            "server_hostname": login.configuration.tls_server_name,
            "proxy": self._proxy,
        }

    async def _renew_login(self, refused: Login) -> bool:
        """Read the credentials again, at most once a second, and return whether there is a newer login."""
        if self._login is refused:
            if self._reloading is None or self._reloading.done():
                if asyncio.get_running_loop().time() < self._loaded_at + _RELOAD_SECONDS:
                    return False
                self._reloading = asyncio.create_task(self._reload(), name="credentials")
            # A credential plugin may take longer than this caller can wait.
            await asyncio.shield(self._reloading)
        return self._login is not refused

    async def _reload(self) -> None:
        try:
            login = await self._load()
            if login.configuration.host != self.host:
                raise SettingsError(f"they are now for {login.configuration.host}, not {self.host}")
            self._login = login
        except SettingsError as error:
            log.warning("cannot read the Kubernetes credentials again", error=str(error))
        self._loaded_at = asyncio.get_running_loop().time()


@asynccontextmanager
async def opened(load: Callable[[], Awaitable[Login]]) -> AsyncIterator[Transport]:
    """Yield a transport whose credentials come from `load`, and close it afterwards."""
    transport = Transport(load, await load())
    try:
        yield transport
    finally:
        await transport.close()


def proxy_for(url: str, proxies: Mapping[str, str]) -> str | None:
    """Return the proxy through which to reach `url`, or None.

    It adds kubectl's rules to Python's: NO_PROXY may hold ranges and `*.`, and loopback is exempt.
    """
    target, exempt = urlsplit(url), f"localhost,127.0.0.0/8,::1,{proxies.get('no', '')}".replace("*.", ".")
    entries = [entry.strip() for entry in exempt.split(",")]
    if "*" in entries or proxy_bypass_environment(target.netloc, {"no": exempt}):
        return None
    for entry in entries:
        with suppress(ValueError):
            if ip_address(target.hostname or "") in ip_network(entry, strict=False):
                return None
    proxy = proxies.get(target.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _session(connections: int) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=connections),
        cookie_jar=aiohttp.DummyCookieJar(),
        # Admission may warn in 4,096 characters, as one header or as many.
        max_field_size=32 << 10,
        max_headers=4200,
    )
