"""Takes a gang from one reservation for all of its members to the moment when they may be bound.

This is the work of kube-scheduler's Permit stage, which an extender lacks: each member's bind waits here
until all members have come.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence, Sized
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import structlog

from tonnage.accounts.charging import Seat
from tonnage.api.accounting import Refused, ReleaseGang, Reply
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.deviceplugin.gang_annotations import write_gang
from tonnage.deviceplugin.hold_annotations import write_seat
from tonnage.kube.client import Kube, KubeError, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Gang, seat_seconds
from tonnage.model.objects import Metadata
from tonnage.scheduling.what_if import Placement
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.groups import Attempt, PodGroup, PodGroups
from tonnage_scheduler.gang.wait import GangWait, WaitReason
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.pods import PendingPods

log = structlog.get_logger()

# The ledger's holds outlast the attempt, so that it is the attempt that says why they went.
_MARGIN_SECONDS = 5
_TICK_SECONDS = 0.1
_PATCHES_AT_ONCE = 16
_MEMBERS_A_TIMEOUT = 512
# Members that still come to bind after this much of the timeout show that only speed is lacking.
_MOST_OF_IT = 0.8


class GangFailed(Exception):
    """A member may not be bound, because its gang's attempt has failed."""


@dataclass(frozen=True)
class GangPermit:
    """Runs attempts: reserves a gang's seats, holds its binds back, and then permits or fails them all."""

    kube: Kube
    replica: Replica
    watch: ClusterWatch
    nodes: NodeWatch
    ledger_client: LedgerClient
    pending: PendingPods
    groups: PodGroups
    on_attempt_ended: Callable[[], None]
    timeout: float
    bind_timeout: float
    _started: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self) -> None:
        """End the attempts that have lost a member or run out of time, until cancelled."""
        while True:
            await self._started.wait()
            self._started.clear()
            while attempts := [(g, g.open_attempt) for g in self.groups.by_key.values() if g.open_attempt]:
                for group, attempt in attempts:
                    self._abandon_if_hopeless(group, attempt)
                await asyncio.sleep(_TICK_SECONDS)

    async def start_attempt(self, group: PodGroup, seats: Sequence[Placement]) -> bool:
        """Begin an attempt, and return whether the ledger holds all of its seats."""
        by_uid = {seat.member.uid: seat for seat in seats}
        awaited = frozenset(uid for uid, seat in by_uid.items() if not self._follows_another(seat))
        awaited = awaited or frozenset(by_uid)
        attempt = Attempt(
            self.ledger_client.new_attempt(), by_uid, loop_time() + self._timeout(seats), awaited
        )
        group.attempt, group.wait = attempt, None
        self._started.set()
        await self._reserve(group, attempt, self._timeout(attempt.seats) + _MARGIN_SECONDS)
        return attempt.failure is None

    async def move_seats(self, group: PodGroup, attempt: Attempt, seats: Sequence[Placement]) -> None:
        """Give some members that have not passed filter other seats."""
        attempt.seats |= {seat.member.uid: seat for seat in seats}
        await self._reserve(group, attempt, self._timeout(attempt.seats) + _MARGIN_SECONDS)

    def lose_node(self, group: PodGroup, attempt: Attempt, uid: str) -> None:
        """Fail an attempt because kube-scheduler no longer offers a member its node, and no other will do."""
        seat = attempt.seats[uid]
        message = f"lost node {seat.claim.node}, and member {seat.member.name} fits no other"
        self._abandon(group, attempt, GangWait(WaitReason.NODE_LOST, message), [seat.claim.node])

    def _abandon_if_hopeless(self, group: PodGroup, attempt: Attempt) -> None:
        """Fail an attempt that has lost a member, or whose members have not all come to bind in time."""
        if not self._has_all_members(attempt):
            self._abandon(group, attempt, GangWait(WaitReason.MEMBER_LOST, "lost a member"))
        elif loop_time() >= attempt.deadline and (late := sorted(attempt.awaited - attempt.arrived)):
            name, seconds = attempt.seats[late[0]].member.name, self._timeout(attempt.seats)
            message = f"timed out in {seconds:g} s with {len(late)} member(s) not in bind, such as {name}"
            if self.pending.called_at < attempt.deadline - seconds:
                self.pending.is_called = False
            wait = GangWait(WaitReason.TIMED_OUT, message)
            self._abandon(group, attempt, wait, [attempt.seats[uid].claim.node for uid in late])

    def _timeout(self, seats: Sized) -> float:
        """Return how long the members have to come to bind. kube-scheduler takes them one at a time."""
        return max(self.timeout, min(self.timeout * len(seats) / _MEMBERS_A_TIMEOUT, self.bind_timeout / 2))

    def _follows_another(self, seat: Placement) -> bool:
        """Return whether a member's affinity allows its seat only beside another member."""
        needs = seat.member.requirements
        return bool(needs.affinity_keys) and self.watch.cluster.objection(needs, seat.claim.node) is not None

    def _has_all_members(self, attempt: Attempt) -> bool:
        return attempt.seats.keys() <= self.pending.waiting.keys()

    @asynccontextmanager
    async def wait_on_permit(self, pod: Metadata, gang: Gang, node: str) -> AsyncIterator[None]:
        """Wait until all members have come to bind, and then run this member's bind in the block.

        A member of a gang that has begun does not wait. Raises `GangFailed` if the attempt fails.
        """
        group = self.groups.of(pod.namespace, gang)
        if group is None or (attempt := group.attempt) is None or pod.uid not in attempt.seats:
            if not self.replica.accounts.joins(pod.namespace, gang):
                raise GangFailed(f"gang {gang.name} holds no cards now, and will be placed again")
            yield
            return
        began = attempt.deadline - self._timeout(attempt.seats)
        entered = loop_time()
        is_late = entered >= began + _MOST_OF_IT * self.timeout
        is_last = attempt.enter_bind(pod.uid) or (is_late and attempt.settle_for_sample())
        try:
            if attempt.node_of(pod.uid) != node:
                message = f"had member {pod.name} sent to another node than its own"
                self._abandon(group, attempt, GangWait(WaitReason.WRONG_NODE, message))
            if is_last and attempt.is_open:
                await self._permit(group, attempt)
            await attempt.decided.wait()
            if attempt.failure:
                raise GangFailed(f"gang {group.name} {attempt.failure.message}")
            yield
        finally:
            attempt.leave_bind()
            if attempt.is_open:
                wait = GangWait(WaitReason.MEMBER_LEFT_BIND, f"lost member {pod.name} from bind")
                # If its bind ran out of time, those that never came are at fault, and the gang must rest.
                waited_long = loop_time() - entered >= _MOST_OF_IT * self.bind_timeout
                late = attempt.awaited - attempt.arrived if waited_long else ()
                self._abandon(group, attempt, wait, [attempt.seats[uid].claim.node for uid in sorted(late)])
            elif not attempt.active_binds and group.attempt is attempt:
                self._finish(group, attempt)

    async def _permit(self, group: PodGroup, attempt: Attempt) -> None:
        """Let the members bind, after extending their holds and recording their seats.

        The holds must outlast the queues for the nodes, and the seats must outlast a change of leader.
        A gang that is too large to bring to bind in time is also too large to record in time. After a change
        of leader, its unbound members are first in their priority's turn.
        """
        await self._wait_for_earlier_pods(group, attempt)
        reply = await self._reserve(group, attempt, seat_seconds(len(attempt.seats), self.bind_timeout))
        if reply is not None and attempt.is_open and not attempt.sampled:
            await self._record_seats(group, attempt, reply)
        self._abandon_if_hopeless(group, attempt)
        attempt.permit()

    async def _record_seats(self, group: PodGroup, attempt: Attempt, reply: Reply) -> None:
        """Record the seats that the writer gave in this reply, or else fail the attempt."""
        if not self.replica.has_reached(reply):
            # The replica may still show the seats of another scheduler's attempt.
            message = "could not record its seats, since the scheduler is behind the ledger"
            self._abandon(group, attempt, GangWait(WaitReason.SEATS_NOT_RECORDED, message))
            return
        slots = asyncio.Semaphore(_PATCHES_AT_ONCE)
        try:
            async with asyncio.TaskGroup() as tasks:
                for uid in sorted(attempt.seats.keys() & self.pending.waiting.keys()):
                    tasks.create_task(self._record_seat(self.pending.waiting[uid], attempt.seats[uid], slots))
        except* (KubeError, Unavailable) as errors:
            message = f"could not record its seats: {errors.exceptions[0]}"
            self._abandon(group, attempt, GangWait(WaitReason.SEATS_NOT_RECORDED, message))

    async def _wait_for_earlier_pods(self, group: PodGroup, attempt: Attempt) -> None:
        """Wait until each node's device plugin has taken the pod that it now has, or else fail the attempt.

        Otherwise the other members would be bound while one stayed behind a lock that never goes.
        """
        began, seats = loop_time(), attempt.seats.values()
        nodes, demands = {seat.claim.node for seat in seats}, {seat.member.cards for seat in seats}
        while attempt.is_open and any(nodes & self.nodes.locked_before(demand, began) for demand in demands):
            if slow := sorted(node for demand in demands for node in nodes & self.nodes.slow(demand)):
                message = f"has a seat on node {slow[0]}, whose device plugin is slow to take an earlier pod"
                self._abandon(group, attempt, GangWait(WaitReason.NODE_LOCKED, message), slow)
            else:
                await asyncio.sleep(_TICK_SECONDS)

    async def _record_seat(self, member: PendingPod, seat: Placement, slots: asyncio.Semaphore) -> None:
        """Write a member's seat on its pod, from which a new leader restores the seat.

        Raises `Unavailable` if the member holds no cards, so that the others are not bound without it.
        """
        meta = member.pod.metadata
        if (claim := self.replica.accounts.claims.get(meta.uid)) is None:
            raise Unavailable(f"member {meta.name} holds no cards")
        patch = annotation_patch(
            meta.uid, {keys.GANG_SEAT: write_seat(claim)} | write_gang(meta, seat.member.demand.gang)
        )
        async with slots:
            member.update(await self.kube.patch(pod_path(meta.namespace, meta.name), patch, FullPod))

    async def _reserve(self, group: PodGroup, attempt: Attempt, seconds: float) -> Reply | None:
        """Have the ledger hold all the seats for so long, and return its reply; or else fail the attempt."""
        self._abandon_if_hopeless(group, attempt)
        if not attempt.is_open:
            return None
        seats = [Seat(seat.claim, seat.member.demand) for seat in attempt.seats.values()]
        try:
            reply = await self.ledger_client.hold(seats, seconds, attempt.id, whole_gang=True)
        except asyncio.CancelledError:
            self._abandon(group, attempt, GangWait(WaitReason.INTERRUPTED, "was interrupted"))
            raise
        except (Invalid, Unavailable) as error:
            self._abandon(group, attempt, GangWait(WaitReason.NOT_RESERVED, f"was not reserved: {error}"))
        else:
            if reply.refused is Refused.NO_FIT:
                self._abandon(group, attempt, GangWait(WaitReason.CARDS_TAKEN, "lost its room to other pods"))
            elif reply.refused is not None:
                wait = GangWait(WaitReason.NOT_RESERVED, f"was not reserved: {reply.message}", reply.refused)
                self._abandon(group, attempt, wait)
            else:
                return reply
        return None

    def _abandon(
        self, group: PodGroup, attempt: Attempt, wait: GangWait, failed_nodes: Sequence[str] = ()
    ) -> None:
        """Fail an attempt that is still open, and release its seats."""
        if not attempt.is_open:
            return
        log.warning("gang not started", namespace=group.namespace, gang=group.name, why=wait.message)
        attempt.fail(wait)
        group.fail_attempt(wait, failed_nodes, loop_time())
        self._release(group, attempt)

    def _finish(self, group: PodGroup, attempt: Attempt) -> None:
        """End a permitted attempt whose last bind has returned."""
        seats = list(attempt.seats.values())
        gang = seats[0].member.demand.gang
        if (gang and self.replica.accounts.joins(group.namespace, gang)) or not self._has_all_members(
            attempt
        ):
            group.attempt = None
        else:
            wait = GangWait(WaitReason.NONE_BOUND, "had no member bound")
            group.fail_attempt(wait, [seat.claim.node for seat in seats], loop_time())
        self._release(group, attempt)

    def _release(self, group: PodGroup, attempt: Attempt) -> None:
        """Ask the ledger to release the seats. If the gang has begun, the ledger keeps them."""
        self.ledger_client.release_later(ReleaseGang(group.namespace, group.name, attempt.id))
        self.on_attempt_ended()
