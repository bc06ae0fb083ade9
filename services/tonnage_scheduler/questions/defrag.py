"""Answers `tonnage defrag` over NATS: shows the moves that would make room, or has the cycle make them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from tonnage.api.defrag import Defragment, DefragPlan, MovedPod, RoomMade
from tonnage.bus.rpc import SerialQueue, Unavailable, WrongReplica
from tonnage.explain.diagnosis import NAMED
from tonnage.model.errors import Invalid
from tonnage.scheduling.cycle import Proposal
from tonnage.scheduling.moves.preview import preview
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.questions.answering import run_safely

_AT_ONCE = 2
# No cycle runs while a plan is made.
_PLAN_SECONDS = 3
# The cycles have this many seconds to themselves for each second that a plan took.
_REST_FACTOR = 2
_BEGIN_SECONDS = 15
_LOOK_SECONDS = 0.25
# So that the answer fits one message.
_MAX_MOVES = 256


class PlanningTurns:
    """Admits one plan at a time, with a rest after each, so that no stream of requests stops scheduling."""

    def __init__(self) -> None:
        self._queue = SerialQueue(_AT_ONCE, f"the scheduler is already making {_AT_ONCE} plans")
        self._rested_at = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for the plan ahead and its rest. Raises Unavailable if too many wait."""
        async with self._queue.turn():
            await asyncio.sleep(self._rested_at - loop_time())
            began = loop_time()
            try:
                yield
            finally:
                self._rested_at = loop_time() + _REST_FACTOR * min(loop_time() - began, _PLAN_SECONDS)


class Defragmenter:
    """Makes plans, one at a time. Without queues it refuses, since those give the right to evict."""

    def __init__(self, runner: CycleRunner, *, enabled: bool) -> None:
        self._runner, self._enabled = runner, enabled
        self._plans = PlanningTurns()
        self._applications = SerialQueue(1, "the scheduler is already carrying out a plan")

    async def plan(self, request: Defragment) -> DefragPlan:
        """Return the moves that the cycle would make now, if it were allowed to."""
        waiting, proposals, complete = await self._plan(request)
        return DefragPlan(waiting, list(map(_describe, proposals)), complete)

    async def apply(self, request: Defragment) -> DefragPlan:
        """Let the cycle move pods once for each workload in the plan, and return the moves that it began."""
        relocations, is_waiting = self._runner.dispatcher.relocations, self._runner.workloads.is_waiting
        async with self._applications.turn():
            waiting, proposals, complete = await self._plan(request)
            relocations.asked, relocations.begun = {each.workload.key for each in proposals}, {}
            try:
                deadline = loop_time() + _BEGIN_SECONDS
                while loop_time() < deadline and any(map(is_waiting, relocations.asked)):
                    self._runner.wakeup.soon()
                    await asyncio.sleep(_LOOK_SECONDS)
            finally:
                # A cycle that is running may yet begin some.
                async with self._runner.between_cycles:
                    begun, relocations.asked, relocations.begun = relocations.begun, set(), {}
        work = [
            replace(_describe(begun[key]), state="begun")
            if (key := each.workload.key) in begun
            else replace(_describe(each), state="not-begun")
            for each in proposals
        ]
        return DefragPlan(waiting, work, complete)

    async def _plan(self, request: Defragment) -> tuple[int, list[Proposal], bool]:
        """Return how many workloads wait, the proposals that move pods, and whether those are all."""
        runner, proposals, complete = self._runner, list[Proposal](), False
        if not self._enabled:
            raise Invalid("pods are moved only with the setting queues.enabled, which permits eviction")
        if request.need_offer and not runner.workloads.pending.is_called:
            raise WrongReplica("kube-scheduler is not calling this replica")
        await runner.replica.wait_until_synced(1)
        if not runner.wakeup.has_run:
            raise Unavailable("the scheduler is still reading the cluster's nodes and pods")
        async with self._plans.turn(), runner.as_a_cycle_sees_it() as (listing, snapshot):
            steps = preview(
                snapshot, listing.workloads, runner.memory, unix_time(), listing.remainders, proposals.append
            )
            with suppress(TimeoutError):
                async with asyncio.timeout(_PLAN_SECONDS):
                    await run_safely(steps, "plan moves")
                    complete = True
        while sum(len(each.places) for each in proposals) > _MAX_MOVES:
            proposals, complete = proposals[:-1], False
        return len(listing.workloads), proposals, complete


def _describe(proposal: Proposal) -> RoomMade:
    workload, victims = proposal.workload, {pod.uid: pod for pod in proposal.victims}
    moves = [
        MovedPod(
            pod.pod.namespace,
            pod.pod.name,
            round(pod.cards, 3),
            pod.node,
            sorted(pod.claim.cards if pod.claim else ())[:NAMED],
            place.claim.node,
            sorted(place.claim.cards)[:NAMED],
        )
        for place in proposal.places
        if (pod := victims.get(place.uid))
    ]
    gang = workload.gang if workload.is_whole_gang else None
    nodes = sorted({each.claim.node for each in proposal.placements})[:NAMED]
    name = gang.name if gang else workload.members[0].name
    return RoomMade("gang" if gang else "pod", workload.namespace, name, nodes, moves)
