"""Feeds the ledger, and passes what it does on to the journal and to people."""

import asyncio

import structlog
from msgspec.structs import replace

from tonnage.bus.journal import Journal
from tonnage.kube.events import Recorder
from tonnage.ledger.commands import Commit, Earmark, Evidence, Move, Reply, Request
from tonnage.ledger.events import Event
from tonnage.ledger.machine import Ledger, Result
from tonnage.model.objects import Metadata

log = structlog.get_logger()


class Writer:
    def __init__(self, ledger: Ledger, journal: Journal, recorder: Recorder) -> None:
        self.ledger = ledger
        self._journal = journal
        self._recorder = recorder
        self._serving = False

    def open(self) -> None:
        """Ends the takeover. Replicas load what was learned until now, so none of it is journalled."""
        self._serving = True
        books = self.ledger.books
        message = (
            f"took over with {len(books.nodes)} nodes and {len(books.claims)} claims; holds were dropped"
        )
        self._journal.add([], [Event("ledger.opened", message)])
        log.info("ledger opened", nodes=len(books.nodes), claims=len(books.claims), epoch=self._journal.epoch)

    def learn(self, evidence: Evidence) -> None:
        self._apply(evidence)

    async def answer(self, request: Request) -> Reply:
        reply = replace(self._apply(request).reply, epoch=self._journal.epoch, version=self._journal.version)
        # This reply lets a write be sent, so even a repeated request must show that we are still the writer.
        if isinstance(request, Commit | Move | Earmark) and reply.refused is None:
            await self._journal.confirm()
        return reply

    def _apply(self, command: Request | Evidence) -> Result:
        result = self.ledger.apply(command, asyncio.get_running_loop().time())
        problems = [event for event in result.events if not event.event.startswith("claim.")]
        if self._serving:
            self._journal.add(result.changes, result.events)
        else:
            self._journal.add([], problems)
        for event in problems:
            self._report(event)
        return result

    def _report(self, event: Event) -> None:
        namespace, pod, uid, node = event.namespace or "", event.pod or "", event.uid or "", event.node or ""
        log.warning(event.event, message=event.message, namespace=namespace, pod=pod, node=node)
        if event.event == "pod.invalid":
            about = Metadata(pod, namespace, uid)
            self._recorder.record("Pod", about, "InvalidAllocation", event.message, warning=True)
        elif event.event == "node.invalid":
            self._recorder.record("Node", Metadata(node), "InvalidRegistration", event.message, warning=True)
