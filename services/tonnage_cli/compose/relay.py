"""Passes traces on to the viewer, and drops them while there is none.

A service cannot tell which Compose profiles are on, and would log a failure for every batch.
"""

import contextlib

import aiohttp
from aiohttp import web

from tonnage_cli.compose.containers import NETWORK

_FORWARD_SECONDS = 3
_MAX_BYTES = 16 << 20


def application(viewer_url: str) -> web.Application:
    """Return the web application that forwards OTLP traces, and answers 200 if the viewer is unreachable."""

    async def forward(request: web.Request) -> web.Response:
        body, headers = await request.read(), {"Content-Type": request.content_type}
        timeout = aiohttp.ClientTimeout(_FORWARD_SECONDS)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request(
                "POST", f"{viewer_url}{request.path}", data=body, headers=headers, timeout=timeout
            ) as reply:
                return web.Response(
                    status=reply.status, body=await reply.read(), content_type=reply.content_type
                )
        return web.Response(content_type=request.content_type)

    app = web.Application(client_max_size=_MAX_BYTES)
    app.router.add_post("/v1/traces", forward)
    return app


def serve(viewer_url: str) -> None:
    """Run the relay until the process is told to stop."""
    web.run_app(application(viewer_url), host=NETWORK.bind_address, port=NETWORK["trace-relay"], print=None)
