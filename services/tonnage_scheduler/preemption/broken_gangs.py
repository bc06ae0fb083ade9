"""Deals with gangs that hold cards to no purpose: half evicted, or long below their size.

All that it needs is in the ledger, and each of its writes can be repeated. So it goes on after a restart, and
two schedulers may do it at once.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

import structlog

from tonnage.accounts.eviction import Victim, is_condemned
from tonnage.accounts.gang_rolls import Roll
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube, KubeError
from tonnage.kube.events import Recorder
from tonnage.model.claims import Claim, ClaimKind
from tonnage.model.objects import Metadata
from tonnage.runtime.settings import Settings
from tonnage.runtime.work_queue import KeyedTasks
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.gang.wait import Shortfall
from tonnage_scheduler.preemption import gang_marks
from tonnage_scheduler.preemption.disruption_budgets import evict, protected_pods

log = structlog.get_logger()

_TICK_SECONDS = 1.0
_AT_ONCE = 64
# Every gang is below its size while its members are being bound.
_REPORT_AFTER_SECONDS = 30.0
# An eviction that an earlier process sent may still land, so its marks are left for this long.
_STALE_MARK_SECONDS = 30.0
_BUDGET_RETRY_SECONDS = 5.0
_MOST_TOLD = 16


@dataclass(slots=True)
class _Spell:
    """An unbroken time for which a gang has been in some state."""

    since: float
    reported: bool = False
    most_members: int = 0
    evicted: set[str] = field(default_factory=set)  # UIDs, of which the replica may not know yet


@dataclass
class BrokenGangs:
    """Finishes the evictions of gangs that were begun, and reports and evicts gangs below their size."""

    kube: Kube
    replica: Replica
    recorder: Recorder
    settings: Settings
    # Returns the UIDs that this process's preemptions are seeing to.
    victims: Callable[[], Set[str]]
    # Given a member of a gang that is below its size, and how many have succeeded, returns why that is.
    shortfall: Callable[[Claim, int], Shortfall]
    # By state and gang: as of the last look, and as the present look finds them.
    _spells: dict[Hashable, _Spell] = field(default_factory=dict)
    _earlier: dict[Hashable, _Spell] = field(default_factory=dict)
    _tasks: KeyedTasks = field(
        default_factory=partial(KeyedTasks, "gang eviction", limit=_AT_ONCE, expected=KubeError)
    )

    async def run(self) -> None:
        """Look at every gang once a second, until cancelled."""
        async with self._tasks:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                await self.replica.synced.wait()
                self._earlier, self._spells, victims = self._spells, {}, self.victims()
                for roll in self.replica.accounts.gangs:
                    marked = [claim for claim in roll.going.values() if not claim.leaving]
                    if marked:
                        self._look_at_marks([claim for claim in marked if claim.uid not in victims])
                    elif roll.bound:
                        self._look_at_size(roll)

    def _spell(self, state: str, member: Claim) -> _Spell:
        key = state, member.gang_key
        self._spells[key] = self._earlier.get(key) or _Spell(loop_time())
        return self._spells[key]

    def _look_at_marks(self, marked: Sequence[Claim]) -> None:
        """Evict the marked members once their gang has lost one; or take off marks that came to nothing."""
        accounts, config = self.replica.accounts, self.settings.preemption
        if condemned := [claim for claim in marked if is_condemned(accounts, claim)]:
            spell = self._spell("condemned", condemned[0])
            waited = loop_time() - spell.since
            # A budget may come back only if replacements can join the gang again.
            if not config.enabled or waited > max(config.wait_seconds, _STALE_MARK_SECONDS):
                self._tasks.start(str(condemned[0].gang_key), partial(self._unmark, condemned))
            # Another scheduler may be at work, and gets a moment to finish.
            elif waited >= _TICK_SECONDS:
                self._tasks.start(str(condemned[0].gang_key), partial(self._finish, condemned, spell))
            return
        stale = [claim for claim in marked if claim.uid not in accounts.victims]
        if stale and loop_time() - self._spell("marked", stale[0]).since > _STALE_MARK_SECONDS:
            self._tasks.start(str(stale[0].gang_key), partial(self._unmark, stale))

    def _look_at_size(self, roll: Roll) -> None:
        """Report a gang that stays below its size, and in the end evict it."""
        first, count = next(iter(roll.bound.values())), len(roll.bound) + len(roll.succeeded)
        if count >= (size := first.gang_size):
            return
        if (why := self.shortfall(first, len(roll.succeeded))) is not Shortfall.BROKEN:
            if why is Shortfall.NOT_YET_MADE:
                self._look_at_kept_room(first, size - count)
            return
        members = sorted(roll.bound.values(), key=attrgetter("name"))
        if any(member.uid in self.replica.accounts.victims for member in members):
            return
        spell, patience = self._spell("short", members[0]), self.settings.gangs.broken_seconds
        if count > spell.most_members:
            # Binding a gang of thousands takes minutes.
            spell.since, spell.most_members = loop_time(), count
        waited = loop_time() - spell.since
        evicts = self.settings.evicts and all(member.preemptible for member in members)
        if not spell.reported and waited >= min(_REPORT_AFTER_SECONDS, patience / 2):
            spell.reported = True
            message = f"gang {members[0].gang} has only {count} of its {size} members"
            log.warning("gang below its size", namespace=members[0].namespace, why=message)
            if evicts:
                message += f", and is evicted if that lasts for {patience:g} s"
            for member in members[:_MOST_TOLD]:
                self._record(member, "GangBelowSize", message)
        # Pods may have been evicted for the member that is missing.
        preempting = any(claim.kind is ClaimKind.EARMARK for claim in roll.held.values())
        if evicts and waited >= patience and not preempting and not spell.evicted:
            self._tasks.start(str(members[0].gang_key), partial(self._evict_short_gang, members, spell))

    def _look_at_kept_room(self, member: Claim, missing: int) -> None:
        """Report a gang whose other members are long in being made. It is not evicted: it may be loading."""
        spell = self._spell("assembling", member)
        if not spell.reported and loop_time() - spell.since >= self.settings.gangs.broken_seconds:
            spell.reported = True
            message = (
                f"room is still kept for {missing} member(s) of gang {member.gang} that have not been made"
            )
            self._record(member, "GangRoomKept", message)

    async def _evict_short_gang(self, members: Sequence[Claim], spell: _Spell) -> None:
        if await protected_pods(self.kube, [Victim.of(member) for member in members]):
            await asyncio.sleep(_BUDGET_RETRY_SECONDS)
        # The checks took time, in which the gang may have become whole.
        elif len(self.replica.accounts.gangs.of(members[0]).bound) <= len(members):
            await gang_marks.mark(self.kube, members, "")
            for member in members:
                if not await self._evict(member, "", spell):
                    break

    async def _finish(self, members: Sequence[Claim], spell: _Spell) -> None:
        for member in members:
            if member.eviction and member.uid not in spell.evicted:
                await self._evict(member, member.eviction.preemptor, spell)

    async def _evict(self, member: Claim, preemptor: str, spell: _Spell) -> bool:
        if not await evict(self.kube, Victim.of(member)):
            return False
        spell.evicted.add(member.uid)
        if preemptor:
            self._record(
                member, "Preempted", f"Preempted by {preemptor}, with the rest of gang {member.gang}"
            )
        else:
            self._record(member, "GangEvicted", f"gang {member.gang} stayed below its size")
        log.info("pod evicted with its gang", namespace=member.namespace, pod=member.name, by=preemptor)
        return True

    async def _unmark(self, members: Sequence[Claim]) -> None:
        for member in members:
            await gang_marks.unmark(self.kube, member)

    def _record(self, member: Claim, reason: str, message: str) -> None:
        about = Metadata(member.name, member.namespace, member.uid)
        self.recorder.record("Pod", about, reason, message, warning=True)
