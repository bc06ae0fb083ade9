"""Feeds the ledger, and passes what it does on to the journal and to people."""

import asyncio
from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from tonnage.api.accounting import Commit, Earmark, Move, Reply, Request, ReserveGang
from tonnage.api.events import Event
from tonnage.bus.journal import Journal
from tonnage.bus.rpc import SerialQueue
from tonnage.kube.events import Kind, Recorder
from tonnage.ledger.gangs import Rehearsed, needs_rehearsal
from tonnage.ledger.ledger import Ledger, Result
from tonnage.ledger.observations import Observation, Reprice
from tonnage.model.objects import Metadata

log = structlog.get_logger()

_LARGE_GANGS_WAITING = 8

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
    def __init__(self, ledger: Ledger, journal: Journal, recorder: Recorder) -> None:
        self.ledger = ledger
        self._journal = journal
        self._recorder = recorder
        self._serving = False
        self._must_reprice = asyncio.Event()
        self._rehearsals = SerialQueue(_LARGE_GANGS_WAITING, "too many large gangs are being reserved")

    def open(self) -> None:
        """Ends the takeover. Replicas load what was learned until now, so none of it is journalled."""
        self._serving = True
        accounts = self.ledger.accounts
        message = f"took over with {len(accounts.nodes)} nodes and {len(accounts.claims)} claims; holds were dropped"
        self._journal.add([], [Event("ledger.opened", message)])
        log.info(
            "ledger opened", nodes=len(accounts.nodes), claims=len(accounts.claims), epoch=self._journal.epoch
        )

    def learn(self, evidence: Observation) -> None:
        self._apply(evidence)

    async def reprice(self) -> None:
        """Finishes the pricing that a change of quotas began. Other work has its turn in between."""
        while self.ledger.repricing:
            self._apply(Reprice())
            await asyncio.sleep(0)
        self._must_reprice.clear()

    async def keep_priced(self) -> None:
        while True:
            await self._must_reprice.wait()
            await self.reprice()

    async def answer(self, request: Request) -> Reply:
        if isinstance(request, ReserveGang) and needs_rehearsal(request):
            result = await self._rehearse_and_apply(request)
        else:
            result = self._apply(request)
        reply = replace(result.reply, epoch=self._journal.epoch, version=self._journal.version)
        # This reply lets a write be sent, so even a repeated request must show that we are still the writer.
        if isinstance(request, Commit | Move | Earmark) and reply.refused is None:
            await self._journal.confirm()
        return reply

    async def _rehearse_and_apply(self, request: ReserveGang) -> Result:
        async with self._rehearsals.turn():
            rehearsed = {}
            for uid, found in self.ledger.rehearse(request):
                rehearsed[uid] = found
                await asyncio.sleep(0)
            return self._apply(request, rehearsed)

    def _apply(
        self, command: Request | Observation, rehearsed: Mapping[str, Rehearsed] | None = None
    ) -> Result:
        result = self.ledger.apply(command, asyncio.get_running_loop().time(), rehearsed)
        problems = [event for event in result.events if not event.event.startswith("claim.")]
        if self._serving:
            self._journal.add(result.changes, result.events)
        else:
            self._journal.add([], problems)
        for event in problems:
            self._report(event)
        if self.ledger.repricing:
            self._must_reprice.set()
        return result

    def _report(self, event: Event) -> None:
        namespace, pod, uid, node = event.namespace or "", event.pod or "", event.uid or "", event.node or ""
        log.warning(event.event, message=event.message, namespace=namespace, pod=pod, node=node)
        if event.event in _KUBERNETES_EVENTS:
            kind, reason = _KUBERNETES_EVENTS[event.event]
            about = Metadata(node) if kind == "Node" else Metadata(event.source or pod, namespace, uid)
            self._recorder.record(kind, about, reason, event.message, warning=True)
