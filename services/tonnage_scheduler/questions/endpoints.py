"""The questions that people ask the scheduler over NATS: `place`, `explain`, `queue` and `defrag`."""

from typing import Any

from tonnage.api import subjects
from tonnage.api.defrag import Defragment
from tonnage.api.explain import Explain
from tonnage.api.place import Place
from tonnage.api.queue import ListQueue
from tonnage.bus import rpc
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.questions.defrag import Defragmenter
from tonnage_scheduler.questions.explain import Explainer
from tonnage_scheduler.questions.place import Placer
from tonnage_scheduler.questions.pod_creation import CreationPreview
from tonnage_scheduler.questions.queue import QueueLister
from tonnage_scheduler.queue.pods import PendingPods


class Questions:
    """The NATS endpoints of `place`, `explain`, `queue` and `defrag`."""

    def __init__(
        self,
        kube: Kube,
        vendors: Vendors,
        settings: Settings,
        replica: Replica,
        nodes: NodeWatch,
        pending: PendingPods,
        runner: CycleRunner,
    ) -> None:
        placer = Placer(
            settings, replica, nodes, pending, runner.watch, CreationPreview(kube, settings, vendors)
        )
        explainer = Explainer(vendors, settings, replica, nodes, pending, runner)
        defragmenter = Defragmenter(runner, enabled=settings.queues.enabled)
        self.endpoints: dict[str, rpc.Endpoint[Any]] = {
            subjects.PLACE: rpc.Endpoint(Place, placer.answer),
            subjects.EXPLAIN: rpc.Endpoint(Explain, explainer.answer),
            subjects.QUEUE: rpc.Endpoint(ListQueue, QueueLister(runner).answer),
            subjects.DEFRAG: rpc.Endpoint(Defragment, defragmenter.plan),
            subjects.DEFRAG_APPLY: rpc.Endpoint(Defragment, defragmenter.apply),
        }
