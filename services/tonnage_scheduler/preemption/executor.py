"""Carries out one preemption, from its earmark to the end of its last victim."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from tonnage.api.accounting import Earmark, Release
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.deviceplugin.hold_annotations import write_earmark, write_seat
from tonnage.kube.client import METADATA, Kube, KubeError, annotation_patch, pod_path
from tonnage.kube.events import Recorder
from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject, Metadata, Pod
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.preemption.disruption_budgets import evict, protected

log = structlog.get_logger()

_SPARE_SECONDS = 20.0
_PAUSE_SECONDS = 2.0


@dataclass
class PreemptionExecutor:
    kube: Kube
    replica: Replica
    ledger_client: LedgerClient
    recorder: Recorder
    spared: BoundedDict[str, float]
    wait_seconds: float
    pod: Pod
    request: Earmark
    _chosen: list[Claim] = field(default_factory=list)
    # For each eviction that was sent: whether its event was.
    _asked: dict[str, bool] = field(default_factory=dict)
    _noted: str = ""

    async def earmark(self) -> bool:
        try:
            return (await self.ledger_client.earmark(self.request)).refused is None
        except (Invalid, Unavailable) as error:
            log.warning("no earmark", pod=self.pod.metadata.name, error=str(error))
            return False

    async def see_through(self) -> None:
        """Evicts the victims, and keeps the earmark alive until they have ended."""
        deadline, self._chosen = loop_time() + self.wait_seconds, self._victims()
        while victims := self._victims():
            if loop_time() >= deadline:
                await self._call_off((victim.uid for victim in victims), self.wait_seconds)
                return
            with suppress(KubeError):
                if not await self._evict(victims):
                    return
            await asyncio.sleep(min(self.request.reservation.hold_seconds / 3, _PAUSE_SECONDS))
            if self._victims() and not await self.earmark():
                return

    async def finish_gangs(self) -> None:
        """The earmark is gone, but a gang that has lost a member would hold its cards to no purpose."""
        deadline = loop_time() + self.wait_seconds
        while (rest := self.left_of_gangs()) and loop_time() < deadline:
            for victim in rest:
                with suppress(KubeError):
                    if await evict(self.kube, victim):
                        self._tell(victim)
            await asyncio.sleep(_PAUSE_SECONDS)

    def left_of_gangs(self) -> list[Claim]:
        """An eviction that was not answered may yet land, so it counts as a loss."""
        broken = {(c.namespace, c.gang) for c in self._chosen if c.gang and c.uid in self._asked}
        members = (each for each in self._chosen if (each.namespace, each.gang) in broken)
        return [each for each in members if not each.leaving and not self._asked.get(each.uid)]

    def _own(self) -> Claim | None:
        return self.replica.accounts.claims.get(self.pod.metadata.uid)

    def _victims(self) -> list[Claim]:
        """Those that still stand in its way, while it has this earmark."""
        claims, own = self.replica.accounts.claims, self._own()
        return [claims[uid] for uid in own.victims if uid in claims] if own else []

    async def _evict(self, victims: list[Claim]) -> bool:
        """False if the preemption is off."""
        staying = [victim for victim in victims if not victim.leaving and not self._asked.get(victim.uid)]
        for victim in victims:
            if victim.leaving and self._asked.get(victim.uid) is False:
                self._tell(victim)
        if staying and (spare := await protected(self.kube, staying)):
            # Once some have gone, to stop would waste them, and break a gang. A budget comes back in time.
            if not self._asked:
                await self._call_off(spare, _SPARE_SECONDS)
            return bool(self._asked)
        if (own := self._own()) is not None and write_seat(own) != self._noted:
            await self._note(write_earmark(own))
            self._noted = write_seat(own)
        # The checks took time, and only the writer knows that the pod would still fit.
        if staying and not await self.earmark():
            return False
        if (own := self._own()) is None or write_seat(own) != self._noted:
            # A takeover came between, or the cards changed, so the note must be written first.
            return True
        for victim in sorted(staying, key=lambda each: (each.namespace, each.name)):
            self._asked[victim.uid] = False
            if not await evict(self.kube, victim):
                del self._asked[victim.uid]
                break
            self._tell(victim)
        return True

    async def _note(self, text: str | None) -> None:
        meta = self.pod.metadata
        patch = annotation_patch(meta.uid, {keys.EARMARK: text})
        await self.kube.patch(pod_path(meta.namespace, meta.name), patch, KubeObject, accept=METADATA)

    def _tell(self, victim: Claim) -> None:
        meta, about = self.pod.metadata, Metadata(victim.name, victim.namespace, victim.uid)
        by, node = f"{meta.namespace}/{meta.name}", self.request.reservation.node
        self._asked[victim.uid] = True
        message = f"Preempted by {by}, of priority {self.pod.spec.priority}, for cards on {node}"
        self.recorder.record("Pod", about, "Preempted", message, warning=True)
        told = f"evicted {victim.namespace}/{victim.name}, of priority {victim.priority}"
        self.recorder.record("Pod", meta, "Preempting", told)
        log.info("pod preempted", namespace=victim.namespace, pod=victim.name, by=by)

    async def _call_off(self, spare: Iterable[str], seconds: float) -> None:
        for uid in spare:
            self.spared[uid] = loop_time() + seconds
        with suppress(KubeError):
            await self._note(None)
        hold = self.request.reservation
        await self.ledger_client.release(Release(hold.uid, hold.node, hold.attempt))
