"""Runs passes, and repeats each engine's last request as the cluster changes."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

import structlog
from msgspec.structs import replace

from tonnage.api.topology import Part, Payload, Report
from tonnage.kube.client import KubeError
from tonnage.model.errors import Invalid
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.payload import with_defaults, without_engine_param
from tonnage_topology.core.removal_limit import NO_LIMIT
from tonnage_topology.core.report import PassFailed
from tonnage_topology.debounce import Debouncer
from tonnage_topology.engines.base import Context, Work
from tonnage_topology.passes import Pass, configured_request
from tonnage_topology.store import RequestStore

log = structlog.get_logger()

# Called after each pass with its trigger, its request and its report.
Announce = Callable[[str, Payload, Report], Awaitable[None]]

_REPAIR_QUIET, _REPAIR_MAX_WAIT = 0.2, 2.0
_FIRST_RETRY, _LAST_RETRY = 2.0, 300.0
# A pass that has written for this long stops for a later request, which may be its correction.
_SUPERSEDE_SECONDS = 5.0


@dataclass
class ActiveRequest:
    """The last request for one engine, which is repeated until another replaces it."""

    payload: Payload  # as it was sent, without the settings
    # None until a discovery succeeds in this process.
    applied: tuple[Pass, Graph] | None = None
    sequence: int = 0


class Reconciler:
    """Runs requested passes, and repeats the active requests periodically and when nodes change.

    Passes that write run one at a time. A pass that failed is retried with backoff.
    """

    def __init__(self, context: Context, store: RequestStore, announce: Announce) -> None:
        self.active: dict[str, ActiveRequest] = {}
        self._context = context
        self._settings = context.settings
        self._defaults = configured_request(context.settings)
        self._store = store
        self._announce = announce
        self._triggers = Debouncer()
        self._write_lock = asyncio.Lock()
        self._readers = asyncio.Semaphore(2)
        self._retry_after: dict[str, float] = {}
        self._sequences = count(1)
        self._queued: Counter[str] = Counter()

    async def load(self) -> None:
        """Make active the requests that an earlier leader stored, and the one in the settings."""
        stored = await self._store.load()
        if self._defaults.provider.name:
            stored.setdefault(
                self._defaults.engine.name, Payload(engine=Part(name=self._defaults.engine.name))
            )
        for engine, payload in stored.items():
            try:
                planned = Pass(self.complete(payload), self._context)
            except Invalid as error:
                log.warning("a stored request no longer fits the settings", engine=engine, error=str(error))
                continue
            if planned.engine.writes and payload.engine.name == engine:
                self.active[engine] = ActiveRequest(payload)

    def next_sequence(self) -> int:
        """Number a request that has just arrived, so that one which is delayed cannot undo a later one."""
        return next(self._sequences)

    async def run(self) -> None:
        """Follow the nodes and repeat the active requests, until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(
                self._context.cache.run(self._nodes_came_or_went, self._node_edited), name="nodes"
            )
            group.create_task(self._triggers.run(), name="triggers")
            await self._context.cache.synced.wait()
            trigger = "start"
            while True:
                self._rediscover_in(trigger, 0, 0)
                await asyncio.sleep(self._settings.rediscover_seconds)
                trigger = "periodic"

    def following_last(self, payload: Payload) -> Payload:
        """Return `payload` with an unnamed provider or engine taken from the last request, params too."""
        engine = payload.engine.name or self._defaults.engine.name
        if not payload.engine.name and engine not in self.active:
            engine = min(self.active, default=engine)
        if (last := self.active.get(engine)) is None:
            return payload
        merged = with_defaults(payload, last.payload)
        return Payload(
            provider=payload.provider if payload.provider.name else merged.provider,
            engine=payload.engine if payload.engine.name else merged.engine,
            nodes=payload.nodes or (() if payload.provider.name else last.payload.nodes),
        )

    def complete(self, payload: Payload) -> Payload:
        """Return `payload` with what it leaves out taken from the settings."""
        return with_defaults(payload, self._defaults)

    async def submit(self, payload: Payload, sequence: int) -> Report:
        """Run a request's pass and return its report. If the engine writes, the request becomes active."""
        # The request's engine must stay the same whatever the settings later name.
        payload = replace(payload, engine=replace(payload.engine, name=self.complete(payload).engine.name))
        return await self._run_and_report("request", payload, partial(self._submit, payload, sequence))

    async def preview(self, payload: Payload) -> tuple[Pass, Graph]:
        """Return a request's pass and the graph that it discovers, without writing anything."""
        planned = Pass(self.complete(payload), self._context)
        async with self._readers:
            return planned, await planned.discover()

    async def _submit(self, payload: Payload, sequence: int) -> Report:
        planned, engine = Pass(self.complete(payload), self._context), payload.engine.name
        if not planned.engine.writes:
            async with self._readers:
                return await _execute_work(
                    await planned.engine.prepare(await planned.discover(), NO_LIMIT), planned
                )
        self._queued[engine] += 1
        try:
            await self._write_lock.acquire()
        finally:
            self._queued[engine] -= 1
        try:
            if engine in self.active and self.active[engine].sequence > sequence:
                raise PassFailed(409, "a later request for this engine was applied first")
            return await self._apply(ActiveRequest(payload, sequence=sequence), planned)
        finally:
            self._write_lock.release()

    async def _apply(self, request: ActiveRequest, planned: Pass) -> Report:
        """Discover the graph, make the request active, store it, and write the result."""
        engine, graph = planned.request.engine.name, await planned.discover()
        if not any(host.tiers is not None for host in graph.hosts.values()):
            raise PassFailed(502, "discovery placed none of the nodes, so nothing was changed")
        if engine in self.active and (last := self.active[engine].applied):
            graph = planned.with_vacated(graph, *last)
        work = await planned.engine.prepare(graph, planned.limit)
        # Permission to remove is for this one pass, and not for whatever a later discovery finds.
        payload = without_engine_param(request.payload, "allowRemovals")
        self.active[engine] = ActiveRequest(payload, (planned, graph), request.sequence)
        try:
            await self._store.save(engine, payload)
        except KubeError as error:
            work.warnings.append(f"this request will not outlast a restart: {error}")
        return await self._write(work, planned)

    async def _write(self, work: Work, planned: Pass) -> Report:
        engine, loop = planned.request.engine.name, asyncio.get_running_loop()
        protected_until = loop.time() + _SUPERSEDE_SECONDS
        try:
            return await _execute_work(
                work, planned, lambda: self._queued[engine] > 0 and loop.time() > protected_until
            )
        except (PassFailed, KubeError):
            self._retry_later(engine)
            raise

    async def _rediscover(self, trigger: str, only: str = "") -> None:
        async with self._write_lock:
            for engine, active in list(self.active.items()):
                if only in ("", engine):
                    await self._run_and_report(trigger, active.payload, partial(self._rerun, active))

    async def _rerun(self, active: ActiveRequest) -> Report:
        return await self._apply(active, Pass(self.complete(active.payload), self._context))

    async def _repair(self) -> None:
        """Restore what others changed on nodes, from the last graph, so that no discovery is needed."""
        async with self._write_lock:
            for active in list(self.active.values()):
                if active.applied is not None and active.applied[0].engine.repairs:
                    await self._run_and_report(
                        "repair", active.payload, partial(self._reapply, *active.applied)
                    )

    async def _reapply(self, planned: Pass, graph: Graph) -> Report:
        return await self._write(await planned.engine.prepare(graph, NO_LIMIT), planned)

    async def _run_and_report(
        self, trigger: str, payload: Payload, run: Callable[[], Awaitable[Report]]
    ) -> Report:
        """Run a pass, schedule a retry if it failed, and announce its report."""
        try:
            report = await run()
        except (Invalid, PassFailed, KubeError) as error:
            report = failure_report(error)
        if report.failed or (report.status >= 500 and trigger != "request"):
            self._retry_later(payload.engine.name)
        elif report.status == 200 and trigger != "repair":
            self._retry_after.pop(payload.engine.name, None)
        if trigger != "repair" or report.patched or report.status != 200:
            await self._announce(trigger, self.complete(payload), report)
        return report

    def _retry_later(self, engine: str) -> None:
        delay = self._retry_after.get(engine, _FIRST_RETRY)

        async def retry() -> None:
            self._retry_after[engine] = min(delay * 2, _LAST_RETRY)
            await self._rediscover("retry", engine)
            await self._repair()

        self._triggers.trigger(f"retry {engine}", retry, delay, delay)

    def _nodes_came_or_went(self) -> None:
        self._repair_soon()
        self._rediscover_soon()

    def _node_edited(self, keys: set[str]) -> None:
        for active in self.active.values():
            if active.applied is None:
                continue
            planned = active.applied[0]
            if planned.depends_on(keys):
                self._rediscover_soon()
            if any(map(planned.engine.manages, keys)):
                self._repair_soon()

    def _repair_soon(self) -> None:
        self._triggers.trigger("repair", self._repair, _REPAIR_QUIET, _REPAIR_MAX_WAIT)

    def _rediscover_soon(self) -> None:
        self._rediscover_in("nodes", self._settings.aggregation_seconds, self._settings.max_wait_seconds)

    def _rediscover_in(self, trigger: str, quiet: float, max_wait: float) -> None:
        self._triggers.trigger("rediscover", partial(self._rediscover, trigger), quiet, max_wait)


def failure_report(error: Invalid | PassFailed | KubeError) -> Report:
    """Return the report of a pass that ended with this error."""
    status = error.status if isinstance(error, PassFailed) else 400 if isinstance(error, Invalid) else 502
    return Report(status, str(error)[:2000])


async def _execute_work(work: Work, planned: Pass, superseded: Callable[[], bool] = lambda: False) -> Report:
    await work.execute(superseded)
    return replace(work.tally.report(work.output, planned.warnings + work.warnings), headline=work.headline)
