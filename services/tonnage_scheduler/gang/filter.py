"""What filter answers for a member of a gang, and when kube-scheduler is made to ask again."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tonnage.kube.client import KubeError
from tonnage.kube.events import Recorder
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.objects import Pod
from tonnage.runtime.work_queue import KeyedTasks
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.groups import PodGroup, Recruit
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.queue.activator import MAX_WAKES, nudge

_TICK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Seated:
    node: str


@dataclass(frozen=True, slots=True)
class Joins:
    """Its gang has begun, so it is placed like any pod, on one of these."""

    nodes: frozenset[str]


@dataclass(frozen=True, slots=True)
class Waits:
    why: str


@dataclass(frozen=True)
class GangFilter:
    muster: GangAdmission
    rounds: GangPermit
    recorder: Recorder

    async def filter(
        self, pod: Pod, demand: Demand, gang: Gang, offered: Sequence[str]
    ) -> Seated | Joins | Waits:
        pending, uid = self.muster.pending, pod.metadata.uid
        if (band := pending.enrol(pod, demand)) is None or (recruit := band.recruits.get(uid)) is None:
            return Waits(f"gang {gang.name} cannot take this member now")
        if recruit.offered != (nodes := pending.shared(offered)):
            band.tried = None
        recruit.offered, recruit.parked, recruit.wakes, recruit.wake_after = nodes, False, 0, 0
        if (round_ := band.round) is not None and not round_.decided.is_set():
            self.rounds.check(band, round_)
            if not round_.failure and uid in round_.seats and round_.seats[uid] not in nodes:
                round_.passed.discard(uid)
                await self.rounds.reseat(band, round_, uid)
        elif self.muster.begun(band):
            return Joins(self.muster.nearby(band, recruit))
        elif round_ is None and not self.muster.lacks(band) and (seats := self.muster.seats(band)):
            await self.rounds.start(band, seats)
        return self._verdict(band, recruit, nodes)

    def park(self, pod: Pod, demand: Demand) -> None:
        """For a member refused without a look at its gang. Having no offer, it is woken to bring one."""
        band = self.muster.pending.enrol(pod, demand)
        if band is not None and (recruit := band.recruits.get(pod.metadata.uid)) is not None:
            recruit.offered, recruit.parked, recruit.wakes, recruit.wake_after = None, True, 0, 0

    def waits_for(self, band: PodGroup) -> str:
        if (round_ := band.round) is not None:
            return (
                f"holds its cards, and {len(round_.arrived)} of its {len(round_.seats)} members are in bind"
            )
        return self.muster.lacks(band) or band.why or "has room, and waits for kube-scheduler"

    async def run(self) -> None:
        roster, wakes = self.muster.pending.roster, KeyedTasks("gang wakes", limit=32, expected=KubeError)
        async with wakes:
            while True:
                await roster.manned()
                await asyncio.sleep(_TICK_SECONDS)
                for band in list(roster.bands.values()):
                    for recruit in self._due(band):
                        wakes.start(recruit.pod.metadata.uid, partial(self._wake, recruit))
                    await asyncio.sleep(0)

    def _verdict(self, band: PodGroup, recruit: Recruit, offered: frozenset[str]) -> Seated | Waits:
        meta, round_ = recruit.pod.metadata, band.round
        if round_ is not None and not round_.decided.is_set() and round_.seats.get(meta.uid) in offered:
            round_.passed.add(meta.uid)
            self.muster.pending.placed(recruit.pod)
            return Seated(round_.seats[meta.uid])
        recruit.parked = True
        self.muster.pending.waiting.pop(meta.uid, None)
        why = f"gang {band.name} {'is being placed' if round_ else self.waits_for(band)}"
        # Its members are filtered again at every change in the cluster, and only a new kind of wait is news.
        if (kind := "".join(filter(str.isalpha, why))) != band.reported:
            band.reported = kind
            self.recorder.record("Pod", meta, "FilteringFailed", why, warning=True)
        return Waits(why)

    def _due(self, band: PodGroup) -> list[Recruit]:
        """Those that would get further if they came to filter now."""
        muster, now = self.muster, asyncio.get_running_loop().time()
        if (round_ := band.round) is not None and not round_.decided.is_set():
            self.rounds.check(band, round_)
        parked = [
            r for r in band.recruits.values() if r.parked and r.wakes < MAX_WAKES and now >= r.wake_after
        ]
        if not parked or not muster.replica.synced.is_set():
            return []
        if (round_ := band.round) is not None and not round_.decided.is_set():
            return [recruit for recruit in parked if recruit.pod.metadata.uid in round_.seats]
        if muster.begun(band):
            return parked
        if round_ is None and band.tried != muster.instant and not muster.lacks(band) and muster.seats(band):
            return parked
        return [recruit for recruit in parked if recruit.offered is None]

    async def _wake(self, recruit: Recruit) -> None:
        recruit.wakes += 1
        recruit.wake_after = asyncio.get_running_loop().time() + 2**recruit.wakes
        try:
            await nudge(self.rounds.kube, recruit.pod.metadata)
        except KubeError:
            recruit.wakes = max(recruit.wakes - 1, 0)
            raise
