"""Runs the preemptions that the scheduler has decided on, each in a task of its own."""

import asyncio
from collections.abc import Callable, Sequence

from tonnage.accounts.charging import Seat
from tonnage.accounts.eviction import Victim
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.kube.events import Recorder
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim
from tonnage.model.objects import Pod
from tonnage.runtime.settings import Settings
from tonnage_scheduler.gang.wait import Shortfall
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.moves.relocations import Relocation
from tonnage_scheduler.preemption.broken_gangs import BrokenGangs
from tonnage_scheduler.preemption.preemption import Means, Preemption

_AT_ONCE = 256
_MOST_SPARED = 65_536


class Preemptions:
    """Every eviction that the scheduler makes. Run it even with preemption off, to report broken gangs.

    `is_running` says whether a victim that has no claim has yet to end. `on_end` is called when a preemption
    that was started is over, with its preemptors' UIDs and whether anybody was evicted for them. `shortfall`
    is as in `BrokenGangs`.
    """

    def __init__(
        self,
        kube: Kube,
        replica: Replica,
        ledger_client: LedgerClient,
        recorder: Recorder,
        settings: Settings,
        is_running: Callable[[str], bool],
        on_end: Callable[[list[str], bool], object],
        shortfall: Callable[[Claim, int], Shortfall] = lambda member, succeeded: Shortfall.BROKEN,
    ) -> None:
        self._means = Means(
            kube, replica, ledger_client, recorder, settings, is_running, BoundedDict(_MOST_SPARED)
        )
        self._on_end = on_end
        self._broken_gangs = BrokenGangs(kube, replica, recorder, settings, self.victims, shortfall)
        self._under_way: set[Preemption] = set()
        self._preemptors: set[str] = set()
        self._granted: asyncio.Queue[Preemption] = asyncio.Queue(_AT_ONCE)

    async def run(self) -> None:
        """Carry out the preemptions that are started, and look after broken gangs, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._broken_gangs.run(), name="broken gangs")
            while True:
                tasks.create_task(self._carry_out(await self._granted.get()), name="preemption")

    async def start(
        self,
        seats: Sequence[Seat],
        pods: Sequence[Pod],
        victims: Sequence[Victim],
        *,
        whole_gang: bool,
        moves: Relocation | None = None,
    ) -> bool:
        """Earmark the seats of `pods`, and return whether that was granted. The evictions then follow.

        To resume an earmark that an earlier process made, give its claims and its victims. With `moves`, the
        victims are only moved.
        """
        by_uid, attempt = {pod.metadata.uid: pod for pod in pods}, self._means.ledger_client.new_attempt()
        if len(self._under_way) >= _AT_ONCE or not self._preemptors.isdisjoint(by_uid):
            return False
        preemption = Preemption(self._means, seats, by_uid, victims, whole_gang, attempt, moves)
        granted = False
        self._under_way.add(preemption)
        self._preemptors.update(by_uid)
        try:
            granted = await preemption.begin()
        finally:
            if granted:
                self._granted.put_nowait(preemption)
            else:
                self._forget(preemption)
        return granted

    def stop(self, uid: str) -> None:
        """Stop evicting and renewing for a preemptor that has found other room. Its earmark stays for now."""
        if (preemption := self._of(uid)) is not None:
            preemption.stopped = True

    async def call_off(self, uid: str) -> bool:
        """End a pod's preemption and drop its earmark. Return False unless this process runs it."""
        if (preemption := self._of(uid)) is None or preemption.stopped:
            return False
        preemption.stopped = True
        await preemption.cancel((), 0)
        return True

    def under_way(self, uid: str) -> bool:
        """Return whether this process is preempting for the pod."""
        return uid in self._preemptors

    def spared(self, now: float) -> set[str]:
        """Return the UIDs of the pods that must not be chosen as victims at `now`, on the loop's clock."""
        return {uid for uid, until in self._means.spared.items() if until > now}

    def victims(self) -> set[str]:
        """Return the UIDs of the victims of all preemptions that are under way in this process."""
        going_on = (preemption for preemption in self._under_way if not preemption.stopped)
        return {victim.uid for preemption in going_on for victim in preemption.victims}

    def _of(self, uid: str) -> Preemption | None:
        return next((preemption for preemption in self._under_way if uid in preemption.pods), None)

    async def _carry_out(self, preemption: Preemption) -> None:
        await preemption.evict_and_wait()
        self._forget(preemption)
        self._on_end(list(preemption.pods), preemption.evicted)

    def _forget(self, preemption: Preemption) -> None:
        self._under_way.remove(preemption)
        self._preemptors.difference_update(preemption.pods)
