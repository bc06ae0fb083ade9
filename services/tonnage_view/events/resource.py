"""Answers with past events, or with those that follow a cursor."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from tonnage.api.events import MOST_ON_A_PAGE, EventPage
from tonnage.inquiry.event_stream import StreamPosition
from tonnage.runtime.http import json_response
from tonnage.views.audience import Audience
from tonnage.views.events import EventFilter, for_its_tenant, read_fields
from tonnage_view.events.recent import KeptEvent, RecentEvents
from tonnage_view.routing import Route, read_query

# A watch ends with its first events, or after this long, so that no proxy on the way finds it idle.
_WAIT_SECONDS = 20.0
# Looking at intervals costs the same however many events there are.
_LOOK_SECONDS = 0.2

_Text = Annotated[str, Meta(max_length=253)]


class _Query(Struct):
    pod: _Text = ""
    node: _Text = ""
    kind: _Text = ""
    tail: Annotated[int, Meta(ge=0, le=MOST_ON_A_PAGE)] = 50
    cursor: _Text = ""
    watch: bool = False


def routes(recent: RecentEvents) -> list[Route]:
    """Return the route of `events`."""
    return [Route("events", _Events(recent).answer, streams=True)]


@dataclass(frozen=True)
class _Events:
    recent: RecentEvents

    async def answer(self, request: web.Request, audience: Audience) -> web.StreamResponse:
        query = read_query(request, _Query)
        wanted = EventFilter(query.pod, audience.namespace, query.node, query.kind)
        after = StreamPosition.of_cursor(query.cursor) if query.cursor else None
        start = await self.recent.catch_up()
        if after is None:
            found = list(islice(self._matching(wanted, start), query.tail))[::-1]
            end, incomplete = self.recent.end, len(found) < query.tail and not self.recent.has_all(start)
        else:
            if after.created != start.created or after.sequence < start.sequence:
                after = start
            incomplete = not self.recent.has_all(after)
            found, end = await self._following(wanted, after, wait=query.watch and not incomplete)
        events = filter(None, (read_fields(event.content) for event in found))
        shown = list(events if audience.sees_all else map(for_its_tenant, events))
        return json_response(EventPage(shown, end.cursor, incomplete))

    def _matching(self, wanted: EventFilter, after: StreamPosition) -> Iterator[KeptEvent]:
        return (event for event in self.recent.newest_first(after) if wanted.accepts(event.keys))

    async def _following(
        self, wanted: EventFilter, after: StreamPosition, *, wait: bool
    ) -> tuple[list[KeptEvent], StreamPosition]:
        """Return a page of the events after a position, oldest first, and the position that it reaches."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + (_WAIT_SECONDS if wait else 0)
        while True:
            found, end = list(self._matching(wanted, after))[::-1], self.recent.end
            if len(found) > MOST_ON_A_PAGE:
                return found[:MOST_ON_A_PAGE], StreamPosition(end.created, found[MOST_ON_A_PAGE - 1].sequence)
            if found or clock() >= deadline:
                return found, end
            after = end
            await asyncio.sleep(_LOOK_SECONDS)
