"""A local copy of the ledger that follows the writer. It may lag, which costs a retry and nothing else."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import (
    Change,
    ClaimChange,
    HostChange,
    MembersChange,
    NodeChange,
    QuotaChange,
    ShareChange,
    TreeChange,
)
from tonnage.api import subjects
from tonnage.api.accounting import Reply
from tonnage.api.feed import HEARTBEAT_SECONDS, Batch, Page, Query
from tonnage.bus.connection import until_connected
from tonnage.bus.rpc import Unavailable, call
from tonnage.model.errors import Invalid
from tonnage.scheduling.planner import Planner
from tonnage.vendors.registry import Vendors

log = structlog.get_logger()

LEDGER_UNAVAILABLE = "the ledger is not available; check tonnage-accounting and NATS"

_SILENCE_SECONDS = 4 * HEARTBEAT_SECONDS
_MAX_BACKLOG = 10_000
_PAGE_TIMEOUT = 5.0


class _OutOfStep(Exception):
    """The copy can no longer follow the journal, and must be loaded again."""


class Replica:
    """A copy of the ledger's accounts: a snapshot from the writer, kept current from the journal.

    `on_capacity_freed` is called after each change that could let a waiting pod fit. It gets the node,
    the namespace whose quota has more room, and the UID of a claim that has ended. Any may be empty.
    """

    def __init__(
        self, client: Client, vendors: Vendors, on_capacity_freed: Callable[[str, str, str], None]
    ) -> None:
        self.planner = Planner(vendors)
        self.synced = asyncio.Event()
        # Each is called after every change that is applied to the copy, but not when a new copy is loaded.
        self.listeners: list[Callable[[Change], None]] = []
        self._client = client
        self._vendors = vendors
        self._on_capacity_freed = on_capacity_freed
        self._epoch = 0
        self._version = 0
        self._current_at = time.monotonic()
        self._advanced = asyncio.Event()
        # By pod UID: the version of a reply that was applied before the journal brought the same change.
        self._ahead: dict[str, int] = {}
        self._backlog: asyncio.Queue[bytes] = asyncio.Queue(_MAX_BACKLOG)

    async def run(self) -> None:
        """Load a snapshot and follow the journal until cancelled, loading again when out of step."""
        await until_connected(self._client)
        await self._client.subscribe(subjects.JOURNAL_FEED, cb=self._receive)
        last_reason = ""
        while True:
            try:
                await self._load()
                last_reason = ""
                await self._follow()
            except (_OutOfStep, Unavailable, Invalid) as error:
                self.synced.clear()
                if str(error) != last_reason:
                    last_reason = str(error)
                    log.info("reloading the ledger", reason=last_reason)
                await asyncio.sleep(0.1)

    @property
    def accounts(self) -> Accounts:
        """The copied accounts. A reload replaces them, so do not keep them across an `await`."""
        return self.planner.accounts

    @property
    def lag(self) -> float:
        """The seconds since the copy last had all that the writer had sent. A heartbeat comes each second."""
        return time.monotonic() - self._current_at

    @property
    def position(self) -> tuple[int, int]:
        """The copy's epoch and version, which change whenever the journal changes the accounts."""
        return self._epoch, self._version

    async def wait_until_synced(self, timeout: float) -> None:
        """Wait until a snapshot is loaded, or raise `Unavailable` after `timeout` seconds."""
        if not self.synced.is_set():
            try:
                async with asyncio.timeout(timeout):
                    await self.synced.wait()
            except TimeoutError:
                raise Unavailable(LEDGER_UNAVAILABLE) from None

    def learn(self, uid: str, reply: Reply) -> None:
        """Apply a pod's claim from the writer's reply, so that the very next filter sees the claim."""
        if reply.epoch == self._epoch and reply.version > max(self._version, self._ahead.get(uid, 0)):
            self._ahead[uid] = reply.version
            self._apply(ClaimChange(uid, reply.claim))

    def has_reached(self, reply: Reply) -> bool:
        """Return whether the copy has all that the writer knew at this reply."""
        return reply.epoch == self._epoch and reply.version <= self._version

    async def catch_up(self, reply: Reply, timeout: float) -> None:
        """Wait up to `timeout` seconds until the copy has all that the writer knew at this reply."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not self.has_reached(reply):
                    self._advanced.clear()
                    await self._advanced.wait()

    async def _receive(self, message: Msg) -> None:
        # A dropped batch shows up as a gap.
        with suppress(asyncio.QueueFull):
            self._backlog.put_nowait(message.data)

    async def _load(self) -> None:
        # The snapshot will cover all of these, and they may be of an earlier epoch.
        while not self._backlog.empty():
            self._backlog.get_nowait()
        planner, query = Planner(self._vendors), Query()
        while True:
            page = await call(self._client, subjects.QUERY, query, Page, _PAGE_TIMEOUT)
            for node in page.nodes:
                planner.accounts.apply(NodeChange(node.name, node.inventory))
                planner.accounts.apply(HostChange(node.name, node.spare))
            for change in (*page.sample, *page.succeeded, *page.queues):
                planner.accounts.apply(change)
            for quota in page.quotas:
                planner.accounts.apply(QuotaChange(quota.namespace, quota.limits))
            for claim in page.claims:
                planner.accounts.apply(ClaimChange(claim.uid, claim))
            if not page.cursor:
                break
            query = Query(cursor=page.cursor)
        self.planner, self._epoch, self._version, self._ahead = planner, page.epoch, page.version, {}
        self.synced.set()
        self._advanced.set()
        self._on_capacity_freed("", "", "")
        log.info("ledger loaded", nodes=len(planner.accounts.nodes), claims=len(planner.accounts.claims))

    async def _follow(self) -> None:
        decoder = msgspec.json.Decoder(Batch)
        while True:
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    batch = decoder.decode(await self._backlog.get())
            except TimeoutError:
                raise _OutOfStep("the journal has gone silent") from None
            except (ValueError, RecursionError) as error:
                raise _OutOfStep(f"a batch cannot be read: {str(error)[:200]}") from error
            self._apply_batch(batch)

    def _apply_batch(self, batch: Batch) -> None:
        """Apply those of a batch's changes that the snapshot or an earlier reply has not covered."""
        if batch.epoch != self._epoch:
            self._reload_for_new_writer()
            return
        start = batch.version - len(batch.changes)
        self._check_no_gap(start)
        for change in batch.changes[self._version - start :]:
            self._version += 1
            if not isinstance(change, ClaimChange) or self._ahead.get(change.uid, 0) < self._version:
                self._apply(change)
        self._ahead = {uid: version for uid, version in self._ahead.items() if version > self._version}
        if self._backlog.empty():
            self._current_at = time.monotonic()
        self._advanced.set()

    def _reload_for_new_writer(self) -> None:
        """Raise `_OutOfStep`. A new writer has rebuilt the ledger from Kubernetes, so this copy is void."""
        raise _OutOfStep("a new writer has begun")

    def _check_no_gap(self, start: int) -> None:
        """Raise `_OutOfStep` if changes were lost between this copy's version and a batch's `start`."""
        if start > self._version:
            raise _OutOfStep("part of the journal was missed")

    def _apply(self, change: Change) -> None:
        undo = self.planner.accounts.apply(change)
        if (freed := _freed_by(change, undo)) is not None:
            self._on_capacity_freed(*freed)
        for listener in self.listeners:
            listener(change)


def _freed_by(change: Change, undo: Change) -> tuple[str, str, str] | None:
    """Return the arguments for `on_capacity_freed`, if a change may free any. `undo` is its reverse."""
    match change, undo:
        case ClaimChange(claim=new), ClaimChange(claim=old) if old is not None:
            same = new is not None and (old.node, old.cards, old.quota, old.victims) == (
                new.node,
                new.cards,
                new.quota,
                new.victims,
            )
            return None if same else (old.node, old.namespace, "" if new else old.uid)
        case NodeChange(name), _:
            return name, "", ""
        case QuotaChange(namespace), _:
            return "", namespace, ""
        case TreeChange() | MembersChange() | ShareChange(), _:
            return "", "", ""
    return None
