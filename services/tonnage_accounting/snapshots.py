"""Answers queries in pages, all cut from one snapshot of the accounts."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple
from uuid import uuid4

import msgspec

from tonnage.accounts.changes import (
    MembersChange,
    QueueChange,
    SampleChange,
    ShareChange,
    SucceededChange,
    TreeChange,
)
from tonnage.api.feed import NodeAccount, Page, Query, QuotaAccount
from tonnage.bus.journal import Journal
from tonnage.bus.rpc import SerialQueue, Unavailable
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.quota_use import quota_account
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim
from tonnage.model.errors import Invalid

_Entry = NodeAccount | QuotaAccount | Claim | SampleChange | SucceededChange | QueueChange

_PAGE_BYTES = 256 << 10
_OPEN_SNAPSHOTS = 16
# For this long after each page, no new query takes a snapshot's place.
_KEPT_SECONDS = 2.0
_MOST_WAITING = 256


class _Snapshot(NamedTuple):
    """A query's entries, kept while its reader asks for the remaining pages."""

    version: int
    entries: list[_Entry]
    kept_until: float


class Snapshots:
    """Takes a snapshot for each query, and keeps a bounded number of snapshots while they are being read."""

    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._ledger = ledger
        self._journal = journal
        # By cursor name, the one that was read longest ago first.
        self._open: BoundedDict[str, _Snapshot] = BoundedDict(_OPEN_SNAPSHOTS)
        self._queue = SerialQueue(_MOST_WAITING, "too many queries are waiting")

    async def answer(self, query: Query) -> Page:
        """Return the first page of a new snapshot, or the page that the query's cursor names."""
        # A reader that has begun does not queue again. There are few, and each has one cursor.
        if query.cursor:
            return self._page(query)
        async with self._queue.turn():
            return self._page(query)

    def _page(self, query: Query) -> Page:
        now = asyncio.get_running_loop().time()
        if query.cursor:
            name, _, offset = query.cursor.partition(".")
            if name not in self._open or not offset.isdecimal():
                raise Invalid("that cursor is unknown or has expired; start again without one")
            (version, entries, _), start = self._open.pop(name), int(offset)
        else:
            name, version, entries, start = uuid4().hex, self._journal.version, list(self._entries(query)), 0
        end, size = start, 0
        while end < len(entries) and size < _PAGE_BYTES:
            size += len(msgspec.json.encode(entries[end]))
            end += 1
        if more := end < len(entries):
            if len(self._open) == _OPEN_SNAPSHOTS and now < next(iter(self._open.values())).kept_until:
                raise Unavailable(f"{_OPEN_SNAPSHOTS} other queries are being paged")
            self._open[name] = _Snapshot(version, entries, now + _KEPT_SECONDS)
        page = entries[start:end]
        return Page(
            self._journal.epoch,
            version,
            nodes=[entry for entry in page if isinstance(entry, NodeAccount)],
            quotas=[entry for entry in page if isinstance(entry, QuotaAccount)],
            claims=[entry for entry in page if isinstance(entry, Claim)],
            cursor=f"{name}.{end}" if more else "",
            sample=[entry for entry in page if isinstance(entry, SampleChange)],
            succeeded=[entry for entry in page if isinstance(entry, SucceededChange)],
            queues=[entry for entry in page if isinstance(entry, QueueChange)],
        )

    def _entries(self, query: Query) -> Iterator[_Entry]:
        accounts, everything = self._ledger.accounts, not query.node and not query.namespace
        for name in sorted({*accounts.nodes, *accounts.loads}):
            if everything or name == query.node:
                yield NodeAccount(
                    name, accounts.nodes.get(name), accounts.loads.get(name, {}), accounts.spare.get(name)
                )
        for name in sorted({*accounts.limits, *accounts.used, *self._ledger.quotas}):
            if everything or name == query.namespace:
                yield quota_account(self._ledger, name)
        for claim in accounts.claims.values():
            if query.node in ("", claim.node) and query.namespace in ("", claim.namespace):
                yield claim
        if everything:
            yield from (SampleChange(slot, shape) for slot, shape in accounts.sample.items())
            yield from (SucceededChange(uid, member) for uid, member in accounts.succeeded.items())
        if everything and (queues := accounts.queues).tree is not None:
            yield TreeChange(queues.tree)
            yield from (MembersChange(namespace, leaves) for namespace, leaves in queues.members.items())
            yield from (ShareChange(name, share) for name, share in queues.shares.items())
