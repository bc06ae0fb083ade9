"""Puts authentication, the limits and authorization in front of each of the view's handlers."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from aiohttp import web

from tonnage.api.view import ROOT, USE_REPORTS
from tonnage.kube.client import KubeError
from tonnage.model.errors import quoted
from tonnage.runtime.http import json_response
from tonnage.views.audience import Audience
from tonnage_view import discovery
from tonnage_view.access.callers import Caller
from tonnage_view.access.front_proxy import FrontProxy
from tonnage_view.access.reviews import ALLOWED_SECONDS, Reviews
from tonnage_view.access.shares import Shares
from tonnage_view.routing import Failure, Route
from tonnage_view.statuses import with_statuses

_Authenticated = Callable[[web.Request, Caller], Awaitable[web.StreamResponse]]

# Below the minute after which the API server gives up.
_REQUEST_SECONDS = 50
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Server:
    """The view's HTTP routes. Each answers only the API server."""

    def __init__(self, proxy: FrontProxy, reviews: Reviews) -> None:
        self._proxy = proxy
        self._reviews = reviews
        self._requests = Shares(running=4, each=32, total=512)
        self._streams = Shares(running=32, each=32, total=512)

    def routes(self, features: Sequence[Route], take_use_report: _Authenticated) -> Iterator[web.RouteDef]:
        """Yield the routes for discovery, for agents' reports and for the features."""
        for path, document in discovery.documents(features).items():
            yield self._route("GET", path, partial(_constant, document))
        yield self._route("POST", f"{ROOT}/{USE_REPORTS}", take_use_report)
        for route in features:
            end = f"{route.resource}/{{name}}" if route.named else route.resource
            for path in (f"{ROOT}/{end}", f"{ROOT}/namespaces/{{namespace}}/{end}"):
                yield self._route(route.method, path, partial(self._answer, route), route.resource)
        yield self._route("*", "/apis{rest:.*}", _unknown)

    def _route(self, method: str, path: str, handler: _Authenticated, resource: str = "") -> web.RouteDef:
        async def authenticated(request: web.Request) -> web.StreamResponse:
            return await handler(request, self._proxy.caller(request))

        return web.route(method, path, with_statuses(authenticated, resource))

    async def _answer(self, route: Route, request: web.Request, caller: Caller) -> web.StreamResponse:
        namespace = request.match_info.get("namespace", "")
        if namespace and not _NAMESPACE.fullmatch(namespace):
            raise Failure(400, f"no namespace can be named {quoted(namespace)}")
        if route.needs_namespace and not namespace:
            raise Failure(400, f"{route.resource} needs a namespace")
        if route.streams and request.query.get("watch") in ("true", "1"):
            async with self._streams.turn(caller.party):
                return await self._stream(route, request, caller, namespace)
        async with asyncio.timeout(_REQUEST_SECONDS), self._requests.turn(caller.party):
            return await route.handler(request, await self._reviews.audience(caller, namespace))

    async def _stream(
        self, route: Route, request: web.Request, caller: Caller, namespace: str
    ) -> web.StreamResponse:
        audience = await self._reviews.audience(caller, namespace)
        guard = asyncio.create_task(self._end_when_revoked(request, caller, audience), name="stream's access")
        try:
            return await route.handler(request, audience)
        finally:
            guard.cancel()

    async def _end_when_revoked(self, request: web.Request, caller: Caller, audience: Audience) -> None:
        """Close a stream's connection, which cancels its handler, once its audience is not confirmed."""
        with suppress(Failure, KubeError):
            while True:
                await asyncio.sleep(ALLOWED_SECONDS)
                if await self._reviews.audience(caller, audience.namespace) != audience:
                    break
        if request.transport:
            request.transport.abort()


async def _constant(document: object, _request: web.Request, _caller: Caller) -> web.StreamResponse:
    return json_response(document)


async def _unknown(request: web.Request, _caller: Caller) -> web.StreamResponse:
    raise Failure(404, f"the view does not serve {request.method} {quoted(request.path)}")
