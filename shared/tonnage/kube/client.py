"""Requests to the Kubernetes API: raw bytes in, slim structs out, through one rate limit."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from tonnage.kube.decoding import decode
from tonnage.kube.kubeconfig import Login, from_files, from_pod
from tonnage.kube.limiter import Limiter
from tonnage.kube.transport import Transport, opened
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import KubeClientSettings
from tonnage.runtime.tracing import child_span

T = TypeVar("T")
Params = Mapping[str, str]

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_USER_QPS = 200
# The API server takes 3 MiB of an object, and JSON may need six bytes for one.
_MAX_LINE = 32 << 20


class KubeError(Exception):
    """The base of every failure of a request to Kubernetes."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message if status is None else f"{message} (HTTP {status})")
        self.message = message


class Rejected(KubeError):
    """The API server said no, so the request had no effect."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message, status)
        self.status = status


class Absent(Rejected):
    """The object that the path names does not exist.

    No other 404 proves that. It may be a proxy's or a webhook's, or say that the object's namespace is gone.
    """

    def __init__(self, message: str) -> None:
        super().__init__(404, message)


class Unanswered(KubeError):
    """The outcome is unknown: a write may have been applied, or may be applied later."""


class _Details(msgspec.Struct):
    kind: str = ""
    name: str = ""


class Status(msgspec.Struct):
    """The body of the API server's error replies."""

    code: int = 0
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


def annotation_patch(uid: str, annotations: Mapping[str, str | None]) -> object:
    """Return a merge patch that sets annotations, only on the object with this UID. None removes a key."""
    return {"metadata": {"uid": uid, "annotations": annotations}}


def pod_path(namespace: str, name: str) -> str:
    """Return the API path of a pod."""
    return f"/api/v1/namespaces/{segment(namespace)}/pods/{segment(name)}"


def node_path(name: str) -> str:
    """Return the API path of a node."""
    return f"/api/v1/nodes/{segment(name)}"


def segment(name: str) -> str:
    """Return a name as one segment of a path, or raise `Absent` if no object can have that name.

    Quoting alone is not enough, because the API server unquotes a path before it splits it.
    """
    if name in ("", ".", "..") or "/" in name:
        raise Absent(f"no object can be named {name!r}")
    return quote(name, safe="")


class Kube:
    """A rate-limited client of the Kubernetes API, which decodes each reply into the type that it is given.

    A failed request raises `Rejected` if it certainly had no effect, and `Unanswered` if that is not known. A
    `background` request gives way to the others, and its wait for the rate limit does not count towards its
    timeout.
    """

    def __init__(self, transport: Transport, limiter: Limiter, timeout: float) -> None:
        self._transport = transport
        self._limiter = limiter
        self._timeout = timeout
        # By path: why a watch keeps failing.
        self.broken_watches: dict[str, str] = {}

    def slowed(self, qps: float, burst: int) -> "Kube":
        """Return a client that shares this one's connections and rate limit, under a further limit."""
        return Kube(self._transport, self._limiter.lowered(qps, burst), self._timeout)

    def with_timeout(self, timeout: float) -> "Kube":
        """Return a client that shares this one's connections and rate limit, with another timeout."""
        return Kube(self._transport, self._limiter, timeout)

    def waiting_for(self) -> str | None:
        """Return which watch keeps failing and why, for the readiness probe, or None if none does."""
        return next((f"a watch of {path}: {why}" for path, why in self.broken_watches.items()), None)

    async def get(self, path: str, kind: type[T], params: Params | None = None, *, accept: str = JSON) -> T:
        """Read an object, or one page of a list."""
        return await self._call("GET", path, kind, params=params, headers={"Accept": accept})

    async def server_time(self) -> int:
        """Return the API server's time in whole Unix seconds, from the Date header of a reply."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._limiter.take()
                async with await self._send("GET", "/version", None, None, None, None) as response:
                    await response.read()
            return int(parsedate_to_datetime(response.headers.get("Date", "")).timestamp())
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unanswered(f"the API server did not tell the time: {_describe(error)}") from error

    async def post(
        self,
        path: str,
        body: object,
        kind: type[T],
        params: Params | None = None,
        *,
        background: bool = False,
    ) -> T:
        """Create an object, or post to a subresource such as a pod's binding. `body` may hold structs."""
        return await self._call("POST", path, kind, params=params, body=body, background=background)

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool) -> None:
        """Evict the pod with this UID through the Eviction API, which respects disruption budgets.

        A 429 here is a budget's refusal, so it is raised at once and does not slow the client down.
        """
        options = {**_only_if_uid(uid), "dryRun": ["All"] if dry_run else []}
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": options,
        }
        await self._call(
            "POST", f"{pod_path(namespace, name)}/eviction", msgspec.Raw, body=body, honour_retry_after=False
        )

    async def patch(
        self, path: str, body: object, kind: type[T], *, accept: str = JSON, background: bool = False
    ) -> T:
        """Apply a merge patch. A `uid` or `resourceVersion` in its metadata acts as a precondition."""
        headers = {"Accept": accept, "Content-Type": "application/merge-patch+json"}
        return await self._call("PATCH", path, kind, body=body, headers=headers, background=background)

    async def delete(self, path: str, body: object = None, *, background: bool = False) -> None:
        """Delete an object. `body` may hold DeleteOptions."""
        await self._call("DELETE", path, msgspec.Raw, body=body, background=background)

    async def lines(
        self, path: str, params: Params, *, accept: str, silence: float
    ) -> AsyncGenerator[bytes, None]:
        """Yield the lines of a streamed reply. `silence` seconds without a byte raise `Unanswered`."""
        await self._limiter.take()
        limits = aiohttp.ClientTimeout(connect=self._timeout, sock_read=silence)
        try:
            async with await self._send("GET", path, params, {"Accept": accept}, None, limits) as response:
                if response.status >= 300:
                    await asyncio.sleep(min(_retry_after(response) or 0, silence))
                    raise _failure(path, response.status, await response.read())
                self.broken_watches.pop(path, None)
                # aiohttp's own line reader refuses lines as long as a large object.
                # A last line without its end was cut short, and the next watch brings it again.
                begun = bytearray()
                async for chunk in response.content.iter_any():
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        yield bytes(begun) + end
                        begun.clear()
                    begun += rest
                    if len(begun) > _MAX_LINE:
                        raise Unanswered(f"watch of {path} sent a line of over {_MAX_LINE >> 20} MiB")
        except (aiohttp.ClientError, OSError) as error:
            raise Unanswered(f"watch of {path} broke: {_describe(error)}") from error

    async def websocket(self, path: str, params: Params, protocol: str) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket to a subresource, such as a pod's port-forward."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._limiter.take()
                return await self._transport.websocket(
                    path, params=params, protocols=[protocol], timeout=aiohttp.ClientWSTimeout(ws_close=1)
                )
        except aiohttp.WSServerHandshakeError as error:
            # aiohttp does not keep the body, which would say more.
            raise _failure(path, error.status, f"GET {path} was refused".encode()) from error
        except TimeoutError as error:
            raise Unanswered(f"GET {path} was not answered in {self._timeout:g} s") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unanswered(f"GET {path} failed: {_describe(error)}") from error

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
        honour_retry_after: bool = True,
    ) -> T:
        """Send a request within the timeout, and repeat it after a Retry-After where that is safe."""
        if background:
            # A background request may queue for long, so its wait is outside the timeout.
            await self._limiter.take(background=background)
        try:
            async with asyncio.timeout(self._timeout):
                if not background:
                    await self._limiter.take(background=background)
                while True:
                    with child_span(f"kubernetes {method}", {"url.path": path}):
                        async with await self._send(method, path, params, headers, body, None) as response:
                            content = await response.read()
                    if response.status < 300:
                        return decode(content, kind)
                    pause = _retry_after(response) if honour_retry_after else None
                    # A write that failed with 5xx may have been applied, so only its caller can repeat it.
                    if pause is None or (method != "GET" and response.status != 429):
                        raise _failure(path, response.status, content)
                    self._limiter.back_off(pause)
                    await asyncio.sleep(pause)
                    await self._limiter.take(background=background)
        except TimeoutError as error:
            raise Unanswered(f"{method} {path} was not answered in {self._timeout:g} s") from error
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise Unanswered(f"{method} {path} failed: {_describe(error)}") from error

    async def _send(
        self,
        method: str,
        path: str,
        params: Params | None,
        headers: Params | None,
        body: object,
        limits: aiohttp.ClientTimeout | None,
    ) -> aiohttp.ClientResponse:
        return await self._transport.request(
            method,
            path,
            {"Accept": JSON, "Content-Type": JSON, **(headers or {})},
            stream=limits is not None,
            params=params,
            data=None if body is None else json.dumps(body, default=msgspec.to_builtins),
            # In place of aiohttp's five minutes, the caller's deadline applies.
            timeout=limits or aiohttp.ClientTimeout(),
        )


def _only_if_uid(uid: str) -> dict[str, object]:
    """Return the delete option that spares a newer pod which has taken the name of the one that was meant."""
    return {"preconditions": {"uid": uid}}


def _describe(error: Exception) -> str:
    # aiohttp's own text quotes the proxy's address, password included.
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return str(error) or type(error).__name__


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else None


def _failure(path: str, status: int, content: bytes) -> KubeError:
    """Return the error that a reply with this status stands for."""
    try:
        body_status = decode(content, Status)
    except ValueError:
        body_status = Status(message=content[:200].decode(errors="replace"))
    message = body_status.message
    named = f"/{body_status.details.kind}/{quote(body_status.details.name, safe='')}"
    if status == 404 and path.endswith((named, f"{named}/eviction")):
        return Absent(message)
    # A proxy answers 408 for a request that it may have passed on.
    if 400 <= status < 500 and status != 408:
        return Rejected(status, message)
    return Unanswered(message, status)


@asynccontextmanager
async def connect(kubeconfig: str, *, qps: float, burst: int, timeout: float) -> AsyncIterator[Kube]:
    """Open a client for a service. With no kubeconfig, it uses the pod's own ServiceAccount."""

    async def load() -> Login:
        try:
            return await (from_files([Path(kubeconfig)]) if kubeconfig else from_pod())
        except SettingsError as error:
            raise SettingsError(f"kubeClient.kubeconfig: {error}") from error

    async with opened(load) as transport:
        yield Kube(transport, Limiter(qps, burst), timeout)


@asynccontextmanager
async def connect_as_user(
    paths: Sequence[Path], context: str, timeout: float
) -> AsyncIterator[tuple[Kube, str]]:
    """Open a client for a person's kubeconfig files, and yield it with its server's address."""
    async with opened(partial(from_files, paths, context)) as transport:
        yield Kube(transport, Limiter(_USER_QPS, _USER_QPS), timeout), transport.host


def connect_as_configured(
    settings: KubeClientSettings, *, qps: float, burst: int
) -> AbstractAsyncContextManager[Kube]:
    """Open a client as the `kubeClient` settings describe. `qps` and `burst` are the service's defaults."""
    return connect(
        settings.kubeconfig,
        qps=settings.qps or qps,
        burst=settings.burst or burst,
        timeout=settings.timeout_seconds,
    )
