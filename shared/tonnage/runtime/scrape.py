"""The /metrics route, and who may read the series that name a tenant's pods, namespace or quota."""

import asyncio
import hmac
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import structlog
from aiohttp import web

from tonnage.runtime import metrics
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import TelemetrySettings

log = structlog.get_logger()

# Returns some series, as pieces of text. Its argument says whether they may name tenants.
TextMetrics = Callable[[bool], Iterable[str]]

# Each has a copy of the accounts for as long as its reader takes.
_MAX_SCRAPES = 8
_SCRAPE_SECONDS = 60


class Scrapes:
    """The handler of /metrics. With a token file, only the token's bearer sees the series about tenants."""

    def __init__(
        self,
        settings: TelemetrySettings,
        card_metrics: TextMetrics | None,
        own_metrics: TextMetrics | None = None,
    ) -> None:
        self._sources = list(filter(None, (own_metrics, card_metrics if settings.card_metrics else None)))
        self._token_file = Path(settings.token_file) if settings.token_file else None
        # Callers with the token are counted apart, so that those without cannot keep them out.
        self._in_progress = Counter[bool]()
        if self._token_file is not None:
            _read_token(self._token_file)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        """Stream the metrics, or raise a 401 response for a wrong token or a 503 for too many scrapes."""
        tenants = self._may_see_tenants(request)
        if self._in_progress[tenants] >= _MAX_SCRAPES:
            raise web.HTTPServiceUnavailable(
                text="too many scrapes are in progress\n", headers={"Retry-After": "1"}
            )
        self._in_progress[tenants] += 1
        try:
            return await self._write(request, tenants)
        finally:
            self._in_progress[tenants] -= 1

    def _may_see_tenants(self, request: web.Request) -> bool:
        """Return whether the caller may see tenants' names.

        A wrong token gets a 401 response, so that a scraper's mistake is noticed.
        """
        if self._token_file is None:
            return True
        if (header := request.headers.get("Authorization")) is None:
            return False
        scheme, _, sent = header.encode(errors="surrogateescape").partition(b" ")
        try:
            # Read each time, since it may be rotated.
            if scheme.lower() == b"bearer" and hmac.compare_digest(
                sent.strip(), _read_token(self._token_file)
            ):
                return True
        except SettingsError as error:
            log.warning("no scraper's token is accepted", error=str(error))
        raise web.HTTPUnauthorized(text="the bearer token is wrong\n", headers={"WWW-Authenticate": "Bearer"})

    async def _write(self, request: web.Request, tenants: bool) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": metrics.CONTENT_TYPE})
        try:
            async with asyncio.timeout(_SCRAPE_SECONDS):
                await response.prepare(request)
                await response.write(metrics.exposition())
                for text in (text for source in self._sources for text in source(tenants)):
                    if text:
                        await response.write(text.encode())
                    # A large cluster has megabytes of these, and no decision may wait for them.
                    await asyncio.sleep(0)
        except (ConnectionError, TimeoutError):
            if request.transport is not None:
                request.transport.abort()
        return response


def _read_token(path: Path) -> bytes:
    try:
        token = path.read_bytes().strip()
    except OSError as error:
        raise SettingsError(f"telemetry.tokenFile {str(path)!r}: {error.strerror}") from error
    if not token:
        raise SettingsError(f"telemetry.tokenFile {str(path)!r} is empty")
    return token
