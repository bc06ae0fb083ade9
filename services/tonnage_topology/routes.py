"""Topograph's HTTP routes."""

from collections.abc import Awaitable, Callable
from typing import Literal

from aiohttp import web

from tonnage.bus.rpc import Unavailable
from tonnage.model.errors import Invalid
from tonnage.runtime.http import read_body
from tonnage_topology.core.payload import parse_json, read_payload
from tonnage_topology.handlers import Answer, Call


def routes(ask: Callable[[Call], Awaitable[Answer]]) -> list[web.RouteDef]:
    """Return the three routes, each of which turns its request into a `Call` and passes that to `ask`."""

    async def respond(request: web.Request, route: Literal["generate", "lookup", "topology"]) -> web.Response:
        wants_json = request.headers.get("Accept") == "application/json"
        try:
            if route != "topology":
                answer = await ask(
                    Call(route, read_payload(parse_json(await read_body(request))), "", wants_json)
                )
            elif id_ := request.query.get("uid"):
                answer = await ask(Call(route, id=id_, wants_json=wants_json))
            else:
                raise Invalid("the query needs a uid")
        except Invalid as error:
            answer = Answer(400, f"{error}\n")
        except Unavailable as error:
            answer = Answer(503, f"{error}\n")
        kind = "application/json" if answer.is_json else "text/plain"
        return web.Response(status=answer.status, text=answer.text, content_type=kind)

    async def generate(request: web.Request) -> web.Response:
        return await respond(request, "generate")

    async def lookup(request: web.Request) -> web.Response:
        return await respond(request, "lookup")

    async def topology(request: web.Request) -> web.Response:
        return await respond(request, "topology")

    return [
        web.post("/v1/generate", generate),
        web.post("/v1/lookup", lookup),
        web.get("/v1/topology", topology),
    ]
