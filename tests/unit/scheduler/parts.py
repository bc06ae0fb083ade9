"""The scheduler's parts, joined as in the service, over a replica that a test fills itself."""

import asyncio
from types import SimpleNamespace

from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.queue.ordering import SchedulingQueue

from tests.builders import VENDORS, card, gpu, inventory, pod
from tests.support.earmarks import ranked
from tonnage.accounts.changes import NodeChange
from tonnage.api.accounting import Reply
from tonnage.bus.replica import Replica
from tonnage.model import keys
from tonnage.model.objects import Metadata
from tonnage.runtime.settings import Settings
from tonnage.scheduling.domains import Topology
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache

WHOLE_CARD = 16_000


def single(name, memory=WHOLE_CARD, priority=0):
    return ranked(pod(gpu(memory), name=name), priority)


def member(gang, index, size=2, priority=0, version=1):
    """A pod that asks for a whole card. Of two gangs, the one with the lower version is the older."""
    metadata = {"labels": {keys.POD_GROUP: gang}, "annotations": {keys.GANG_SIZE: str(size)}}
    made = pod(gpu(WHOLE_CARD), name=f"{gang}-{index}", version=version, **metadata)
    return ranked(made, priority)


class Scheduler:
    """Has nodes n1, n2... with one card each. Its ledger grants every request, and holds nothing."""

    def __init__(self, nodes=1):
        self.events, self.capacity_freed = [], asyncio.Event()
        freed = self.capacity_freed.set
        recorder = SimpleNamespace(record=lambda kind, about, reason, text, **_: self.events.append(text))
        self.replica = Replica(None, VENDORS, freed)
        self.replica.synced.set()
        self.nodes = NodeWatch(None, VENDORS, 30, freed)
        self.pending = PendingPods(None, VENDORS, self.replica, Settings(), freed)
        self.queue = SchedulingQueue(VENDORS, self.replica, self.nodes, self.pending, self.capacity_freed)
        self.admission = GangAdmission(self.replica, self.nodes, self.pending, Topology(self.nodes.labels))
        gang_filter = GangFilter(self.pending, self.admission, None, recorder)
        ledger = SimpleNamespace(reserve=_grant, new_attempt=str)
        cache = RefusalCache(self.queue)
        self._filter = Filter(
            VENDORS,
            self.replica,
            ledger,
            self.nodes,
            self.pending,
            self.queue,
            cache,
            gang_filter,
            recorder,
            30,
        )
        self.names = []
        for _ in range(nodes):
            self.add_node()

    def add_node(self):
        name = f"n{len(self.names) + 1}"
        self.names.append(name)
        self.replica.accounts.apply(NodeChange(name, inventory(card(f"GPU-{name}"), name=name)))
        self.nodes.learn(Metadata(name, resource_version="1"))

    async def filter(self, made):
        return await self._filter.filter(made, self.names)

    def refuse(self, *pods):
        """Queues the pods, as if filter had found the nodes full."""
        for made in pods:
            self.pending.record_refused(made, self.pending.demand(made), frozenset(self.names))

    def offer(self, *members):
        """Puts the pods in their group, as if each had been offered every node, and returns the group."""
        for made in members:
            group = self.pending.add_member(made, self.pending.demand(made))
            group.record_offer(group.members[made.metadata.uid], frozenset(self.names))
        return group


async def _grant(*_):
    return Reply()
