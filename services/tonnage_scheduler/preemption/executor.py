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
from tonnage_scheduler.preemption.disruption_budgets import evict, protected_pods

log = structlog.get_logger()

_SPARE_SECONDS = 20.0
_PAUSE_SECONDS = 2.0


@dataclass
class PreemptionExecutor:
    """One preemption: earmarks the cards for `pod`, evicts the victims, and waits for them to end."""

    kube: Kube
    replica: Replica
    ledger_client: LedgerClient
    recorder: Recorder
    # By UID: until when a pod is not to be chosen as a victim again. All preemptions share it.
    spared: BoundedDict[str, float]
    wait_seconds: float
    pod: Pod
    request: Earmark
    _chosen: list[Claim] = field(default_factory=list)
    # By UID, for each eviction that was sent: whether it is known to have worked, and has been reported.
    _evictions: dict[str, bool] = field(default_factory=dict)
    _recorded_seat: str = ""

    async def earmark(self) -> bool:
        """Ask the ledger for the earmark, or renew it, and return whether the ledger granted it."""
        try:
            return (await self.ledger_client.earmark(self.request)).refused is None
        except (Invalid, Unavailable) as error:
            log.warning("no earmark", pod=self.pod.metadata.name, error=str(error))
            return False

    async def evict_and_wait(self) -> None:
        """Evict the victims, and keep the earmark alive until they have ended or the wait is over."""
        deadline, self._chosen = loop_time() + self.wait_seconds, self._victims()
        while victims := self._victims():
            if loop_time() >= deadline:
                await self._cancel((victim.uid for victim in victims), self.wait_seconds)
                return
            with suppress(KubeError):
                if not await self._evict(victims):
                    return
            await asyncio.sleep(min(self.request.reservation.hold_seconds / 3, _PAUSE_SECONDS))
            if self._victims() and not await self.earmark():
                return

    async def evict_gang_members_left(self) -> None:
        """Evict the rest of each gang that has lost a member to this preemption.

        The earmark is gone by now, but such a gang would hold its cards to no purpose.
        """
        deadline = loop_time() + self.wait_seconds
        while (rest := self.gang_members_left()) and loop_time() < deadline:
            for victim in rest:
                with suppress(KubeError):
                    if await evict(self.kube, victim):
                        self._report_evicted(victim)
            await asyncio.sleep(_PAUSE_SECONDS)

    def gang_members_left(self) -> list[Claim]:
        """Return the victims that still run although their gang has lost a member.

        An eviction that was not answered may yet land, so it counts as a loss.
        """
        broken = {
            (claim.namespace, claim.gang)
            for claim in self._chosen
            if claim.gang and claim.uid in self._evictions
        }
        members = (member for member in self._chosen if (member.namespace, member.gang) in broken)
        return [member for member in members if not member.leaving and not self._evictions.get(member.uid)]

    def _earmark_claim(self) -> Claim | None:
        return self.replica.accounts.claims.get(self.pod.metadata.uid)

    def _victims(self) -> list[Claim]:
        """Return the victims that have not yet ended, or none if the earmark has gone."""
        claims, claim = self.replica.accounts.claims, self._earmark_claim()
        return [claims[uid] for uid in claim.victims if uid in claims] if claim else []

    async def _evict(self, victims: list[Claim]) -> bool:
        """Evict the victims that still stay, if all of them may go. Return False if the preemption is off."""
        staying = [victim for victim in victims if not victim.leaving and not self._evictions.get(victim.uid)]
        for victim in victims:
            if victim.leaving and self._evictions.get(victim.uid) is False:
                self._report_evicted(victim)
        if staying and (spare := await protected_pods(self.kube, staying)):
            # Once some have gone, to stop would waste them, and break a gang. A budget comes back in time.
            if not self._evictions:
                await self._cancel(spare, _SPARE_SECONDS)
            return bool(self._evictions)
        if (claim := self._earmark_claim()) is not None and write_seat(claim) != self._recorded_seat:
            await self._record_earmark(claim)
            self._recorded_seat = write_seat(claim)
        # The checks took time, and only the writer knows that the pod would still fit.
        if staying and not await self.earmark():
            return False
        if (claim := self._earmark_claim()) is None or write_seat(claim) != self._recorded_seat:
            # A takeover came between, or the cards changed, so the earmark must be recorded first.
            return True
        for victim in sorted(staying, key=lambda pod: (pod.namespace, pod.name)):
            self._evictions[victim.uid] = False
            if not await evict(self.kube, victim):
                del self._evictions[victim.uid]
                break
            self._report_evicted(victim)
        return True

    async def _record_earmark(self, claim: Claim) -> None:
        """Write the earmark on the preemptor's pod, before any victim is evicted.

        A new leader restores the earmark from there, so that no other pod takes the cards that victims free.
        """
        await self._annotate(write_earmark(claim))

    async def _annotate(self, text: str | None) -> None:
        meta = self.pod.metadata
        patch = annotation_patch(meta.uid, {keys.EARMARK: text})
        await self.kube.patch(pod_path(meta.namespace, meta.name), patch, KubeObject, accept=METADATA)

    def _report_evicted(self, victim: Claim) -> None:
        """Record an Event on the victim and on the preemptor."""
        meta, about = self.pod.metadata, Metadata(victim.name, victim.namespace, victim.uid)
        by, node = f"{meta.namespace}/{meta.name}", self.request.reservation.node
        self._evictions[victim.uid] = True
        message = f"Preempted by {by}, of priority {self.pod.spec.priority}, for cards on {node}"
        self.recorder.record("Pod", about, "Preempted", message, warning=True)
        message = f"evicted {victim.namespace}/{victim.name}, of priority {victim.priority}"
        self.recorder.record("Pod", meta, "Preempting", message)
        log.info("pod preempted", namespace=victim.namespace, pod=victim.name, by=by)

    async def _cancel(self, spare: Iterable[str], seconds: float) -> None:
        """Drop the earmark, and keep the `spare` pods from being chosen again for so many seconds."""
        for uid in spare:
            self.spared[uid] = loop_time() + seconds
        with suppress(KubeError):
            await self._annotate(None)
        hold = self.request.reservation
        await self.ledger_client.release(Release(hold.uid, hold.node, hold.attempt))
