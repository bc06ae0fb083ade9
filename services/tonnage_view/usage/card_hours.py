"""The resource `usage`: card-hours over a range of days, from the stored records."""

import asyncio
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

from aiohttp import web
from msgspec import Struct, field

from tonnage.model.errors import Invalid
from tonnage.runtime.http import json_response
from tonnage.runtime.threads import in_thread
from tonnage.views.audience import Audience
from tonnage.views.card_hours import OTHER, CardHours, Dimension, Gap, UnreadRecord, read_dimensions
from tonnage_view.hang_ups import to_its_end
from tonnage_view.routing import Route, read_query
from tonnage_view.usage.clock import Clock
from tonnage_view.usage.core.amounts import DAY, Interval, clipped, joined
from tonnage_view.usage.core.periods import MAX_GAPS
from tonnage_view.usage.core.record import Record
from tonnage_view.usage.core.sums import Sums
from tonnage_view.usage.days import day_of, day_text, time_text
from tonnage_view.usage.store import Listed, Store, latest_mark

_DEFAULT_DAYS = 30
# Each may take seconds of the one thread that all answers share.
_READERS = 2
# The recorder writes more often than this.
_LATE = 120_000


class _Query(Struct):
    first: date | None = field(name="from", default=None)
    last: date | None = field(name="to", default=None)
    by: str = "day,namespace,queue,model"


def routes(store: Store, clock: Clock) -> list[Route]:
    """Return the route of `usage`. It needs neither NATS nor the ledger."""
    readers = asyncio.Semaphore(_READERS)

    async def answer(request: web.Request, audience: Audience) -> web.StreamResponse:
        query, now = read_query(request, _Query), clock.now() + clock.offset
        by, days = read_dimensions(query.by), _days(query, now // DAY)
        async with readers:
            return json_response(await read_card_hours(store, days, by, audience.namespace, now))

    return [Route("usage", answer)]


async def read_card_hours(
    store: Store, days: range, by: list[Dimension], namespace: str, now: int
) -> CardHours:
    """Return the card-hours of one namespace, or of all if that is empty. `now` is the server's time."""
    records, sums = await store.list(), Sums(by, namespace)
    gaps, unread, folded = _unrecorded(records, now), [], set()
    async for listed, record in store.read([each for each in records if each.day in days]):
        day = day_text(listed.day)
        if not isinstance(record, Record):
            unread.append(UnreadRecord(day, listed.name, record))
            continue
        sums.add(day, record)
        gaps += record.gaps
        if OTHER in record.namespaces:
            folded.add(day)
    gaps = joined(clipped(gaps, days.start * DAY, days.stop * DAY), MAX_GAPS)
    return CardHours(
        day_text(days[0]),
        day_text(days[-1]),
        by,
        await to_its_end(in_thread(sums.rows, "usage rows")),
        sums.total(),
        await _recorded_from(store, records, days.start),
        time_text(mark.until) if (mark := latest_mark(records)) else "",
        [Gap(time_text(start), time_text(end)) for start, end in gaps],
        unread,
        sorted(folded),
    )


async def _recorded_from(store: Store, records: Sequence[Listed], first_day: int) -> str:
    """Return the first moment that the records count, or "" if that is before `first_day`."""
    if not records or records[0].day < first_day:
        return ""
    read = [record.since async for _, record in store.read(records[:1]) if isinstance(record, Record)]
    return time_text(read[0] if read else records[0].day * DAY)


def _days(query: _Query, today: int) -> range:
    last = day_of(query.last) if query.last else max(today, day_of(query.first or date.min))
    first = day_of(query.first) if query.first else max(last - _DEFAULT_DAYS + 1, day_of(date.min))
    if first > last:
        raise Invalid(f"the first day, {day_text(first)}, is after the last, {day_text(last)}")
    return range(first, last + 1)


def _unrecorded(records: Sequence[Listed], now: int) -> list[Interval]:
    """Return the days between records that have none, and the time since the last write if that is long."""
    days = [record.day for record in records if record.day <= now // DAY]
    gaps = [((before + 1) * DAY, after * DAY) for before, after in pairwise(days) if after > before + 1]
    if (mark := latest_mark(records)) and now - mark.until > _LATE:
        gaps.append((mark.until, now))
    return gaps
