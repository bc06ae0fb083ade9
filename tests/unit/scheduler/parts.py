"""The scheduler's filter and what it asks, joined as in the service, over a replica that a test fills."""

from types import SimpleNamespace

import msgspec

from tests.builders import VENDORS, card, gpu, inventory, pod_json
from tonnage.accounts.changes import NodeChange
from tonnage.bus.replica import Replica
from tonnage.model import keys
from tonnage.model.full_objects import FullPod
from tonnage.model.policy import Policy
from tonnage.runtime.settings import Settings
from tonnage.scheduling.domains import TIERS, Topology
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.cycle.turns import Turns
from tonnage_scheduler.cycle.wakeup import Wakeup
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.gang.directory import GangDirectory
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.gang.groups import PodGroups
from tonnage_scheduler.gang.rosters import Rosters
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache
from tonnage_scheduler.queue.workloads import Workloads

WHOLE_CARD = 16_000


def single(name, memory=WHOLE_CARD, **metadata):
    return msgspec.convert(pod_json(gpu(memory), name=name, **metadata), FullPod)


def member(gang, index, size=2, owner=""):
    owners = [{"kind": "Job", "name": owner, "uid": owner, "controller": True}] if owner else []
    marks = {"labels": {keys.POD_GROUP: gang}, "annotations": {keys.GANG_SIZE: str(size)}}
    return single(f"{gang}-{index}", ownerReferences=owners, **marks)


def entry_of(pod):
    return PendingPod(pod, pod.metadata.version, 0, demand=VENDORS.demand(pod, Policy()))


def pending_pods(watch, replica, **sections):
    settings, recorder = Settings(**sections), SimpleNamespace(record=_ignore)
    gangs = GangDirectory(Rosters(None, watch, VENDORS, replica, settings, _ignore), replica, recorder)
    return PendingPods(watch, VENDORS, replica, settings, gangs, _ignore)


class Scheduler:
    """Has nodes n1, n2... with one card each. It runs no cycle, and without a ledger it can only refuse."""

    def __init__(self, nodes=1, ledger_client=None):
        self.replica = replica = Replica(None, VENDORS, _ignore)
        replica.synced.set()
        self.names = [f"n{number + 1}" for number in range(nodes)]
        for name in self.names:
            replica.accounts.apply(NodeChange(name, inventory(card(f"GPU-{name}"), name=name)))
        watch, groups = ClusterWatch(None, VENDORS.resource_names), PodGroups()
        node_watch = NodeWatch(watch, VENDORS, 30, _ignore)
        pending = pending_pods(watch, replica)
        workloads = Workloads(VENDORS, replica, node_watch, pending, groups, watch, BudgetWatch(None))
        topology, recorder = Topology(node_watch.labels, TIERS), SimpleNamespace(record=_ignore)
        self._filter = Filter(
            replica,
            watch,
            ledger_client,
            node_watch,
            pending,
            workloads,
            Turns(),
            Wakeup(has_run=True),
            Activator(None, replica, None, pending, _ignore),
            RefusalCache(replica, pending),
            GangFilter(replica, watch, workloads, groups, None, topology, recorder),
            topology,
            recorder,
            30,
        )

    async def filter(self, pod):
        return await self._filter.filter(pod, self.names)


def _ignore(*_, **__):
    pass
