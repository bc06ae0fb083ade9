"""The resources `overview`, `fleet` and `nodes`, which the console reads every few seconds.

All viewers share one survey of the fleet, and those who ask the same of it share the answer. Nothing is
worked out while nobody asks.
"""

import asyncio
import gzip
import hashlib
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import msgspec
from aiohttp import web

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.errors import quoted
from tonnage.runtime.http import json_response
from tonnage.runtime.steps import run_steps
from tonnage.scheduling.domains import TIERS, Topology
from tonnage.views.audience import Audience
from tonnage.views.fleet import FleetQuery, fleet_map
from tonnage.views.node_details import node_details
from tonnage.views.overview import fleet_totals, overview
from tonnage.views.survey import Survey, survey
from tonnage.views.switches import group_nodes, path_of
from tonnage_view.routing import Failure, Route, read_query
from tonnage_view.sources import Sources

T = TypeVar("T")

# A survey is used for this many times as long as it took, within these bounds.
_FRESH_FACTOR = 10
_FRESH_SECONDS, _MAX_FRESH_SECONDS = 1.0, 5.0
_KEPT_ANSWERS = 32


def routes(sources: Sources) -> list[Route]:
    """Return the routes of the three resources."""
    answers = _Answers(sources)
    return [
        Route("overview", answers.overview),
        Route("fleet", answers.fleet),
        Route("nodes", answers.node, named=True),
    ]


@dataclass
class _Shared:
    """A value that the first to ask for it works out, while any others wait."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    value: Any = None

    async def get(self, make: Callable[[], Awaitable[T]]) -> T:
        async with self.lock:
            if self.value is None:
                self.value = await make()
        return cast(T, self.value)


@dataclass(frozen=True)
class _Edition:
    """One survey, with all that has been made from it."""

    survey: Survey
    fresh_until: float
    totals: _Shared = field(default_factory=_Shared)
    groups: _Shared = field(default_factory=_Shared)
    answers: BoundedDict[Hashable, _Shared] = field(default_factory=partial(BoundedDict, _KEPT_ANSWERS))


@dataclass(frozen=True)
class _Encoded:
    """An answer that is ready to be sent to any number of viewers."""

    body: bytes
    compressed: bytes
    etag: str

    @classmethod
    def of(cls, answer: object) -> "_Encoded":
        body = msgspec.json.encode(answer)
        return cls(body, gzip.compress(body, 3), f'"{hashlib.sha256(body).hexdigest()[:32]}"')

    def response(self, request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == self.etag:
            return web.Response(status=304, headers={"ETag": self.etag})
        response = web.Response(body=self.body, content_type="application/json", headers={"ETag": self.etag})
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            response.body, response.headers["Content-Encoding"] = self.compressed, "gzip"
        return response


class _Answers:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._topology = Topology(sources.node_labels, sources.settings.gangs.tiers or TIERS)
        self._edition = _Edition({}, fresh_until=0)
        self._surveying = asyncio.Lock()

    async def overview(self, request: web.Request, audience: Audience) -> web.Response:
        edition, vendors = await self._current(), self._sources.replica.planner.vendors

        async def make() -> _Encoded:
            totals = await edition.totals.get(lambda: run_steps(fleet_totals(edition.survey)))
            return _Encoded.of(await run_steps(overview(edition.survey, totals, vendors, audience)))

        return (await edition.answers.setdefault(audience, _Shared()).get(make)).response(request)

    async def fleet(self, request: web.Request, audience: Audience) -> web.Response:
        query = read_query(request, FleetQuery)
        edition = await self._current()

        async def make() -> _Encoded:
            groups = await edition.groups.get(
                lambda: run_steps(group_nodes(list(edition.survey), self._topology))
            )
            return _Encoded.of(await run_steps(fleet_map(edition.survey, groups, audience, query)))

        return (await edition.answers.setdefault((audience, query), _Shared()).get(make)).response(request)

    async def node(self, request: web.Request, audience: Audience) -> web.Response:
        name = request.match_info["name"]
        if (node := (await self._current()).survey.get(name)) is None:
            raise Failure(404, f"no node named {quoted(name)} has cards")
        path = path_of(self._topology.labels.get(name, {}), self._topology.tiers)
        return json_response(node_details(node, path, audience))

    async def _current(self) -> _Edition:
        # Outside the lock, so that during an outage each caller waits only for itself.
        await self._sources.accounts()
        async with self._surveying:
            if (began := time.monotonic()) >= self._edition.fresh_until:
                accounts = self._sources.replica.accounts
                surveyed = await run_steps(survey(accounts, self._sources.use, self._edition.survey))
                now = time.monotonic()
                fresh_for = max(_FRESH_SECONDS, min(_FRESH_FACTOR * (now - began), _MAX_FRESH_SECONDS))
                self._edition = _Edition(surveyed, now + fresh_for)
            return self._edition
