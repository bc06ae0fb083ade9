"""Writes how each queue stands into its status, and stores past use for the next writer."""

import asyncio
from collections.abc import MutableMapping
from contextlib import suppress
from math import inf

import msgspec
import structlog
from msgspec.structs import replace

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.queues.reports import PoolReport, QueueReport, report
from tonnage.accounts.queues.tree import Problem, QueueTree
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, segment
from tonnage.ledger.queues import Queues
from tonnage.model import keys
from tonnage.model.objects import KubeObject
from tonnage.model.queue import (
    IMPLICIT,
    MAX_QUEUES,
    QUEUES_PATH,
    ModelStatus,
    PastUse,
    Queue,
    QueueCondition,
    QueueStatus,
)
from tonnage.runtime.clock import utc_now

log = structlog.get_logger()

_ROUND_SECONDS = 0.5
# However busy a queue is, its status is written at most once in this time.
_PAUSE_SECONDS = 2.0
# Past use alone is worth a write only this often, and only if it has moved by this many cards.
_PAST_USE_SECONDS = 60.0
_PAST_USE_CARDS = 0.001
_TOO_MANY = Problem("TooMany", f"only the oldest queues count, {MAX_QUEUES} at most, and this is not one")


class QueueStatuses:
    """Patches the status of each Queue that is out of date. The implicit queue's past use is on the lease."""

    def __init__(
        self, kube: Kube, accounts: Accounts, queues: Queues, lease_annotations: MutableMapping[str, str]
    ) -> None:
        self._kube, self._accounts, self._queues = kube, accounts, queues
        self._lease_annotations = lease_annotations
        self._written_at: dict[str, float] = {}  # by name

    def restore_past_use(self) -> None:
        """Give the ledger the past use that the last writer left on the lease."""
        with suppress(ValueError):
            record = msgspec.json.decode(self._lease_annotations.get(keys.PAST_USE, ""), type=PastUse)
            self._queues.shares.past.restore(IMPLICIT, record, utc_now().timestamp())

    async def run(self) -> None:
        """Write the statuses that are out of date, in rounds, until cancelled."""
        while True:
            specs, past = self._queues.tree.specs, self._queues.shares.past
            self._lease_annotations[keys.PAST_USE] = msgspec.json.encode(past.record(IMPLICIT)).decode()
            self._written_at = {name: at for name, at in self._written_at.items() if name in specs}
            for name in list(specs):
                if name in specs:
                    await self._write_if_due(specs[name].queue)
                await asyncio.sleep(0)
            await asyncio.sleep(_ROUND_SECONDS)

    async def _write_if_due(self, queue: Queue) -> None:
        meta, now, tree = queue.metadata, asyncio.get_running_loop().time(), self._accounts.queues.tree
        if tree is None or (age := now - self._written_at.get(meta.name, -inf)) < _PAUSE_SECONDS:
            return
        status, stored = self._status(queue, tree), queue.status
        past = self._queues.shares.past.record(meta.name)
        has_moved = self._queues.shares.past.drift(meta.name, stored.past_use) >= _PAST_USE_CARDS
        if status == replace(stored, past_use=None) and not (has_moved and age >= _PAST_USE_SECONDS):
            return
        self._written_at[meta.name] = now
        # A merge patch keeps what it does not name, so an empty list must be sent too.
        written = {"models": []} | msgspec.to_builtins(replace(status, past_use=past))
        path = f"{QUEUES_PATH}/{segment(meta.name)}/status"
        try:
            patch = {"metadata": {"uid": meta.uid}, "status": written}
            await self._kube.patch(path, patch, KubeObject, accept=METADATA, background=True)
        except Absent:
            pass
        except KubeError as error:
            log.warning("queue status not written", queue=meta.name, error=str(error))

    def _status(self, queue: Queue, tree: QueueTree) -> QueueStatus:
        name, generation = queue.metadata.name, queue.metadata.generation
        if name not in tree.queues:
            return QueueStatus(
                generation, "0", "0", "0", "0", "0", conditions=(_condition(queue, (_TOO_MANY,)),)
            )
        standing = report(self._accounts.queues, tree, name)
        models = tuple(ModelStatus(each.model, *_amounts(each)) for each in standing.models)
        return QueueStatus(
            generation, *_amounts(standing), models, (_condition(queue, tree.queues[name].problems),)
        )


def _amounts(standing: QueueReport | PoolReport) -> tuple[str, str, str, str, str]:
    each = standing
    return (
        f"{each.guarantee:g}",
        f"{each.use:g}",
        f"{each.share:g}",
        f"{each.borrowed:g}",
        f"{each.waiting:g}",
    )


def _condition(queue: Queue, problems: tuple[Problem, ...]) -> QueueCondition:
    """Return the condition Ready, which is true if the queue has all that its spec says."""
    status, reason = ("False", problems[0].reason) if problems else ("True", "AsSpecified")
    unchanged = (each.last_transition_time for each in queue.status.conditions if each.status == status)
    since = next(unchanged, f"{utc_now():%Y-%m-%dT%H:%M:%SZ}")
    return QueueCondition("Ready", status, reason, "; ".join(each.message for each in problems), since)
