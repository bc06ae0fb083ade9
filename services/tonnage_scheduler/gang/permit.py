"""Takes a gang from one reservation for all of its members to the moment when they may be bound.

This is the work of kube-scheduler's Permit stage, which an extender lacks: each member's bind waits here
until all members have come.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog

from tonnage.api.accounting import Refused, ReleaseGang, Reserve, ReserveGang
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.deviceplugin.hold_annotations import write_seat
from tonnage.kube.client import Kube, KubeError, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.errors import Invalid
from tonnage.model.objects import Metadata, Pod
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.groups import Attempt, GroupMember, PodGroup
from tonnage_scheduler.gang.wait import GangWait, WaitReason
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.queue.pods import PendingPods

log = structlog.get_logger()

# The ledger's holds outlast the attempt, so that it is the attempt that says why they went.
_MARGIN_SECONDS = 5
_CATCH_UP_SECONDS = 1.0
_PATCHES_AT_ONCE = 16


class GangFailed(Exception):
    """A member may not be bound, because its gang's attempt has failed."""


@dataclass(frozen=True)
class GangPermit:
    """Runs attempts: reserves a gang's seats, holds its binds back, and then permits or fails them all."""

    kube: Kube
    replica: Replica
    ledger_client: LedgerClient
    pending: PendingPods
    admission: GangAdmission
    timeout: float
    bind_timeout: float

    async def start_attempt(self, group: PodGroup, seats: Sequence[Claim]) -> None:
        """Begin an attempt, and have the ledger hold all of its seats."""
        attempt = group.start_attempt(self.ledger_client.new_attempt(), seats, loop_time() + self.timeout)
        await self._reserve(group, attempt, self.timeout + _MARGIN_SECONDS)

    async def reseat(self, group: PodGroup, attempt: Attempt, uid: str) -> None:
        """Find new seats for a member that has lost its node, and for all that have not yet passed filter.

        kube-scheduler often stops offering a member its node because of where the other members went.
        """
        attempt.record_node_lost(uid)
        moving = [group.members[seated] for seated in attempt.seats if seated not in attempt.filtered]
        anchors = [attempt.seats[filtered] for filtered in attempt.filtered]
        outcome = self.admission.find_other_seats(group, moving, anchors)
        if isinstance(outcome, GangRefusal):
            node = attempt.seats[uid]
            message = f"lost node {node}, and then {describe_gang_refusal(outcome)}"
            self._abandon(group, attempt, GangWait(WaitReason.NODE_LOST, message, outcome.kind), [node])
            return
        attempt.move_seats(outcome)
        await self._reserve(group, attempt, self.timeout + _MARGIN_SECONDS)

    def abandon_if_hopeless(self, group: PodGroup, attempt: Attempt) -> None:
        """Fail an attempt that has lost a member, or whose members have not all come to bind in time."""
        if not group.has_all_of(attempt):
            self._abandon(group, attempt, GangWait(WaitReason.MEMBER_LOST, "lost a member"))
        elif loop_time() >= attempt.deadline and (late := sorted(attempt.seats.keys() - attempt.arrived)):
            name = group.members[late[0]].pod.metadata.name
            message = (
                f"timed out in {self.timeout:g} s with {len(late)} member(s) not in bind, such as {name}"
            )
            wait = GangWait(WaitReason.TIMED_OUT, message)
            self._abandon(group, attempt, wait, [attempt.seats[uid] for uid in late])

    @asynccontextmanager
    async def wait_on_permit(self, pod: Metadata, gang: str, node: str) -> AsyncIterator[None]:
        """Wait until all members have come to bind, and then run this member's bind in the block.

        A member of a gang that has begun does not wait. Raises `GangFailed` if the attempt fails.
        """
        group = self.pending.groups.of(pod.uid)
        if group is None or (attempt := group.attempt) is None or pod.uid not in attempt.seats:
            begun = (
                self.admission.has_begun(group) if group else self.replica.accounts.begun(pod.namespace, gang)
            )
            if not begun:
                raise GangFailed(f"gang {gang} holds no cards now, and will be placed again")
            yield
            return
        is_last = attempt.enter_bind(pod.uid)
        try:
            if attempt.seats[pod.uid] != node:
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
                self._abandon(group, attempt, wait)
            elif not attempt.active_binds and group.attempt is attempt:
                self._finish(group, attempt)

    async def _permit(self, group: PodGroup, attempt: Attempt) -> None:
        """Let the members bind, after extending their holds and recording their seats.

        The holds must outlast the queues for the nodes, and the seats must outlast a change of leader.
        """
        await self._reserve(group, attempt, self.bind_timeout)
        if not attempt.is_open:
            return
        slots = asyncio.Semaphore(_PATCHES_AT_ONCE)
        try:
            async with asyncio.TaskGroup() as tasks:
                for uid in sorted(attempt.seats.keys() & group.members.keys()):
                    tasks.create_task(self._record_seat(group.members[uid], slots))
        except* (KubeError, Unavailable) as errors:
            message = f"could not record its seats: {errors.exceptions[0]}"
            self._abandon(group, attempt, GangWait(WaitReason.SEATS_NOT_RECORDED, message))
        self.abandon_if_hopeless(group, attempt)
        attempt.permit()

    async def _record_seat(self, member: GroupMember, slots: asyncio.Semaphore) -> None:
        """Write a member's seat on its pod, from which a new leader restores the seat.

        Raises `Unavailable` if the member holds no cards, so that the others are not bound without it.
        """
        meta = member.pod.metadata
        if (claim := self.replica.accounts.claims.get(meta.uid)) is None:
            raise Unavailable(f"member {meta.name} holds no cards")
        patch = annotation_patch(meta.uid, {keys.GANG_SEAT: write_seat(claim)})
        async with slots:
            self.pending.record_placed(await self.kube.patch(pod_path(meta.namespace, meta.name), patch, Pod))

    async def _reserve(self, group: PodGroup, attempt: Attempt, seconds: float) -> None:
        """Have the ledger hold all of the attempt's seats for so long, or else fail the attempt."""
        self.abandon_if_hopeless(group, attempt)
        if not attempt.is_open:
            return
        requests = []
        for uid, node in attempt.seats.items():
            name, demand = group.members[uid].pod.metadata.name, group.members[uid].demand
            requests.append(Reserve(uid, group.namespace, name, node, demand, seconds, attempt.id))
        try:
            reply = await self.ledger_client.reserve_gang(ReserveGang(tuple(requests)))
            await self.replica.catch_up(reply, _CATCH_UP_SECONDS)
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
        if self.admission.has_begun(group) or not group.has_all_of(attempt):
            group.finish_attempt()
        else:
            wait = GangWait(WaitReason.NONE_BOUND, "had no member bound")
            group.fail_attempt(wait, list(attempt.seats.values()), loop_time())
        self._release(group, attempt)

    def _release(self, group: PodGroup, attempt: Attempt) -> None:
        """Ask the ledger to release the seats. If the gang has begun, the ledger keeps them."""
        self.ledger_client.release_later(ReleaseGang(group.namespace, group.name, attempt.id))
        self.pending.groups.drop_if_empty(group)
