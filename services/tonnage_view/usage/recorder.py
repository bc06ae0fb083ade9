"""Stores what the follower counts. Every replica keeps up with the records, and the lease's holder writes."""

import asyncio
import socket
from contextlib import suppress

import structlog

from tonnage.kube.client import KubeError
from tonnage.kube.lease import Lease, LeaseLost
from tonnage.runtime import metrics
from tonnage.runtime.errors import leaf_errors
from tonnage.vendors.registry import Vendors
from tonnage_view.sources import Sources
from tonnage_view.usage.clock import Clock
from tonnage_view.usage.core.amounts import DAY
from tonnage_view.usage.core.periods import Backlog
from tonnage_view.usage.core.progress import Mark, Progress
from tonnage_view.usage.counters import Counters
from tonnage_view.usage.follower import Follower
from tonnage_view.usage.store import NotStored, Store, latest_mark

log = structlog.get_logger()

_RETRY_SECONDS = 2
_LAST_WRITE_SECONDS = 1.5


class Recorder:
    """One replica's recorder. The lease only keeps replicas from competing; `Progress` keeps totals right."""

    def __init__(self, sources: Sources, store: Store, clock: Clock) -> None:
        self.counters = Counters()
        self._config = config = sources.settings.view
        self._kube, self._store, self._clock = sources.kube, store, clock
        backlog = Backlog()
        self.follower = Follower(sources.replica, sources.use, Vendors(sources.settings), clock, backlog)
        self._progress = Progress(backlog)
        # No two live processes share a host and a port, so a restarted holder need not wait out its lease.
        identity = f"{socket.gethostname()}_{config.listen}"
        self._lease = Lease(
            sources.kube, config.lease_namespace, config.lease_name, identity, config.lease_seconds
        )
        self._leading = False
        self._elected = asyncio.Event()
        self._started = clock.now()

    async def run(self) -> None:
        """Record until cancelled, and then store what is left."""
        metrics.gauge("tonnage.usage.age", "The time since usage was last stored", self.age, unit="s")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.follower.run(self._config.usage_seconds), name="usage follower")
                tasks.create_task(self._stand_for_election(), name="usage lease")
                await self._store_at_intervals()
        finally:
            if self._leading and self._lease.unexpired:
                with suppress(KubeError, NotStored, TimeoutError):
                    async with asyncio.timeout(_LAST_WRITE_SECONDS):
                        await self.catch_up(write=True)
            await self._lease.release()

    async def catch_up(self, *, write: bool) -> None:
        """Learn how far the records go, and with `write`, add what they lack."""
        self.follower.cut()
        await self._clock.set(self._kube)
        while True:
            records = await self._store.list()
            self._see(latest_mark(records))
            if not write or (addition := self._progress.plan(self._clock.offset)) is None:
                return
            await self._store.add(addition, records)
            self._see(addition.mark)
            if self._progress.is_caught_up:
                await self._store.delete_expired(records, addition.mark.until // DAY)
                return

    def age(self) -> float:
        """Return the seconds by which the stored totals trail, or this replica's age if it has seen none."""
        mark = self._progress.mark
        return (self._clock.now() - (mark.until - self._clock.offset if mark else self._started)) / 1000

    def _see(self, mark: Mark | None) -> None:
        if stored := self._progress.see(mark, self._clock.now(), self._clock.offset):
            self.counters.add(stored.totals)

    async def _store_at_intervals(self) -> None:
        failures = 0
        while True:
            self._elected.clear()
            try:
                await self.catch_up(write=self._leading and self._lease.unexpired)
                failures = 0
            except (KubeError, NotStored) as error:
                if (failures := failures + 1).bit_count() == 1:
                    log.warning("usage is not stored yet", error=str(error), failures=failures)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._config.usage_seconds, _RETRY_SECONDS * failures or 60)):
                    await self._elected.wait()

    async def _stand_for_election(self) -> None:
        while True:
            await self.follower.has_ledger.wait()
            await self._lease.acquire()
            self._leading = True
            self._elected.set()
            log.info("recording usage")
            try:
                async with asyncio.TaskGroup() as term:
                    term.create_task(self._lease.keep(), name="usage lease renewal")
                    await self._resign_without_ledger()
            except* LeaseLost as errors:
                log.warning("no longer recording usage", reason=str(next(leaf_errors(errors))))
            self._leading = False
            await self._lease.release()

    async def _resign_without_ledger(self) -> None:
        await self.follower.lost_ledger.wait()
        raise LeaseLost("this replica has lost the ledger, which another may still follow")
