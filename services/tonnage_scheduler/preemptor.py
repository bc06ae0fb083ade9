"""Makes room for waiting pods by evicting less important ones. No filter waits for any of it."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import structlog

from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Kube, KubeError
from tonnage.kube.events import Recorder
from tonnage.ledger.books import Change, Claim, ClaimChange
from tonnage.ledger.commands import Earmark, Release, Reserve
from tonnage.ledger.holds import hold
from tonnage.ledger.victims import Choice, Hunt
from tonnage.model.errors import Invalid
from tonnage.model.objects import Metadata
from tonnage.model.recent import Recent
from tonnage.placement.survey import Fleet
from tonnage.runtime.chores import Jobs
from tonnage_scheduler.accounts import Accounts
from tonnage_scheduler.evictions import evict, protected
from tonnage_scheduler.line import Line
from tonnage_scheduler.pending import Waiting
from tonnage_scheduler.steps import finish
from tonnage_scheduler.waker import Waker

log = structlog.get_logger()

_TICK_SECONDS = 0.25
# How long it is before a pod for which nobody could be evicted is looked at again.
_RETRY_SECONDS = 5.0
# An older offer may name a node that has since been cordoned or tainted.
_FRESH_SECONDS = 2.0
_SPARE_SECONDS = 20.0
_PAUSE_SECONDS = 2.0
_AT_ONCE = 256


@dataclass
class Preemptor:
    kube: Kube
    line: Line
    waker: Waker
    accounts: Accounts
    recorder: Recorder
    hold_seconds: float
    wait_seconds: float
    # By UID: until when a pod is not to be chosen again.
    _spared: Recent[str, float] = field(default_factory=partial(Recent, 65_536))
    _under_way: set[str] = field(default_factory=set)

    async def run(self) -> None:
        jobs = Jobs("preemption", limit=_AT_ONCE, expected=KubeError)
        async with jobs:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                await self.line.replica.synced.wait()
                hopeless = set()
                for entry in self._candidates():
                    meta = entry.pod.metadata
                    if (shape := (meta.namespace, entry.demand, entry.offered, entry.priority)) in hopeless:
                        entry.preempt_after = _now() + _RETRY_SECONDS
                    elif not await self._consider(entry, jobs):
                        hopeless.add(shape)

    def _candidates(self) -> list[Waiting]:
        now, entries = _now(), self.line.pending.waiting.values()
        due = [e for e in entries if now >= e.preempt_after and e.pod.metadata.uid not in self._under_way]
        claims = self.line.replica.planner.books.claims.values()
        lowest = min((claim.priority for claim in claims if claim.grants), default=0) if due else 0
        for entry in due:
            entry.preempt_after = now + _RETRY_SECONDS
        able = (e for e in due if e.priority > lowest and e.pod.spec.preemption_policy != "Never")
        return sorted(able, key=lambda entry: -entry.priority)

    async def _consider(self, entry: Waiting, jobs: Jobs) -> bool:
        """False if no eviction would help."""
        meta, fresh = entry.pod.metadata, _now() <= entry.refused_at + _FRESH_SECONDS
        if len(self._under_way) >= _AT_ONCE or (choice := await self._choice(entry)) is None:
            return False
        if not fresh or entry.offered is None:
            entry.preempt_after, entry.eager = _now() + _RETRY_SECONDS, True
            if _now() >= entry.wake_after:
                await self.waker.wake(entry)
            return True
        seconds, attempt = self.hold_seconds, self.accounts.new_attempt()
        pod = Reserve(meta.uid, meta.namespace, meta.name, choice.node, entry.demand, seconds, attempt)
        request = Earmark(pod, tuple(victim.uid for victim in choice.victims))
        if await self._earmark(request):
            jobs.start(meta.uid, partial(self._see_through, entry, request, jobs))
        else:
            entry.preempt_after = _now() + 4 * _TICK_SECONDS
        return True

    async def _choice(self, entry: Waiting) -> Choice | None:
        planner, meta = self.line.replica.planner, entry.pod.metadata
        books = planner.books
        if (own := books.claims.get(meta.uid)) is not None:
            # An earlier process began this preemption.
            victims = [books.claims[uid] for uid in own.victims if uid in books.claims]
            return Choice(own.node, victims) if victims else None
        offered = frozenset(books.nodes) if entry.offered is None else entry.offered
        offered -= self.line.locks.stuck(entry.demand)
        with books.what_if(self._once_victims_end()):
            if planner.plan(meta.uid, meta.namespace, entry.demand, offered):
                return None
        now, room = _now(), books.room(meta.namespace, entry.demand.traits)
        spared = books.victims.keys() | {uid for uid, until in self._spared.items() if until > now}
        fleet = Fleet(planner.vendors, dict(books.nodes), dict(books.loads), room)
        hunt = Hunt(fleet, meta.namespace, entry.demand, entry.priority)
        return await finish(hunt.choose(list(books.claims.values()), offered, spared))

    def _once_victims_end(self) -> list[Change]:
        """What other preemptions will leave over may be enough."""
        planner = self.line.replica.planner
        changes = planner.books.without(planner.books.victims)
        for uid in sorted(set(planner.books.victims.values()) & self.line.pending.waiting.keys()):
            claim = planner.books.claims[uid]
            request = Reserve(
                uid, claim.namespace, claim.name, claim.node, self.line.pending.waiting[uid].demand
            )
            changes.append(
                ClaimChange(uid, hold(planner.books, planner.vendors.tariff, request, claim.grants))
            )
        return changes

    async def _earmark(self, request: Earmark) -> bool:
        try:
            return (await self.accounts.earmark(request)).refused is None
        except (Invalid, Unavailable) as error:
            log.warning("no earmark", pod=request.reservation.name, error=str(error))
            return False

    async def _see_through(self, entry: Waiting, request: Earmark, jobs: Jobs) -> None:
        """Evicts the victims, and keeps the earmark alive until they have ended."""
        uid, deadline, asked = request.reservation.uid, _now() + self.wait_seconds, dict[str, bool]()
        chosen = self._victims(request)
        self._under_way.add(uid)
        try:
            while victims := self._victims(request):
                if _now() >= deadline:
                    await self._call_off(request, (victim.uid for victim in victims), self.wait_seconds)
                    break
                with suppress(KubeError):
                    if not await self._evict(entry, request, victims, asked):
                        break
                await asyncio.sleep(min(self.hold_seconds / 3, _PAUSE_SECONDS))
                if self._victims(request) and not await self._earmark(request):
                    break
        finally:
            self._under_way.discard(uid)
            entry.preempt_after = 0
        if rest := self._left_of_gangs(chosen, asked):
            jobs.start(f"{uid}/{rest[0].uid}", partial(self._finish_gangs, entry, request, chosen, asked))

    async def _finish_gangs(
        self, entry: Waiting, request: Earmark, chosen: list[Claim], asked: dict[str, bool]
    ) -> None:
        """The earmark is gone, but a gang that has lost a member would hold its cards to no purpose."""
        deadline = _now() + self.wait_seconds
        while (rest := self._left_of_gangs(chosen, asked)) and _now() < deadline:
            for victim in rest:
                with suppress(KubeError):
                    if await evict(self.kube, victim):
                        self._tell(entry, request, victim, asked)
            await asyncio.sleep(_PAUSE_SECONDS)

    @staticmethod
    def _left_of_gangs(chosen: list[Claim], asked: dict[str, bool]) -> list[Claim]:
        """An eviction that was not answered may yet land, so it counts as a loss."""
        broken = {(each.namespace, each.gang) for each in chosen if each.gang and each.uid in asked}
        members = (each for each in chosen if (each.namespace, each.gang) in broken)
        return [each for each in members if not each.leaving and not asked.get(each.uid)]

    def _victims(self, request: Earmark) -> list[Claim]:
        """Those that still stand in its way, while it has this earmark."""
        claims = self.line.replica.planner.books.claims
        own = claims.get(request.reservation.uid)
        return [claims[uid] for uid in own.victims if uid in claims] if own else []

    async def _evict(
        self, entry: Waiting, request: Earmark, victims: list[Claim], asked: dict[str, bool]
    ) -> bool:
        """False if the preemption is off. `asked` has, for each eviction sent, whether its event was."""
        staying = [victim for victim in victims if not victim.leaving and not asked.get(victim.uid)]
        for victim in (victim for victim in victims if victim.leaving and asked.get(victim.uid) is False):
            self._tell(entry, request, victim, asked)
        if not staying:
            return True
        if spare := await protected(self.kube, staying):
            # Once some have gone, to stop would waste them, and break a gang. A budget comes back in time.
            if not asked:
                await self._call_off(request, spare, _SPARE_SECONDS)
            return bool(asked)
        # The checks took time, and only the writer knows that the pod would still fit.
        if not await self._earmark(request):
            return False
        for victim in staying:
            asked[victim.uid] = False
            if not await evict(self.kube, victim):
                del asked[victim.uid]
                break
            self._tell(entry, request, victim, asked)
        return True

    def _tell(self, entry: Waiting, request: Earmark, victim: Claim, asked: dict[str, bool]) -> None:
        pod, about = request.reservation, Metadata(victim.name, victim.namespace, victim.uid)
        asked[victim.uid] = True
        message = (
            f"Preempted by {pod.namespace}/{pod.name}, of priority {entry.priority}, for cards on {pod.node}"
        )
        self.recorder.record("Pod", about, "Preempted", message, warning=True)
        told = f"evicted {victim.namespace}/{victim.name}, of priority {victim.priority}"
        self.recorder.record("Pod", entry.pod.metadata, "Preempting", told)
        log.info(
            "pod preempted", namespace=victim.namespace, pod=victim.name, by=f"{pod.namespace}/{pod.name}"
        )

    async def _call_off(self, request: Earmark, spare: Iterable[str], seconds: float) -> None:
        for uid in spare:
            self._spared[uid] = _now() + seconds
        pod = request.reservation
        await self.accounts.release(Release(pod.uid, pod.node, pod.attempt))


def _now() -> float:
    return asyncio.get_running_loop().time()
