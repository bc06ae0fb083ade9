"""Answers "what is waiting?" over NATS, a page at a time. It lets every filter go first."""

import asyncio
from bisect import bisect_right
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tonnage.accounts.queues.reports import QueueReport, report_tree
from tonnage.api.queue import TIMEOUT_SECONDS, ListQueue, QueuePage, WaitingWork
from tonnage.bus.rpc import SerialQueue, Unavailable, WrongReplica
from tonnage.model.errors import Invalid
from tonnage.model.naming import Naming
from tonnage.model.steps import Steps
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.questions.answering import run_in_turn
from tonnage_scheduler.questions.lineup import Order, Work, by_order, line_up
from tonnage_scheduler.questions.standing import Describer

_AT_ONCE = 8
# Half of what NATS carries by default.
_PAGE_BYTES = 512 << 10
_OBSTACLE_SECONDS = 2
_REUSE_SECONDS = 30
_SKIPS_A_STEP = 1000


@dataclass(frozen=True)
class _Listing:
    line: list[Work]
    describer: Describer


class QueueLister:
    """Lists the waiting work. A cursor is a place in the order, so any replica can go on from it."""

    def __init__(self, runner: CycleRunner) -> None:
        self._runner = runner
        self._serial = SerialQueue(_AT_ONCE, f"the scheduler is already listing the queue {_AT_ONCE} times")
        # The newest listing that has further pages, so that each need not put everything in order again.
        self._unfinished: _Listing | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def answer(self, request: ListQueue) -> QueuePage:
        """Return the page of work that follows the request's cursor."""
        after, naming = _read_cursor(request.cursor), Naming(request.tenant)
        if not naming.shows(request.namespace):
            raise Invalid("a tenant may list only its own namespace")
        if request.need_offer and not self._runner.workloads.pending.is_called:
            raise WrongReplica("kube-scheduler is not calling this replica")
        await self._runner.replica.wait_until_synced(1)
        if not self._runner.watch.listed:
            raise Unavailable("the scheduler is still reading the cluster's nodes and pods")
        steps = self._page(request.namespace, after, naming)
        page = await run_in_turn(steps, self._serial, TIMEOUT_SECONDS, "list the queue")
        return replace(page, tenant=naming.tenant)

    def _page(self, namespace: str, after: Order | None, naming: Naming) -> Steps[QueuePage]:
        if after is None or (listing := self._unfinished) is None or listing.describer.naming != naming:
            line = yield from line_up(self._runner.workloads)
            listing = _Listing(line, Describer(self._runner, naming, _OBSTACLE_SECONDS))
        queues = self._tree(naming) if after is None else []
        line, rows, size = listing.line, list[WaitingWork](), len(msgspec.json.encode(queues))
        for index in range(0 if after is None else bisect_right(line, after, key=by_order), len(line)):
            if size >= _PAGE_BYTES and rows:
                self._keep(listing)
                return QueuePage(len(line), rows, msgspec.json.encode(line[index - 1].order).decode(), queues)
            if namespace in ("", line[index].namespace):
                rows.append((yield from listing.describer.describe(line[index], index + 1)))
                size += len(msgspec.json.encode(rows[-1]))
            elif index % _SKIPS_A_STEP == 0:
                yield
        return QueuePage(len(line), rows, "", queues)

    def _tree(self, naming: Naming) -> list[QueueReport]:
        accounts = self._runner.replica.accounts.queues
        own = accounts.queues_of(naming.tenant)
        queues = [each for each in report_tree(accounts) if naming.queue(each.name, own) == each.name]
        if len(msgspec.json.encode(queues)) > _PAGE_BYTES:
            return [replace(each, models=[]) for each in queues]
        return queues

    def _keep(self, listing: _Listing | None) -> None:
        """Keep a listing for its next pages, but not for long, since it keeps its pods in memory."""
        if listing is self._unfinished:
            return
        if self._expiry is not None:
            self._expiry.cancel()
        self._unfinished, loop = listing, asyncio.get_running_loop()
        self._expiry = loop.call_later(_REUSE_SECONDS, self._keep, None) if listing else None


def _read_cursor(cursor: str) -> Order | None:
    try:
        return msgspec.json.decode(cursor, type=Order) if cursor else None
    except ValueError as error:
        raise Invalid("the cursor is not one that a page gave") from error
