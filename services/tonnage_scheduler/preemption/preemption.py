"""Carries out one preemption, from its earmark to the end of its last victim."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from tonnage.accounts import eviction
from tonnage.accounts.charging import Seat
from tonnage.accounts.eviction import Victim
from tonnage.accounts.queues import reclaim
from tonnage.api.accounting import Refused, Release, Reply
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.deviceplugin.gang_annotations import write_gang
from tonnage.deviceplugin.hold_annotations import write_earmark, write_gang_earmark, write_seat
from tonnage.kube.client import Kube, KubeError
from tonnage.kube.events import Recorder
from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim, ClaimKind, State
from tonnage.model.errors import Invalid
from tonnage.model.naming import Naming
from tonnage.model.objects import Metadata, Pod
from tonnage.model.pod_info import seating_digest
from tonnage.runtime.settings import Settings
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.moves.relocations import Relocation
from tonnage_scheduler.preemption import gang_marks
from tonnage_scheduler.preemption.disruption_budgets import evict, protected_pods

log = structlog.get_logger()

_SPARE_SECONDS = 20.0
_PAUSE_SECONDS = 2.0
_LOOKS_IN_A_PAUSE = 8
# A renewal costs the writer in proportion to the seats, so a large gang's come less often.
_RENEWAL_SECONDS_PER_SEAT = 0.01


@dataclass(frozen=True)
class Means:
    """What all of a process's preemptions share."""

    kube: Kube
    replica: Replica
    ledger_client: LedgerClient
    recorder: Recorder
    settings: Settings
    is_running: Callable[[str], bool]
    # By UID: until when a pod is not to be chosen as a victim again.
    spared: BoundedDict[str, float]


@dataclass(eq=False)
class Preemption:
    """One preemption: earmarks the seats, evicts the victims, and waits for them to end."""

    means: Means
    seats: Sequence[Seat]
    pods: Mapping[str, Pod]  # by UID
    victims: Sequence[Victim]
    whole_gang: bool
    attempt: str
    moves: Relocation | None = None  # set if the victims are only moved
    # The ledger has refused the earmark, or the cycle no longer wants it.
    stopped: bool = False
    # By UID, for each eviction that was sent: whether it is known to have worked, and has been reported.
    _evictions: dict[str, bool] = field(default_factory=dict)
    _recorded: dict[str, str] = field(default_factory=dict)  # by UID: the seat that is recorded on the pod
    _marked: dict[Hashable, str] = field(default_factory=dict)  # by gang: the member that must go first
    _awaited: frozenset[str] = frozenset()  # the victims that the writer last said it waits for
    _claimless: frozenset[str] = frozenset()  # the victims that hold no card
    _inherited_evictions: bool = False
    _has_written: bool = False  # it has sent a record, even if no answer came
    _is_granted: bool = False  # the writer granted the last request for the earmark
    _last_reply: Reply | None = None

    @property
    def evicted(self) -> bool:
        """Whether a pod has been evicted for these seats, or may have been, by this process or another."""
        return bool(self._evictions) or self._inherited_evictions

    async def begin(self) -> bool:
        """Ask the ledger for the earmark, which an earlier process may have made. Return whether it holds."""
        self._awaited = frozenset(victim.uid for victim in self.victims)
        self._claimless = frozenset(
            uid for uid in self._awaited if uid not in self.means.replica.accounts.claims
        )
        if (first := self._claims()[0]) is not None and first.kind is ClaimKind.EARMARK:
            self._inherited_evictions = any(map(self._has_left, self.victims))
        return await self._earmark(self.seats)

    async def evict_and_wait(self) -> None:
        """Evict the victims, and keep the earmark alive until they have ended or the wait is over."""
        async with asyncio.TaskGroup() as tasks:
            renewals = tasks.create_task(self._keep_renewed(), name="earmark renewal")
            spare, seconds = await self._see_victims_out()
            renewals.cancel()
        if self.moves:
            staying = (each for each in self.victims if not self._has_left(each))
            self.moves.give_up(each.uid for each in staying if each.uid not in self._evictions)
        if spare:
            await self.cancel(spare, seconds)
        elif self._is_in_vain():
            await self._give_back()
        elif self._recorded and self._has_other_room():
            # Or a new writer would restore the earmark, though its victims may by then be another pod's.
            with suppress(KubeError):
                await self._annotate(self.seats[0].claim, None, {})
        elif self._last_reply and any(each and each.kind is ClaimKind.EARMARK for each in self._claims()):
            # While the replica lags, the cycle would resume this preemption as soon as it ended.
            await self.means.replica.catch_up(self._last_reply, self._pause)

    def _is_in_vain(self) -> bool:
        """Return whether the writer has refused to renew an earmark for which nobody has begun to leave.

        Once somebody has, the earmark stays, since the pods may yet start in what it keeps for them.
        """
        first, reply = self._claims()[0], self._last_reply
        if reply is None or reply.refused not in (Refused.NO_FIT, Refused.PROTECTED) or self.evicted:
            return False
        return (
            first is not None
            and first.kind is ClaimKind.EARMARK
            and not any(map(self._has_left, self.victims))
        )

    async def _give_back(self) -> None:
        """Drop the earmark and then its record, unless another replica has renewed it since."""
        first = self.seats[0].claim
        await self.means.ledger_client.release(Release(first.uid, first.node, self.attempt))
        if self._has_written and self._claims()[0] is None:
            with suppress(KubeError):
                await self._annotate(first, None, {})

    def _has_other_room(self) -> bool:
        """Return whether the pods now hold room for which they need none of their victims."""
        first = self._claims()[0]
        staying = (victim for victim in self.victims if not self._has_left(victim))
        return self.stopped and first is not None and first.kind is ClaimKind.POD and any(staying)

    async def _see_victims_out(self) -> tuple[Iterable[str], float]:
        """Return once it is over: with whom to spare and for how long, if it must be called off."""
        wait_seconds = self.means.settings.preemption.wait_seconds
        deadline, next_try = loop_time() + wait_seconds, 0.0
        while not self._is_over():
            if loop_time() >= deadline:
                return [victim.uid for victim in self._remaining()], wait_seconds
            if loop_time() >= next_try:
                with suppress(KubeError):
                    if spare := await self._evict():
                        return spare, _SPARE_SECONDS
                next_try = loop_time() + self._pause
            await asyncio.sleep(self._pause / _LOOKS_IN_A_PAUSE)
        self._report_unanswered()
        return (), 0

    @property
    def _pause(self) -> float:
        return min(self.means.settings.scheduler.hold_seconds / 3, _PAUSE_SECONDS)

    async def _keep_renewed(self) -> None:
        longest = self.means.settings.scheduler.hold_seconds / 3
        while True:
            await asyncio.sleep(min(max(self._pause, _RENEWAL_SECONDS_PER_SEAT * len(self.seats)), longest))
            await self._renew()

    async def _renew(self) -> bool:
        """Ask for the earmark again, on the cards that it has, and return whether the ledger granted it."""
        if self._is_over():
            return False
        seats = zip(self.seats, self._claims(), strict=True)
        return await self._earmark([Seat(claim or seat.claim, seat.demand) for seat, claim in seats])

    async def _earmark(self, seats: Sequence[Seat]) -> bool:
        means, victims = self.means, [victim.uid for victim in self.victims]
        seconds = means.settings.scheduler.hold_seconds
        try:
            reply = await means.ledger_client.hold(
                seats,
                seconds,
                self.attempt,
                whole_gang=self.whole_gang,
                victims=victims,
                moves=bool(self.moves),
            )
        except (Invalid, Unavailable) as error:
            log.warning("no earmark", pod=seats[0].claim.name, error=str(error))
            self._is_granted = False
            return False
        self._last_reply, self._is_granted = reply, reply.refused is None
        if reply.refused is not None:
            log.info("no earmark", pod=seats[0].claim.name, why=reply.message)
            self.stopped |= reply.refused is not Refused.UNSETTLED
            return False
        claims = self._claims() if self.whole_gang else [reply.claim]
        if all(claims):
            self._awaited = frozenset(uid for claim in claims if claim for uid in claim.victims)
        return True

    def _claims(self) -> list[Claim | None]:
        return [self.means.replica.accounts.claims.get(seat.claim.uid) for seat in self.seats]

    def _remaining(self) -> list[Victim]:
        return [victim for victim in self.victims if not self._has_ended(victim.uid)]

    def _has_ended(self, uid: str) -> bool:
        """Return whether a victim has ended. The writer may have said so before the replica shows it."""
        if uid in self._claimless:
            return not self.means.is_running(uid)
        return uid not in self._awaited or uid not in self.means.replica.accounts.claims

    def _is_over(self) -> bool:
        """Return whether the victims have ended, it was stopped, or the pods were placed anyway."""
        if self.stopped or not (remaining := self._remaining()):
            return True
        seat = self.seats[0].claim
        if (claim := self.means.replica.accounts.claims.get(seat.uid)) is None:
            return False
        if claim.state is not State.HELD or claim.node != seat.node:
            return True
        # A victim with no claim may be one that the writer has yet to see, and so does not wait for.
        return claim.kind is not ClaimKind.EARMARK and any(each.uid in self._awaited for each in remaining)

    async def _evict(self) -> set[str]:
        """Evict the victims that still stay, if all of them may go; or return the pods to spare instead."""
        self._report_unanswered()
        accounts = self.means.replica.accounts
        staying = [
            each
            for each in self._remaining()
            if not self._has_left(each) and not self._evictions.get(each.uid)
        ]
        claims = filter(None, (accounts.claims.get(victim.uid) for victim in staying))
        # Once some have gone, to stop would waste them, and break a gang. A budget comes back in time.
        begun = bool(self._evictions) or any(eviction.is_condemned(accounts, claim) for claim in claims)
        if staying and not begun and self._has_lost_its_gang():
            return {victim.uid for victim in staying}
        if staying and (spare := await protected_pods(self.means.kube, staying)):
            return set() if begun else spare
        await self._record_earmark()
        if self.moves and staying:
            await self.moves.record()
            if not self.moves.has_places_for(
                [each.uid for each in staying], [each.uid for each in self.victims]
            ):
                return {victim.uid for victim in staying}
        # The checks took time, and only the writer knows that the pods would still fit. If a takeover came
        # between, or the cards changed, the earmark must be recorded first.
        if staying and await self._renew() and not self._unrecorded():
            # One that the writer does not wait for may have just finished, and to evict it would delete it.
            staying = [
                each for each in staying if each.uid in self._awaited and not self._has_ended(each.uid)
            ]
            await self._evict_in_order(self._smallest_first(staying))
        return set()

    def _smallest_first(self, staying: Sequence[Victim]) -> list[Victim]:
        """Return the victims in the order in which the rule for queues was checked.

        A new writer checks the rest again, and would spare them if their queue were within its share by then.
        """
        accounts = self.means.replica.accounts
        claims = {claim.uid: claim for each in staying if (claim := accounts.claims.get(each.uid))}
        units = reclaim.in_units(accounts, claims)
        sizes = {claim.uid: reclaim.size_of(unit) for unit in units for claim in unit}
        return sorted(staying, key=lambda pod: (sizes.get(pod.uid, 0), pod.namespace, pod.name))

    def _has_left(self, victim: Victim) -> bool:
        """Return whether a victim is known to be terminating, or to have ended."""
        claim = self.means.replica.accounts.claims.get(victim.uid)
        return (claim or victim).leaving or self._has_ended(victim.uid)

    def _has_lost_its_gang(self) -> bool:
        """Return whether the pod was to join a gang that no longer runs, so that it could not start."""
        seat, accounts = self.seats[0], self.means.replica.accounts
        gang = seat.demand.gang
        return gang is not None and not self.whole_gang and not accounts.joins(seat.claim.namespace, gang)

    async def _evict_in_order(self, staying: Sequence[Victim]) -> None:
        await self._mark_gangs(staying)
        for victim in staying:
            if self.stopped:
                return
            self._evictions[victim.uid] = False
            if not await evict(self.means.kube, victim):
                del self._evictions[victim.uid]
                return
            self._report_evicted(victim)

    async def _mark_gangs(self, staying: Sequence[Victim]) -> None:
        """Mark each gang that goes whole and has yet to lose a member, so that its eviction is finished."""
        accounts, first = self.means.replica.accounts, self.seats[0].claim
        claims = filter(None, (accounts.claims.get(victim.uid) for victim in staying))
        for members in eviction.by_gang(claims):
            marked_for = self._marked.get(members[0].gang_key)
            if marked_for == members[0].uid or self._evictions.get(marked_for or ""):
                continue
            whole = len(members) > 1 and eviction.goes_whole(accounts, members[0], ())
            if whole and not all(eviction.is_condemned(accounts, member) for member in members):
                await gang_marks.mark(self.means.kube, members, f"{first.namespace}/{first.name}")
                self._marked[members[0].gang_key] = members[0].uid

    def _unrecorded(self) -> list[str]:
        """Return the UIDs of the pods whose present seat is not the one that is recorded on them."""
        return [
            seat.claim.uid
            for seat, claim in zip(self.seats, self._claims(), strict=True)
            if claim is None or write_seat(claim) != self._recorded.get(claim.uid)
        ]

    async def _record_earmark(self) -> None:
        """Write the earmark on the preemptors' pods, before any victim is evicted.

        A new leader restores the earmark from there, so that no other pod takes the cards that victims free.
        Without the writer's word, the earmark may be gone, and the record would replace another replica's.
        """
        seating = seating_digest(seat.claim.uid for seat in self.seats)
        gangs = {seat.claim.uid: seat.demand.gang for seat in self.seats}
        for uid in self._unrecorded():
            if self._is_granted and (claim := self.means.replica.accounts.claims.get(uid)) is not None:
                now = unix_time()
                text = (
                    write_gang_earmark(claim, seating, now) if self.whole_gang else write_earmark(claim, now)
                )
                await self._annotate(claim, text, write_gang(self.pods[uid].metadata, gangs[uid]))
                self._recorded[uid] = write_seat(claim)

    @property
    def _record_key(self) -> str:
        return keys.GANG_EARMARK if self.whole_gang else keys.EARMARK

    async def _annotate(self, seat: Claim, text: str | None, also: Mapping[str, str]) -> None:
        self._has_written = True
        await gang_marks.annotate(self.means.kube, seat, {self._record_key: text, **also})

    def _report_unanswered(self) -> None:
        """Report the evictions that got no answer, but have turned out to work."""
        for victim in self.victims:
            if self._evictions.get(victim.uid) is False and self._has_left(victim):
                self._report_evicted(victim)

    def _report_evicted(self, victim: Victim) -> None:
        """Record an Event on the victim, and on the preemptor that the ledger names for it."""
        accounts, recorder = self.means.replica.accounts, self.means.recorder
        self._evictions[victim.uid] = True
        seat = accounts.claims.get(accounts.victims.get(victim.uid, ""))
        if seat is None or seat.uid not in self.pods:
            seat = self.seats[0].claim
        pod = self.pods[seat.uid]
        if self.moves and (place := self.moves.places.get(victim.uid)):
            self._report_moved(victim, pod, place.claim.node)
            return
        message = self._why_evicted(victim, seat)
        recorder.record(
            "Pod", Metadata(victim.name, victim.namespace, victim.uid), "Preempted", message, warning=True
        )
        message = f"evicted {victim.namespace}/{victim.name}, of priority {victim.priority}"
        recorder.record("Pod", pod.metadata, "Preempting", message)
        log.info(
            "pod preempted", namespace=victim.namespace, pod=victim.name, by=f"{seat.namespace}/{seat.name}"
        )

    def _why_evicted(self, victim: Victim, seat: Claim) -> str:
        accounts, by = self.means.replica.accounts, f"{seat.namespace}/{seat.name}"
        of_gang = f"gang {seat.gang} and " if self.whole_gang else ""
        claim, queue = accounts.claims.get(victim.uid), accounts.queues.path_of(seat)
        if claim is None or (lender := accounts.queues.path_of(claim)) == queue:
            priority = self.pods[seat.uid].spec.priority
            return f"Preempted by {by}, of {of_gang}priority {priority}, for cards on {seat.node}"
        return (
            f"Reclaimed by {by}, of {of_gang}queue {queue[-1]}, since queue {lender[-1]} was above its share"
        )

    def _report_moved(self, victim: Victim, pod: Pod, node: str) -> None:
        recorder, meta = self.means.recorder, pod.metadata
        by = Naming(victim.namespace).pod(meta.namespace, meta.name)
        moved = Naming(meta.namespace).pod(victim.namespace, victim.name)
        message = f"Moved to make room for {by}. A place on {node} is kept for its replacement"
        recorder.record("Pod", Metadata(victim.name, victim.namespace, victim.uid), "Moved", message)
        recorder.record("Pod", meta, "Moving", f"moved {moved} to {node}")
        log.info(
            "pod moved",
            namespace=victim.namespace,
            pod=victim.name,
            by=f"{meta.namespace}/{meta.name}",
            to=node,
        )

    async def cancel(self, spare: Iterable[str], seconds: float) -> None:
        """Drop the earmark, and keep the `spare` pods from being chosen again for so many seconds."""
        for uid in spare:
            self.means.spared[uid] = loop_time() + seconds
        # A gang's earmark needs all of its seats, in the records as in the ledger, so one seat ends it.
        first = self.seats[0].claim
        # A record that has appeared since is another replica's, which may be about to evict.
        if self._has_written or self._record_key in self.pods[first.uid].metadata.annotations:
            with suppress(KubeError):
                await self._annotate(first, None, {})
        await self.means.ledger_client.release(Release(first.uid, first.node, self.attempt))
