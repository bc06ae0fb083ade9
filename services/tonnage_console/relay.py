"""Passes the page's questions on to the view. Nothing else of the Kubernetes API can be reached this way."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tonnage.api.view import view_path
from tonnage.kube.transport import Transport
from tonnage_console.access import TOKEN_PARAMETER
from tonnage_console.failures import failure
from tonnage_console.renderings import FORM_PARAMETER

# The method, the resource, and whether a name follows. A placement is a question too, and holds nothing.
_QUESTIONS = {
    *(("GET", resource, False) for resource in ("overview", "fleet", "quotas", "waiting", "usage", "idle")),
    ("GET", "nodes", True),
    ("GET", "explanations", True),
    ("POST", "placements", False),
}
# The API server unquotes a path before it splits it, so quoting would not keep `/` or `..` in its segment.
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_OWN_PARAMETERS = TOKEN_PARAMETER, FORM_PARAMETER
# Longer than the scheduler may take for an explanation.
_SECONDS = 35
_MAX_IN_PROGRESS = 256


@dataclass(frozen=True)
class Answer:
    """What the view, or the API server in its place, replied."""

    status: int
    body: bytes
    etag: str


class Relay:
    """Asks the view through the API server. No header of the browser's or of the server's is copied."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._in_progress = 0

    async def ask(
        self,
        request: web.Request,
        identity: Mapping[str, str],
        resource: str,
        *,
        body: bytes | None = None,
        etag: str = "",
    ) -> Answer:
        """Ask for `resource`, with the request's namespace, name and query. Raise a response on failure."""
        namespace, name = request.match_info.get("namespace", ""), request.match_info.get("name", "")
        if (request.method, resource, bool(name)) not in _QUESTIONS:
            raise failure(web.HTTPNotFound, "NotFound", "the console does not ask that")
        if not all(_NAME.fullmatch(part) for part in (namespace, name) if part):
            raise failure(web.HTTPBadRequest, "BadRequest", "a name has only letters, digits, -, _ and .")
        if self._in_progress >= _MAX_IN_PROGRESS:
            raise failure(web.HTTPServiceUnavailable, "Overloaded", "too many requests are in progress")
        headers = {"Accept": "application/json", "Content-Type": "application/json", **identity}
        if etag:
            headers["If-None-Match"] = etag
        query = [(key, value) for key, value in request.query.items() if key not in _OWN_PARAMETERS]
        self._in_progress += 1
        try:
            return await self._send(
                request.method, view_path(resource, namespace, name), headers, query, body
            )
        finally:
            self._in_progress -= 1

    async def _send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        query: list[tuple[str, str]],
        body: bytes | None,
    ) -> Answer:
        server = self._transport.host
        try:
            async with (
                asyncio.timeout(_SECONDS),
                await self._transport.request(
                    method, path, headers, stream=False, params=query, data=body
                ) as response,
            ):
                return Answer(response.status, await response.read(), response.headers.get("ETag", ""))
        except TimeoutError:
            message = f"the cluster at {server} did not answer in {_SECONDS} s"
            raise failure(web.HTTPGatewayTimeout, "Timeout", message) from None
        except (aiohttp.ClientError, OSError) as error:
            # Other errors' text may quote the request's headers, or a proxy's password.
            why = error.strerror if isinstance(error, OSError) else None
            message = f"the cluster at {server} cannot be reached: {why or type(error).__name__}"
            raise failure(web.HTTPBadGateway, "Unreachable", message) from None
