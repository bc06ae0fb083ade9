"""The scheduler's requests to the ledger's writer, in the accounting service."""

import asyncio
from functools import partial
from itertools import count
from uuid import uuid4

import stamina
from nats.aio.client import Client

from tonnage.api.accounting import Commit, Earmark, Release, ReleaseGang, Reply, Reserve, ReserveGang
from tonnage.bus.accounting import ask
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.model.devices import Demand
from tonnage.model.objects import Metadata
from tonnage.runtime.work_queue import WorkQueue

_TIMEOUT = 2.0


class LedgerClient:
    """Sends requests to the ledger. A reply about one pod also brings that pod up to date in the replica.

    A request raises `Unavailable` if it is not answered. A refusal is in its reply.
    """

    def __init__(self, client: Client, replica: Replica) -> None:
        self._client = client
        self._replica = replica
        self._name, self._attempts = uuid4().hex, count()
        self._releases = WorkQueue("releases", limit=4096, workers=8, expected=Unavailable)

    def new_attempt(self) -> str:
        """Return a unique id for one reservation, so that a late release cannot undo a later reservation."""
        return f"{self._name}-{next(self._attempts)}"

    async def run(self) -> None:
        """Send the queued releases until cancelled."""
        await self._releases.run()

    async def reserve(self, pod: Metadata, node: str, demand: Demand, seconds: float, attempt: str) -> Reply:
        """Ask the ledger to hold cards for a pod on a node. If no answer comes, queue their release."""
        try:
            return await self._ask(Reserve(pod.uid, pod.namespace, pod.name, node, demand, seconds, attempt))
        except (Unavailable, asyncio.CancelledError):
            # The hold may have been granted, or may be yet.
            self.release_later(Release(pod.uid, node, attempt))
            raise

    async def reserve_gang(self, request: ReserveGang) -> Reply:
        """Ask the ledger to hold cards for all members of a gang, or for none."""
        return await ask(self._client, request, _TIMEOUT)

    async def earmark(self, request: Earmark) -> Reply:
        """Ask the ledger to keep for a preemptor the cards that its victims will free."""
        reply = await ask(self._client, request, _TIMEOUT)
        self._replica.learn(request.reservation.uid, reply)
        return reply

    async def commit(self, uid: str, node: str, version: int) -> Reply:
        """Ask the ledger to allow a Binding that carries this version of the pod."""
        return await self._ask(Commit(uid, node, version))

    async def release(self, request: Release) -> None:
        """Ask the ledger to release a pod's hold now or, if the ledger does not answer, later."""
        try:
            await self._ask(request)
        except Unavailable:
            self.release_later(request)

    def release_later(self, request: Release | ReleaseGang) -> None:
        """Queue a release, to be sent with a few retries. If all of those are lost, the hold expires."""
        self._releases.add(partial(self._release_with_retries, request))

    async def _release_with_retries(self, request: Release | ReleaseGang) -> None:
        async for attempt in stamina.retry_context(Unavailable, attempts=4, wait_initial=0.25):
            with attempt:
                await self._ask(request)

    async def _ask(self, request: Reserve | Commit | Release | ReleaseGang) -> Reply:
        reply = await ask(self._client, request, _TIMEOUT)
        if not isinstance(request, ReleaseGang):
            self._replica.learn(request.uid, reply)
        return reply
