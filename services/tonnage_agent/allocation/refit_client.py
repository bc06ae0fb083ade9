"""Asks the refit service to move a container's slices."""

import asyncio
import ssl
from pathlib import Path

import aiohttp
import msgspec

from tonnage.api.refit import RefitRequest, RefitResponse
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.errors import NotMoved

_SECONDS = 2
_MAX_REPLY = 64 << 10


async def request_move(settings: AgentSettings, request: RefitRequest) -> None:
    """Send a request to the refit service. Raises `NotMoved` unless the service confirms the move."""
    if not settings.refit_url:
        raise NotMoved("agent.refitUrl is not set")
    try:
        async with asyncio.timeout(_SECONDS):
            # Both files are rotated under a running agent.
            tls = await asyncio.to_thread(_tls_context, settings.refit_ca_file)
            token = await asyncio.to_thread(_token, settings.refit_token_file)
            reply = await _post(f"{settings.refit_url.rstrip('/')}/refit", tls, token, request)
    except TimeoutError as error:
        raise NotMoved(f"the refit service did not answer in {_SECONDS} s") from error
    except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
        raise NotMoved(f"the call to the refit service failed: {error}") from error
    if not reply.succeeded:
        raise NotMoved(reply.failure_reason or "the refit service gave no reason")


def _tls_context(ca_file: str) -> ssl.SSLContext:
    # Unlike the default context, this one starts with no CA at all.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cafile=ca_file)
    except OSError as error:
        raise NotMoved(f"agent.refitCaFile {ca_file!r} cannot be used: {error}") from error
    return context


def _token(token_file: str) -> str:
    try:
        return Path(token_file).read_text().strip()
    except (OSError, ValueError) as error:
        raise NotMoved(f"agent.refitTokenFile {token_file!r} cannot be read: {error}") from error


async def _post(url: str, tls: ssl.SSLContext, token: str, request: RefitRequest) -> RefitResponse:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, force_close=True)) as session,
        session.post(url, data=msgspec.json.encode(request), headers=headers, allow_redirects=False) as reply,
    ):
        body = b""
        async for chunk in reply.content.iter_any():
            body += chunk
            if len(body) > _MAX_REPLY:
                raise NotMoved(f"the refit service's answer is longer than {_MAX_REPLY} bytes")
        if reply.status != 200:
            text = body[:200].decode(errors="replace").strip()
            raise NotMoved(f"the refit service answered HTTP {reply.status}: {text}")
        return msgspec.json.decode(body, type=RefitResponse)
