"""Gives the ledger its commands and the time, and passes the results to the journal, the log and Events."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import structlog
from msgspec.structs import replace

from tonnage.accounts.eviction import protected_since
from tonnage.api.accounting import Commit, Earmark, Move, Reply, Request, ReserveGang
from tonnage.api.events import Event
from tonnage.api.gang_parts import GangPart
from tonnage.bus.journal import Journal
from tonnage.bus.rpc import SerialQueue
from tonnage.kube.events import Kind, Recorder
from tonnage.ledger.gangs import needs_rehearsal
from tonnage.ledger.ledger import Ledger, Result
from tonnage.ledger.member_fitter import Fitted
from tonnage.ledger.observations import Divide, Observation, Reprice
from tonnage.model.objects import Metadata
from tonnage.runtime.clock import utc_now
from tonnage_accounting.gang_parts import GangParts

log = structlog.get_logger()

_ALLOW_A_WRITE = Commit, Move, Earmark
_LARGE_GANGS_WAITING = 8
_DIVIDE_SECONDS = 10.0
# After dividing the fleet, the writer does other work for at least this many times as long.
_REST_FACTOR = 10
_MIN_REST_SECONDS = 0.02

# The ledger's events that `kubectl describe` shows too: on which kind of object, and under which reason.
_KUBERNETES_EVENTS: dict[str, tuple[Kind, str]] = {
    "pod.invalid": ("Pod", "InvalidAllocation"),
    "pod.affected": ("Pod", "CardFailed"),
    "pod.reinitializing": ("Pod", "InitContainersRunAgain"),
    "card.failed": ("Node", "CardFailed"),
    "node.invalid": ("Node", "InvalidRegistration"),
    "quota.invalid": ("ResourceQuota", "InvalidQuota"),
}


class Writer:
    """The asyncio shell around the ledger. Every command of a term goes through this one object."""

    def __init__(self, ledger: Ledger, journal: Journal, recorder: Recorder, min_runtime: float = 0) -> None:
        """`min_runtime` is how many seconds a pod runs before it may be evicted."""
        self._min_runtime = min_runtime
        self._gang_parts = GangParts()
        self.ledger = ledger
        self._journal = journal
        self._recorder = recorder
        self._serving = False
        self._must_reprice = asyncio.Event()
        self._must_divide = asyncio.Event()
        self._rehearsals = SerialQueue(_LARGE_GANGS_WAITING, "too many large gangs are being reserved")

    def open(self) -> None:
        """End the takeover, and journal every change from now on.

        Replicas load what was learned until now from a snapshot, so none of that is journalled.
        """
        self._serving = True
        nodes, claims = len(self.ledger.accounts.nodes), len(self.ledger.accounts.claims)
        message = f"took over with {nodes} nodes and {claims} claims; holds were dropped"
        self._journal.add([], [Event("ledger.opened", message)])
        log.info("ledger opened", nodes=nodes, claims=claims, epoch=self._journal.epoch)

    def learn(self, observation: Observation) -> None:
        """Apply an observation to the ledger."""
        self._apply(observation)

    async def reprice(self) -> None:
        """Finish the pricing that a change of quotas began, letting other tasks run between its steps."""
        while self.ledger.repricing:
            self._apply(Reprice())
            await asyncio.sleep(0)
        self._must_reprice.clear()

    async def keep_priced(self) -> None:
        """Call `reprice` whenever a command leaves claims to be priced again."""
        while True:
            await self._must_reprice.wait()
            await self.reprice()

    async def keep_divided(self) -> None:
        """Have the queues' shares worked out again after each change, and now and then for past use."""
        loop = asyncio.get_running_loop()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_DIVIDE_SECONDS):
                    await self._must_divide.wait()
            self._must_divide.clear()
            began = loop.time()
            self._apply(Divide())
            await asyncio.sleep(max(_REST_FACTOR * (loop.time() - began), _MIN_REST_SECONDS))

    async def answer(self, request: Request | GangPart) -> Reply:
        """Apply a request to the ledger, and return its reply with the journal's position."""
        if isinstance(request, GangPart):
            whole = self._gang_parts.add(request, asyncio.get_running_loop().time())
            return await self.answer(whole) if whole else Reply()
        if isinstance(request, ReserveGang) and needs_rehearsal(request):
            result = await self._rehearse_and_apply(request)
        else:
            result = self._apply(request)
        reply = replace(result.reply, epoch=self._journal.epoch, version=self._journal.version)
        earmarks_gang = isinstance(request, ReserveGang) and bool(request.victims)
        if (earmarks_gang or isinstance(request, _ALLOW_A_WRITE)) and reply.refused is None:
            await self._confirm_still_writer()
        return reply

    async def _confirm_still_writer(self) -> None:
        """Wait until the journal has taken an append, which proves that no later writer has begun.

        A reply that lets a write be sent must wait for this, even if a repeated request changed nothing.
        """
        await self._journal.confirm()

    async def _rehearse_and_apply(self, request: ReserveGang) -> Result:
        async with self._rehearsals.turn():
            rehearsed = {}
            for fitted in self.ledger.rehearse(request):
                if fitted:
                    rehearsed[fitted.hold.uid] = fitted
                await asyncio.sleep(0)
            return self._apply(request, rehearsed)

    def _apply(self, command: Request | Observation, rehearsed: Mapping[str, Fitted] | None = None) -> Result:
        now, unix_time = asyncio.get_running_loop().time(), utc_now().timestamp()
        result = self.ledger.apply(
            command, now, rehearsed, protected_since(unix_time, self._min_runtime), unix_time
        )
        problems = [event for event in result.events if not event.event.startswith("claim.")]
        if self._serving:
            self._journal.add(result.changes, result.events)
        else:
            self._journal.add([], problems)
        for event in problems:
            self._report(event)
        for source, cause, target in result.unlisted:
            log.error("a claim changed outside its lifecycle", source=source, cause=cause, target=target)
        if self.ledger.repricing:
            self._must_reprice.set()
        if self.ledger.queues and self.ledger.queues.shares.is_stale:
            self._must_divide.set()
        return result

    def _report(self, event: Event) -> None:
        namespace, pod, uid, node = event.namespace or "", event.pod or "", event.uid or "", event.node or ""
        log.warning(event.event, message=event.message, namespace=namespace, pod=pod, node=node)
        if event.event in _KUBERNETES_EVENTS:
            kind, reason = _KUBERNETES_EVENTS[event.event]
            about = Metadata(node) if kind == "Node" else Metadata(event.source or pod, namespace, uid)
            self._recorder.record(kind, about, reason, event.message, warning=True)
