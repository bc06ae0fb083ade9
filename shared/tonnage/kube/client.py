"""Requests to the Kubernetes API: raw bytes in, slim structs out, through one rate limit."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
import yaml
from kubernetes_asyncio import client, config

from tonnage.kube.decoding import decode
from tonnage.kube.limiter import Limiter
from tonnage.runtime.settings import KubeClientSettings, SettingsError
from tonnage.runtime.tracing import step

T = TypeVar("T")
Params = Mapping[str, str]

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_CONNECTIONS = 256


class KubeError(Exception):
    pass


class Rejected(KubeError):
    """The API server said no, so the request had no effect."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})")
        self.status = status
        self.message = message


class Unanswered(KubeError):
    """The outcome is unknown: a write may have been applied, or may be applied later."""


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{segment(namespace)}/pods/{segment(name)}"


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{segment(name)}"


def segment(name: str) -> str:
    """A name as one path segment. Quoting is not enough: the API server unquotes before it splits."""
    if name in ("", ".", "..") or "/" in name:
        raise Rejected(404, f"no object can be named {name!r}")
    return quote(name, safe="")


class Kube:
    def __init__(self, api: Any, limiter: Limiter, timeout: float) -> None:
        self._api = api
        self._limiter = limiter
        self._timeout = timeout
        # By path: why a watch keeps failing.
        self.broken_watches: dict[str, str] = {}

    def slowed(self, qps: float, burst: int) -> "Kube":
        """The same client, under a further limit of its own."""
        return Kube(self._api, self._limiter.lowered(qps, burst), self._timeout)

    def waiting_for(self) -> str | None:
        return next((f"a watch of {path}: {why}" for path, why in self.broken_watches.items()), None)

    async def get(self, path: str, kind: type[T], params: Params | None = None, *, accept: str = JSON) -> T:
        return await self._call("GET", path, kind, params=params, headers={"Accept": accept})

    async def post(self, path: str, body: object, kind: type[T], *, background: bool = False) -> T:
        return await self._call("POST", path, kind, body=body, background=background)

    async def patch(
        self, path: str, body: object, kind: type[T], *, accept: str = JSON, background: bool = False
    ) -> T:
        """A merge patch. `uid` and `resourceVersion` in its metadata act as preconditions."""
        headers = {"Accept": accept, "Content-Type": "application/merge-patch+json"}
        return await self._call("PATCH", path, kind, body=body, headers=headers, background=background)

    async def delete(self, path: str, body: object = None, *, background: bool = False) -> None:
        await self._call("DELETE", path, msgspec.Raw, body=body, background=background)

    async def lines(
        self, path: str, params: Params, *, accept: str, silence: float
    ) -> AsyncGenerator[bytes, None]:
        """The lines of a streamed reply, which is given up after `silence` seconds without a byte."""
        await self._limiter.take()
        limits = aiohttp.ClientTimeout(connect=self._timeout, sock_read=silence)
        try:
            async with await self._send("GET", path, params, {"Accept": accept}, None, limits) as response:
                if not response.ok:
                    await asyncio.sleep(min(_retry_after(response) or 0, silence))
                    raise _failure(response.status, await response.read())
                self.broken_watches.pop(path, None)
                # aiohttp's own line reader refuses lines as long as a large object.
                rest = b""
                async for chunk in response.content.iter_any():
                    *whole, rest = (rest + chunk).split(b"\n")
                    for line in whole:
                        yield line
        except (aiohttp.ClientError, OSError) as error:
            raise Unanswered(f"watch of {path} broke: {error!r}") from error

    async def websocket(self, path: str, params: Params, protocol: str) -> aiohttp.ClientWebSocketResponse:
        rest, headers = self._api.rest_client, {"User-Agent": "tonnage"}
        await self._api.update_params_for_auth(headers, [], ["BearerToken"])
        try:
            async with asyncio.timeout(self._timeout):
                await self._limiter.take()
                socket: aiohttp.ClientWebSocketResponse = await rest.pool_manager.ws_connect(
                    self._api.configuration.host + path,
                    params=params,
                    protocols=[protocol],
                    headers=headers,
                    proxy=rest.proxy,
                    server_hostname=rest.server_hostname,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )
                return socket
        except aiohttp.WSServerHandshakeError as error:
            # aiohttp does not keep the body, which would say more.
            raise _failure(error.status, f"GET {path} was refused".encode()) from error
        except TimeoutError as error:
            raise Unanswered(f"GET {path} was not answered in {self._timeout:g} s") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unanswered(f"GET {path} failed: {error}") from error

    async def _call(
        self,
        method: str,
        path: str,
        kind: type[T],
        *,
        params: Params | None = None,
        headers: Params | None = None,
        body: object = None,
        background: bool = False,
    ) -> T:
        if background:
            # Its turn may be long in coming, and nothing waits for it.
            await self._limiter.take(background=background)
        try:
            async with asyncio.timeout(self._timeout):
                if not background:
                    await self._limiter.take(background=background)
                while True:
                    with step(f"kubernetes {method}", {"url.path": path}):
                        async with await self._send(method, path, params, headers, body, None) as response:
                            content = await response.read()
                    if response.ok:
                        return decode(content, kind)
                    pause = _retry_after(response)
                    # A write that failed with 5xx may have been applied, so only its caller can repeat it.
                    if pause is None or (method != "GET" and response.status != 429):
                        raise _failure(response.status, content)
                    self._limiter.back_off(pause)
                    await asyncio.sleep(pause)
                    await self._limiter.take(background=background)
        except TimeoutError as error:
            raise Unanswered(f"{method} {path} was not answered in {self._timeout:g} s") from error
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise Unanswered(f"{method} {path} failed: {error}") from error

    async def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        headers: Params | None,
        body: object,
        limits: aiohttp.ClientTimeout | None,
    ) -> aiohttp.ClientResponse:
        sent = {"Accept": JSON, "Content-Type": JSON, "User-Agent": "tonnage", **(headers or {})}
        await self._api.update_params_for_auth(sent, [], ["BearerToken"])
        response: aiohttp.ClientResponse = await self._api.rest_client.request(
            method,
            self._api.configuration.host + path,
            query_params=list(params.items()) if params else None,
            headers=sent,
            body=body,
            _preload_content=False,
            _request_timeout=limits,
        )
        return response


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else None


def _failure(status: int, content: bytes) -> KubeError:
    try:
        message = msgspec.json.decode(content, type=Status).message
    except msgspec.DecodeError:
        message = content[:200].decode(errors="replace")
    # A proxy answers 408 for a request that it may have passed on.
    if 400 <= status < 500 and status != 408:
        return Rejected(status, message)
    return Unanswered(f"{message} (HTTP {status})")


@asynccontextmanager
async def connect(kubeconfig: str, *, qps: float, burst: int, timeout: float) -> AsyncIterator[Kube]:
    """With no kubeconfig, uses the pod's own ServiceAccount."""
    configuration = client.Configuration()
    try:
        if kubeconfig:
            os.stat(kubeconfig)  # noqa: PTH116 (the loader would take a missing file for an empty one)
            await config.load_kube_config(
                kubeconfig, client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(client_configuration=configuration)
    except (config.ConfigException, OSError, yaml.YAMLError) as error:
        source = repr(kubeconfig) if kubeconfig else "is unset and this is not a pod"
        raise SettingsError(f"kubeClient.kubeconfig {source}: {error}") from error
    configuration.connection_pool_maxsize = _CONNECTIONS
    async with client.ApiClient(configuration) as api:
        yield Kube(api, Limiter(qps, burst), timeout)


def connect_as_configured(
    settings: KubeClientSettings, *, qps: float, burst: int
) -> AbstractAsyncContextManager[Kube]:
    """`qps` and `burst` are the service's defaults."""
    return connect(
        settings.kubeconfig,
        qps=settings.qps or qps,
        burst=settings.burst or burst,
        timeout=settings.timeout_seconds,
    )
