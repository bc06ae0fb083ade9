"""The scheduler's requests to the ledger's writer, in the accounting service."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import count
from uuid import uuid4

import stamina
from nats.aio.client import Client

from tonnage.accounts.charging import Seat
from tonnage.api.accounting import (
    Commit,
    Earmark,
    Release,
    ReleaseGang,
    Reply,
    Reserve,
    ReserveGang,
    cards_of,
)
from tonnage.api.gang_parts import in_messages
from tonnage.bus.accounting import ask
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.model.devices import Demand
from tonnage.model.objects import Metadata
from tonnage.runtime.work_queue import WorkQueue

_TIMEOUT = 2.0
# The writer fits a large gang a little at a time, between other commands.
_SECONDS_PER_CONTAINER = 0.005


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
        return await self._reserve(Reserve(pod.uid, pod.namespace, pod.name, node, demand, seconds, attempt))

    async def hold(
        self,
        seats: Sequence[Seat],
        seconds: float,
        attempt: str,
        *,
        whole_gang: bool,
        victims: Sequence[str] = (),
        moves: bool = False,
    ) -> Reply:
        """Ask the ledger to hold one pod's seat, or all of a gang's, and wait until the replica shows that.

        The claims' cards are proposed. With the UIDs of `victims` the seats are earmarked, and a repeat
        renews them. If no answer comes, plain holds are released; an earmark is not, since pods may have been
        evicted for it. `moves` is as in `Earmark`.
        """
        requests = tuple(_request_for(seat, seconds, attempt) for seat in seats)
        if not whole_gang:
            (request,) = requests
            return await (
                self._earmark(Earmark(request, tuple(victims), moves)) if victims else self._reserve(request)
            )
        gang = ReserveGang(requests, tuple(victims), moves)
        try:
            reply = await self.reserve_gang(gang)
            await self._replica.catch_up(reply, _timeout_for(gang))
        except (Unavailable, asyncio.CancelledError):
            if not victims:
                self.release_later(ReleaseGang(gang.namespace, gang.gang, attempt))
            raise
        return reply

    async def reserve_gang(self, request: ReserveGang) -> Reply:
        """Ask the ledger to hold cards for all members of a gang, or for none, in parts if it is large."""
        *earlier, last = in_messages(request, self.new_attempt())
        for part in earlier:
            await ask(self._client, part, _TIMEOUT)
        return await ask(self._client, last, _timeout_for(request))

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

    async def _reserve(self, request: Reserve) -> Reply:
        try:
            return await self._ask(request)
        except (Unavailable, asyncio.CancelledError):
            # The hold may have been granted, or may be yet.
            self.release_later(Release(request.uid, request.node, request.attempt))
            raise

    async def _earmark(self, request: Earmark) -> Reply:
        reply = await ask(self._client, request, _TIMEOUT)
        self._replica.learn(request.reservation.uid, reply)
        return reply

    async def _release_with_retries(self, request: Release | ReleaseGang) -> None:
        async for attempt in stamina.retry_context(Unavailable, attempts=4, wait_initial=0.25):
            with attempt:
                await self._ask(request)

    async def _ask(self, request: Reserve | Commit | Release | ReleaseGang) -> Reply:
        reply = await ask(self._client, request, _TIMEOUT)
        if not isinstance(request, ReleaseGang):
            self._replica.learn(request.uid, reply)
        return reply


def _request_for(seat: Seat, seconds: float, attempt: str) -> Reserve:
    claim = seat.claim
    return Reserve(
        claim.uid, claim.namespace, claim.name, claim.node, seat.demand, seconds, attempt, cards_of(claim)
    )


def _timeout_for(request: ReserveGang) -> float:
    return _TIMEOUT + _SECONDS_PER_CONTAINER * sum(len(member.demand.asks) for member in request.members)
