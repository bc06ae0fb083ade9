"""Takes a gang from one reservation for all of its members to the moment when they may be bound."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import structlog

from tonnage.api.accounting import Refused, ReleaseGang, Reserve, ReserveGang
from tonnage.bus.rpc import Unavailable
from tonnage.deviceplugin.hold_annotations import write_seat
from tonnage.kube.client import Kube, KubeError, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.errors import Invalid
from tonnage.model.objects import Metadata, Pod
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.groups import Attempt, PodGroup, Recruit
from tonnage_scheduler.ledger_client import LedgerClient

log = structlog.get_logger()

# The ledger's holds outlast the round, so that it is the round that says why they went.
_MARGIN_SECONDS = 5
_CATCH_UP_SECONDS = 1.0
_PATCHES_AT_ONCE = 16
_LONGEST_REST = 300


class GangFailed(Exception):
    pass


@dataclass(frozen=True)
class GangPermit:
    kube: Kube
    ledger_client: LedgerClient
    muster: GangAdmission
    timeout: float
    bind_timeout: float

    async def start(self, band: PodGroup, seats: Sequence[Claim]) -> None:
        deadline = asyncio.get_running_loop().time() + self.timeout
        band.round = Attempt(
            self.ledger_client.new_attempt(), {claim.uid: claim.node for claim in seats}, deadline
        )
        await self._reserve(band, band.round, self.timeout + _MARGIN_SECONDS)

    async def reseat(self, band: PodGroup, round_: Attempt, uid: str) -> None:
        """kube-scheduler no longer offers that member its node, often because of where the others went."""
        moving = [band.recruits[each] for each in round_.seats if each not in round_.passed]
        found = self.muster.reseat(band, moving, [round_.seats[each] for each in round_.passed])
        if isinstance(found, GangRefusal):
            why = f"lost node {round_.seats[uid]}, and then {describe_gang_refusal(found)}"
            self.abandon(band, round_, why, [round_.seats[uid]])
            return
        round_.seats |= {claim.uid: claim.node for claim in found}
        await self._reserve(band, round_, self.timeout + _MARGIN_SECONDS)

    def check(self, band: PodGroup, round_: Attempt) -> None:
        """Ends a round that can no longer be completed."""
        if not round_.seats.keys() <= band.recruits.keys():
            self.abandon(band, round_, "lost a member")
        elif asyncio.get_running_loop().time() >= round_.deadline and (
            late := sorted(round_.seats.keys() - round_.arrived)
        ):
            name = band.recruits[late[0]].pod.metadata.name
            why = f"timed out in {self.timeout:g} s with {len(late)} member(s) not in bind, such as {name}"
            self.abandon(band, round_, why, [round_.seats[uid] for uid in late])

    @asynccontextmanager
    async def together(self, pod: Metadata, gang: str, node: str) -> AsyncIterator[None]:
        """Around a member's bind, which waits here until all have come."""
        band = self.muster.pending.roster.band_of(pod.uid)
        if band is None or (round_ := band.round) is None or pod.uid not in round_.seats:
            if not self.muster.replica.planner.accounts.begun(pod.namespace, gang):
                raise GangFailed(f"gang {gang} holds no cards now, and will be placed again")
            yield
            return
        round_.binds += 1
        try:
            await self._arrive(band, round_, pod, node)
            yield
        finally:
            round_.binds -= 1
            if not round_.decided.is_set():
                self.abandon(band, round_, f"lost member {pod.name} from bind")
            elif not round_.binds and band.round is round_:
                self._end(band, round_)

    def abandon(self, band: PodGroup, round_: Attempt, why: str, failed: Sequence[str] = ()) -> None:
        """With `failed` nodes, the gang avoids those next time, and rests first."""
        if round_.decided.is_set():
            return
        log.warning("gang not started", namespace=band.namespace, gang=band.name, why=why)
        round_.failure = band.why = why
        round_.decided.set()
        self._give_up(band, round_, failed)

    async def _arrive(self, band: PodGroup, round_: Attempt, pod: Metadata, node: str) -> None:
        if round_.seats[pod.uid] != node:
            self.abandon(band, round_, f"had member {pod.name} sent to another node than its own")
        first = pod.uid not in round_.arrived
        round_.arrived.add(pod.uid)
        if first and len(round_.arrived) == len(round_.seats) and not round_.decided.is_set():
            await self._open(band, round_)
        await round_.decided.wait()
        if round_.failure:
            raise GangFailed(f"gang {band.name} {round_.failure}")

    async def _open(self, band: PodGroup, round_: Attempt) -> None:
        """The holds must outlast the queues for the nodes, and the seats a takeover."""
        await self._reserve(band, round_, self.bind_timeout)
        if round_.decided.is_set():
            return
        slots = asyncio.Semaphore(_PATCHES_AT_ONCE)
        try:
            async with asyncio.TaskGroup() as group:
                for uid in sorted(round_.seats.keys() & band.recruits.keys()):
                    group.create_task(self._note_seat(band.recruits[uid], slots))
        except* (KubeError, Unavailable) as errors:
            self.abandon(band, round_, f"could not record its seats: {errors.exceptions[0]}")
        self.check(band, round_)
        round_.decided.set()

    async def _note_seat(self, recruit: Recruit, slots: asyncio.Semaphore) -> None:
        meta = recruit.pod.metadata
        if (claim := self.muster.replica.planner.accounts.claims.get(meta.uid)) is None:
            raise Unavailable(f"member {meta.name} holds no cards")
        patch = annotation_patch(meta.uid, {keys.GANG_SEAT: write_seat(claim)})
        async with slots:
            self.muster.pending.placed(await self.kube.patch(pod_path(meta.namespace, meta.name), patch, Pod))

    async def _reserve(self, band: PodGroup, round_: Attempt, seconds: float) -> None:
        self.check(band, round_)
        if round_.decided.is_set():
            return
        members = []
        for uid, node in round_.seats.items():
            name, demand = band.recruits[uid].pod.metadata.name, band.recruits[uid].demand
            members.append(Reserve(uid, band.namespace, name, node, demand, seconds, round_.attempt))
        try:
            reply = await self.ledger_client.reserve_gang(ReserveGang(tuple(members)))
            await self.muster.replica.catch_up(reply, _CATCH_UP_SECONDS)
        except asyncio.CancelledError:
            self.abandon(band, round_, "was interrupted")
            raise
        except (Invalid, Unavailable) as error:
            self.abandon(band, round_, f"was not reserved: {error}")
        else:
            if reply.refused is not None:
                taken = reply.refused is Refused.NO_FIT
                why = "lost its room to other pods" if taken else f"was not reserved: {reply.message}"
                self.abandon(band, round_, why)

    def _end(self, band: PodGroup, round_: Attempt) -> None:
        if self.muster.begun(band) or not round_.seats.keys() <= band.recruits.keys():
            # If it has not begun after all, the ledger releases it; if it has, the rest roll forward.
            self.ledger_client.release_later(ReleaseGang(band.namespace, band.name, round_.attempt))
            band.round = None
            self.muster.pending.roster.tidy(band)
        else:
            band.why = "had no member bound"
            self._give_up(band, round_, list(round_.seats.values()))

    def _give_up(self, band: PodGroup, round_: Attempt, failed: Sequence[str]) -> None:
        self.ledger_client.release_later(ReleaseGang(band.namespace, band.name, round_.attempt))
        now = asyncio.get_running_loop().time()
        band.failures += bool(failed)
        band.avoid.update(failed)
        band.round, band.tried = None, None
        band.rest_until = now + (min(2 ** min(band.failures, 9), _LONGEST_REST) if failed else 0.5)
        # Each must come through filter again, so that one which no longer can keeps the gang from holding.
        for recruit in band.recruits.values():
            recruit.offered, recruit.parked, recruit.wakes, recruit.wake_after = (
                None,
                True,
                0,
                band.rest_until,
            )
        self.muster.pending.roster.tidy(band)
