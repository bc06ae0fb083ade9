"""One term of the ledger's writer: the takeover, then service until the lease or the journal is lost."""

import asyncio
from collections.abc import Callable
from typing import Any

from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.feed import Query
from tonnage.bus import rpc
from tonnage.bus.accounting import SUBJECTS
from tonnage.bus.journal import Journal
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.kube.client import Kube
from tonnage.kube.events import Recorder
from tonnage.kube.informer import Handlers, Informer
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Gone, Relisted, RestoreHolds, Seen, TakeoverPage, WatchedObject
from tonnage.ledger.queues import QueueRules
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.model.queue import QUEUES_PATH, Namespace, Queue
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_accounting.deletion_records import DeletionRecords
from tonnage_accounting.gauges import Gauges
from tonnage_accounting.lock_reaper import LockReaper
from tonnage_accounting.missed_deletions import MissedDeletions
from tonnage_accounting.pods_in_doubt import settle_pods_in_doubt
from tonnage_accounting.queue_status import QueueStatuses
from tonnage_accounting.quota_status import QuotaStatus
from tonnage_accounting.resync import Resync
from tonnage_accounting.served_label import ServedLabel
from tonnage_accounting.settler import Settler
from tonnage_accounting.snapshots import Snapshots
from tonnage_accounting.writer import Writer

_PATHS: dict[type[WatchedObject], str] = {
    Node: "/api/v1/nodes",
    Pod: "/api/v1/pods",
    ResourceQuota: "/api/v1/resourcequotas",
}
_QUEUE_PATHS: dict[type[WatchedObject], str] = {Namespace: "/api/v1/namespaces", Queue: QUEUES_PATH}
_RELISTED_AT_ONCE = 10


class Leader:
    """Builds a new ledger from Kubernetes, and then keeps it up to date and answers requests from it.

    Nothing is carried over from an earlier term, even in the same process.
    """

    def __init__(
        self,
        settings: Settings,
        kube: Kube,
        client: Client,
        recorder: Recorder,
        gauges: Gauges,
        holds_lease: Callable[[], bool],
        lease_annotations: dict[str, str],
    ) -> None:
        vendors = Vendors(settings)
        settle_after = settings.accounting.settle_after_seconds
        ledger = Ledger(vendors, DevicePluginAdapter(vendors), settle_after, _queue_rules(settings))
        paths = _PATHS | (_QUEUE_PATHS if ledger.queues else {})
        self._settings = settings
        self._client = client
        self._gauges = gauges
        self._informers = {kind: Informer(kube, path, kind) for kind, path in paths.items()}
        self._journal = Journal(client, holds_lease)
        self._writer = Writer(ledger, self._journal, recorder, settings.preemption.min_runtime_seconds)
        self._settler = Settler(kube, self._writer)
        self._lock_reaper = LockReaper(kube, self._writer, self._settler, vendors)
        self._served_label = ServedLabel(kube, vendors)
        self._quota_status = QuotaStatus(kube, ledger)
        self._queue_status = ledger.queues and QueueStatuses(
            kube, ledger.accounts, ledger.queues, lease_annotations
        )
        self._deletion_records = DeletionRecords(kube, ledger.deletions)
        self._missed_deletions = MissedDeletions(kube, self._writer, lease_annotations)
        self._resync = Resync(kube, self._writer, vendors, settings.accounting.audit_seconds)

    async def run(self, on_serving: Callable[[], object]) -> None:
        """Take over, call `on_serving`, and serve until cancelled or until a task of the term fails."""
        # 1. Stop earlier writers.
        await self._fence_earlier_writers()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._journal.run(), name="journal")
            nodes_loaded = self._informers[Node].synced
            group.create_task(self._missed_deletions.run(nodes_loaded), name="missed deletions")
            # 2. Count what Kubernetes has.
            await self._load_cluster()
            await self._writer.reprice()
            # 3. Find out what became of the writes that earlier writers allowed.
            await settle_pods_in_doubt(
                self._writer, self._settler, self._lock_reaper.locks, self._settings.scheduler_names
            )
            # 4. Give back the holds that outlast a writer.
            self._restore_holds()
            # 5. Follow Kubernetes, and answer requests.
            self._start_tasks(group)
            await self._serve(on_serving)

    async def _fence_earlier_writers(self) -> None:
        """Append this term's marker to the journal, after which no earlier writer can allow a Binding.

        Lists that were taken before the marker could miss a Binding that was allowed in between.
        """
        await self._journal.open(self._settings.accounting.stream_replicas)

    async def _load_cluster(self) -> None:
        """List the nodes, then the pods, then the quotas and the queues.

        A Binding that the pod list misses was sent under a lock, which the earlier node list shows.
        """
        await self._load(Node)
        await self._load(Pod)
        await self._load(ResourceQuota)
        if self._queue_status:
            await self._load(Namespace)
            await self._load(Queue)
            self._queue_status.restore_past_use()

    async def _load(self, kind: type[WatchedObject]) -> None:
        """Give the ledger a consistent list of one kind. A list from a cache could predate the fence."""

        def learn(items: list[WatchedObject]) -> None:
            self._writer.learn(TakeoverPage(items))
            for item in items:
                if isinstance(item, Node):
                    self._node_seen(item)

        await self._informers[kind].load(learn)
        if kind is Pod:
            self._missed_deletions.pods_seen(self._informers[Pod].version)

    def _restore_holds(self) -> None:
        """Have the ledger reserve again the gang seats and earmarks that are recorded on pods."""
        scheduler = self._settings.scheduler
        self._writer.learn(RestoreHolds(scheduler.bind_timeout_seconds, scheduler.hold_seconds))

    def _start_tasks(self, group: asyncio.TaskGroup) -> None:
        for kind in self._informers:
            group.create_task(self._watch(kind), name=f"watch {kind.__name__}")
        group.create_task(self._writer.keep_priced(), name="repricing")
        group.create_task(self._settler.run(), name="settler")
        group.create_task(self._lock_reaper.run(), name="lock reaper")
        group.create_task(self._resync.run(), name="resync")
        group.create_task(self._served_label.run(), name="served label")
        group.create_task(self._quota_status.run(), name="quota status")
        group.create_task(self._deletion_records.run(), name="deletion records")
        if self._queue_status:
            group.create_task(self._writer.keep_divided(), name="shares")
            group.create_task(self._queue_status.run(), name="queue status")

    async def _serve(self, on_serving: Callable[[], object]) -> None:
        self._writer.open()
        endpoints: dict[str, rpc.Endpoint[Any]] = {
            subject: rpc.Endpoint(kind, self._writer.answer) for kind, subject in SUBJECTS.items()
        }
        endpoints[subjects.QUERY] = rpc.Endpoint(Query, Snapshots(self._writer.ledger, self._journal).answer)
        with self._gauges.showing(self._writer.ledger, self._resync):
            await rpc.serve(self._client, "tonnage-accounting", endpoints, on_serving, alone=True)

    async def _watch(self, kind: type[WatchedObject]) -> None:
        informer = self._informers[kind]

        def watched(observation: Seen | Gone) -> None:
            self._learn(observation)
            if kind is Pod:
                self._missed_deletions.pods_seen(observation.item.metadata.version)

        def deleted(_: str, final_state: WatchedObject | None) -> None:
            # Lists go to `replace`, so every deletion here comes from the watch and has a final state.
            if final_state is not None:
                watched(Gone(final_state))

        await informer.run(
            Handlers(
                on_update=lambda item: watched(Seen(item)),
                on_delete=deleted,
                replace=lambda items: self._relisted(Relisted(kind, items, informer.version)),
            )
        )

    async def _relisted(self, listed: Relisted) -> None:
        if listed.kind is Node:
            self._lock_reaper.keep_only({node.metadata.name for node in listed.items})
        for count, observation in enumerate(self._writer.ledger.observations_in(listed), 1):
            self._learn(observation)
            if count % _RELISTED_AT_ONCE == 0:
                await asyncio.sleep(0)

    def _learn(self, observation: Seen | Gone) -> None:
        self._writer.learn(observation)
        match observation:
            case Seen(Node() as node):
                self._node_seen(node)
            case Seen(ResourceQuota() as quota):
                self._quota_status.quota_seen(quota.metadata)
            case Gone(Node() as node):
                self._lock_reaper.node_gone(node.metadata.name)
                self._served_label.forget(node.metadata.name)

    def _node_seen(self, node: Node) -> None:
        self._lock_reaper.node_seen(node.metadata)
        self._served_label.node_seen(node)


def _queue_rules(settings: Settings) -> QueueRules | None:
    if not settings.queues.enabled:
        return None
    min_runtime = settings.preemption.min_runtime_seconds
    return QueueRules(settings.scheduler_names, settings.queues.half_life_seconds, min_runtime)
