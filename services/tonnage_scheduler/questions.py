"""The questions that people ask the scheduler over NATS: `place` and `explain`."""

from typing import Any

from tonnage.api import subjects
from tonnage.bus import rpc
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.explain import Explain, Explainer
from tonnage_scheduler.gangs import Gangs
from tonnage_scheduler.locks import Locks
from tonnage_scheduler.pending import Pending
from tonnage_scheduler.place import Place, Placer
from tonnage_scheduler.rehearsal import Rehearsal


class Questions:
    def __init__(
        self,
        kube: Kube,
        vendors: Vendors,
        settings: Settings,
        replica: Replica,
        locks: Locks,
        pending: Pending,
        gangs: Gangs,
    ) -> None:
        self._cluster = ClusterWatch(kube, vendors.resource_names)
        placer = Placer(settings, replica, locks, pending, self._cluster, Rehearsal(kube, settings, vendors))
        explainer = Explainer(vendors, settings, replica, locks, pending, gangs)
        self.endpoints: dict[str, rpc.Endpoint[Any]] = {
            subjects.PLACE: rpc.Endpoint(Place, placer.answer),
            subjects.EXPLAIN: rpc.Endpoint(Explain, explainer.answer),
        }

    async def run(self) -> None:
        await self._cluster.run()
