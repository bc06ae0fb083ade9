"""The questions that people ask the scheduler over NATS: `place` and `explain`."""

from typing import Any

from tonnage.api import subjects
from tonnage.api.explain import Explain
from tonnage.api.place import Place
from tonnage.bus import rpc
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.questions.cluster_watch import ClusterWatch
from tonnage_scheduler.questions.explain import Explainer
from tonnage_scheduler.questions.place import Placer
from tonnage_scheduler.questions.pod_creation import CreationPreview
from tonnage_scheduler.queue.pods import PendingPods


class Questions:
    def __init__(
        self,
        kube: Kube,
        vendors: Vendors,
        settings: Settings,
        replica: Replica,
        locks: NodeLocks,
        pending: PendingPods,
        gangs: GangFilter,
    ) -> None:
        self._cluster = ClusterWatch(kube, vendors.resource_names)
        placer = Placer(
            settings, replica, locks, pending, self._cluster, CreationPreview(kube, settings, vendors)
        )
        explainer = Explainer(vendors, settings, replica, locks, pending, gangs)
        self.endpoints: dict[str, rpc.Endpoint[Any]] = {
            subjects.PLACE: rpc.Endpoint(Place, placer.answer),
            subjects.EXPLAIN: rpc.Endpoint(Explain, explainer.answer),
        }

    async def run(self) -> None:
        await self._cluster.run()
