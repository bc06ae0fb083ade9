"""The console's routes, the headers that confine its page, and its listener."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tonnage.runtime.errors import SettingsError
from tonnage.runtime.http import json_response
from tonnage.views.explanation_text import MEANINGS
from tonnage_console.access import Access
from tonnage_console.failures import failure
from tonnage_console.relay import Answer, Relay
from tonnage_console.renderings import FORM_PARAMETER, RENDERINGS

STATIC = Path(__file__).parent / "static"
SCREENS = "", "fleet", "queues", "waiting", "usage", "fit"

_PAGE = (STATIC / "index.html").read_bytes()
# The system's own table may be wrong about `.js`, and a browser then refuses the module.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

# With Trusted Types and no policy, the browser itself refuses to parse any string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    # With `no-referrer`, a browser would send `Origin: null` to the console itself.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ETAG = re.compile(r'"\w{1,64}"', re.ASCII)
_MAX_BODY = 64 << 10
# A proxy's session cookie and an ID token each grow with the user's groups.
_MAX_HEADER_BYTES = 64 << 10
_COMPRESS_FROM = 4 << 10


class Session(msgspec.Struct, frozen=True):
    """What the page is told of where it reads. Either may be empty."""

    server: str = ""
    namespace: str = ""  # the one to show a user who may not see them all


@dataclass(frozen=True)
class Site:
    """The handlers. Only the static files, which are the same for everyone, are served to any caller."""

    access: Access
    relay: Relay
    session: Session

    def application(self) -> web.Application:
        """Return the application that serves the console."""

        @web.middleware
        async def check_site(request: web.Request, handler: Handler) -> web.StreamResponse:
            self.access.check_site(request)
            return await handler(request)

        app = web.Application(middlewares=[check_site], client_max_size=_MAX_BODY)
        app.on_response_prepare.append(_add_headers)
        app.add_routes(web.get(f"/{screen}", self._page) for screen in SCREENS)
        app.add_routes(_file_route(path) for path in STATIC.rglob("*") if path.suffix in _TYPES)
        app.router.add_get("/session", self._session)
        for scope in "/api", "/api/namespaces/{namespace}":
            app.router.add_route("*", scope + "/{resource}", self._question)
            app.router.add_route("*", scope + "/{resource}/{name}", self._question)
        return app

    async def _page(self, request: web.Request) -> web.Response:
        try:
            self.access.admit(request)
            status = 200
        except web.HTTPError as refusal:
            # The page holds no data, and tells the user why its own first request is refused.
            status = refusal.status
        return web.Response(body=_PAGE, status=status, content_type="text/html", charset="utf-8")

    async def _session(self, request: web.Request) -> web.Response:
        self.access.admit(request)
        return json_response({**msgspec.structs.asdict(self.session), "reasons": MEANINGS})

    async def _question(self, request: web.Request) -> web.Response:
        identity, body = self.access.admit(request), None
        if request.method == "POST":
            if request.content_type != "application/json":
                raise failure(web.HTTPUnsupportedMediaType, "UnsupportedMediaType", "the body must be JSON")
            body = await request.read()
        etag = request.headers.get("If-None-Match", "")
        resource, etag = request.match_info["resource"], etag if _ETAG.fullmatch(etag) else ""
        answer = await self.relay.ask(request, identity, resource, body=body, etag=etag)
        render = RENDERINGS.get((resource, request.query.get(FORM_PARAMETER, "")))
        if render is None or answer.status != 200:
            return _response(answer)
        try:
            return render(answer.body)
        except msgspec.DecodeError as error:
            message = f"the view's answer cannot be read, perhaps because it is of another release: {error}"
            raise failure(web.HTTPBadGateway, "Unreadable", message) from error


def _file_route(path: Path) -> web.RouteDef:
    body, content_type = path.read_bytes(), _TYPES[path.suffix]

    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return web.get(f"/static/{path.relative_to(STATIC).as_posix()}", serve)


def _response(answer: Answer) -> web.Response:
    response = web.Response(status=answer.status, body=answer.body, content_type="application/json")
    if _ETAG.fullmatch(answer.etag):
        response.headers["ETag"] = answer.etag
    if len(answer.body) >= _COMPRESS_FROM:
        response.enable_compression()
    return response


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Serve `app` for as long as the block runs, and yield its port. Port 0 is any that is free."""
    runner = web.AppRunner(
        app,
        access_log=None,  # It would record the token.
        handler_cancellation=True,
        shutdown_timeout=0.5,
        auto_decompress=False,
        max_field_size=_MAX_HEADER_BYTES,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else error
            raise SettingsError(f"cannot listen on {host}:{port}: {why}") from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
