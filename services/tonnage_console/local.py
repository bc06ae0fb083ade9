"""The console on a user's own machine, where it reads with that user's kubeconfig."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web

from tonnage.kube.kubeconfig import context_namespace, from_files
from tonnage.kube.transport import opened
from tonnage_console.access import TOKEN_PARAMETER, TokenAccess, is_secret
from tonnage_console.failures import failure
from tonnage_console.relay import Relay
from tonnage_console.site import Session, Site, listening

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class LocalConsole:
    """The addresses of a console that is running."""

    server: str  # the API server's
    address: str
    # Leads to `address`, once. It is for a browser's command line, which every user of the machine can read.
    one_time_address: str


@asynccontextmanager
async def local_console(
    kubeconfigs: Sequence[Path], context: str, namespace: str, port: int
) -> AsyncIterator[LocalConsole]:
    """Serve the console on loopback for as long as the block runs. Port 0 is any that is free."""
    access, ticket = TokenAccess(), secrets.token_urlsafe(24)
    start = "/?" + urlencode({**({"ns": namespace} if namespace else {}), TOKEN_PARAMETER: access.token})
    async with opened(partial(from_files, kubeconfigs, context)) as transport:
        session = Session(transport.host, context_namespace(kubeconfigs, context))
        app = Site(access, Relay(transport), session).application()
        app.add_routes([_one_time_redirect(ticket, start)])
        async with listening(app, _HOST, port) as bound:
            origin = f"http://{_HOST}:{bound}"
            yield LocalConsole(transport.host, origin + start, f"{origin}/open?ticket={ticket}")


def _one_time_redirect(ticket: str, location: str) -> web.RouteDef:
    is_used = False

    async def redirect(request: web.Request) -> web.Response:
        nonlocal is_used
        if is_used or not is_secret(request.query.get("ticket", ""), ticket):
            raise failure(web.HTTPForbidden, "WrongToken", "open the address that `tonnage console` printed")
        is_used = True
        raise web.HTTPSeeOther(location)

    return web.get("/open", redirect, allow_head=False)
