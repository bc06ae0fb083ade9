"""One writer's time in office: the takeover, then service until the journal's fence is lost."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.feed import Query
from tonnage.bus import rpc
from tonnage.bus.accounting import SUBJECTS
from tonnage.bus.journal import Journal
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.node_lock import bindable_without_lock, pods_named_by
from tonnage.kube.client import Kube, KubeError
from tonnage.kube.events import Recorder
from tonnage.kube.listing import Listed, list_all
from tonnage.kube.watch import Changed, Deleted, follow
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import (
    Gone,
    PodInDoubt,
    Relisted,
    RestoreHolds,
    Seen,
    TakeoverPage,
    WatchedObject,
)
from tonnage.model.objects import Metadata, Node, Pod, ResourceQuota
from tonnage.model.pod_info import PodInfo
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_accounting.deletion_records import DeletionRecords
from tonnage_accounting.gauges import Gauges
from tonnage_accounting.lock_reaper import LockReaper
from tonnage_accounting.missed_deletions import MissedDeletions
from tonnage_accounting.quota_status import QuotaStatus
from tonnage_accounting.resync import Resync
from tonnage_accounting.served_label import ServedLabel
from tonnage_accounting.settler import Settler
from tonnage_accounting.snapshots import Snapshots
from tonnage_accounting.writer import Writer

# Nodes before pods: a Binding that the pod list misses was sent under a lock that the node list shows.
_PATHS: dict[type[WatchedObject], str] = {
    Node: "/api/v1/nodes",
    Pod: "/api/v1/pods",
    ResourceQuota: "/api/v1/resourcequotas",
}
_RELISTED_AT_ONCE = 10
_SETTLE_SECONDS = 3.0
# Of the pods that no lock names, which may be thousands. The rest hold up only their own vendors.
_UNLOCKED_AT_ONCE = 64


class Leader:
    def __init__(
        self,
        settings: Settings,
        kube: Kube,
        client: Client,
        recorder: Recorder,
        gauges: Gauges,
        in_office: Callable[[], bool],
        lease_notes: dict[str, str],
    ) -> None:
        self._gauges = gauges
        self._schedulers = settings.scheduler_names
        self._resume = RestoreHolds(settings.scheduler.bind_timeout_seconds, settings.scheduler.hold_seconds)
        vendors = Vendors(settings)
        self._replicas = settings.accounting.stream_replicas
        self._kube = kube
        self._client = client
        self._journal = Journal(client, in_office)
        self._writer = Writer(
            Ledger(vendors, DevicePluginAdapter(vendors), settings.accounting.settle_after_seconds),
            self._journal,
            recorder,
        )
        self._settler = Settler(kube, self._writer)
        self._janitor = LockReaper(kube, self._writer, self._settler, vendors)
        self._served = ServedLabel(kube, vendors)
        self._quota_status = QuotaStatus(kube, self._writer.ledger)
        self._deletion_records = DeletionRecords(kube, self._writer.ledger.deletions)
        self._missed = MissedDeletions(kube, self._writer, lease_notes)
        self._nodes_loaded = asyncio.Event()
        self._auditor = Resync(kube, self._writer, vendors, settings.accounting.audit_seconds)

    async def run(self, on_serving: Callable[[], object]) -> None:
        # The marker comes first: after it, no earlier writer can allow another Binding.
        await self._journal.open(self._replicas)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._journal.run(), name="journal")
            group.create_task(self._missed.run(self._nodes_loaded), name="missed deletions")
            versions = {kind: await self._load(kind) for kind in _PATHS}
            await self._writer.reprice()
            await self._settle_pods_in_doubt()
            self._writer.learn(self._resume)
            for kind, version in versions.items():
                group.create_task(self._watch(kind, version), name=f"watch {kind.__name__}")
            group.create_task(self._writer.keep_priced(), name="repricing")
            group.create_task(self._settler.run(), name="settler")
            group.create_task(self._janitor.run(), name="janitor")
            group.create_task(self._auditor.run(), name="auditor")
            group.create_task(self._served.run(), name="served label")
            group.create_task(self._quota_status.run(), name="quota status")
            group.create_task(self._deletion_records.run(), name="deletion records")
            self._writer.open()
            endpoints: dict[str, rpc.Endpoint[Any]] = {
                subject: rpc.Endpoint(kind, self._writer.answer) for kind, subject in SUBJECTS.items()
            }
            snapshots = Snapshots(self._writer.ledger, self._journal)
            endpoints[subjects.QUERY] = rpc.Endpoint(Query, snapshots.answer)
            with self._gauges.showing(self._writer.ledger, self._auditor):
                await rpc.serve(self._client, "tonnage-accounting", endpoints, on_serving, alone=True)

    async def _load(self, kind: type[WatchedObject]) -> str:
        def learn(items: list[WatchedObject]) -> None:
            self._writer.learn(TakeoverPage(items))
            for item in items:
                if isinstance(item, Node):
                    self._node_seen(item)

        version = (await list_all(self._kube, _PATHS[kind], kind, take=learn)).version
        if kind is Node:
            self._nodes_loaded.set()
        elif kind is Pod:
            self._missed.pods_seen(int(version))
        return version

    async def _watch(self, kind: type[WatchedObject], version: str) -> None:
        async with aclosing(follow(self._kube, _PATHS[kind], kind, version=version)) as notices:
            async for notice in notices:
                match notice:
                    case Listed(items, listed_at):
                        await self._relisted(Relisted(kind, items, int(listed_at)))
                    case Changed(item):
                        self._learn(Seen(item))
                    case Deleted(item):
                        self._learn(Gone(item))
                if kind is Pod and not isinstance(notice, Listed):
                    self._missed.pods_seen(notice.item.metadata.version)

    async def _relisted(self, listed: Relisted) -> None:
        if listed.kind is Node:
            self._janitor.keep_only({node.metadata.name for node in listed.items})
        for count, evidence in enumerate(self._writer.ledger.observations_in(listed), 1):
            self._learn(evidence)
            if count % _RELISTED_AT_ONCE == 0:
                await asyncio.sleep(0)

    def _learn(self, evidence: Seen | Gone) -> None:
        self._writer.learn(evidence)
        match evidence:
            case Seen(Node() as node):
                self._node_seen(node)
            case Seen(ResourceQuota() as quota):
                self._quota_status.quota_seen(quota.metadata)
            case Gone(Node() as node):
                self._janitor.gone(node.metadata.name)
                self._served.gone(node.metadata.name)

    def _node_seen(self, node: Node) -> None:
        self._janitor.seen(node.metadata)
        self._served.seen(node)

    async def _settle_pods_in_doubt(self) -> None:
        """A pod that cannot be settled in time keeps its request withheld, and holds up nobody else."""
        slots = asyncio.Semaphore(32)

        async def settle(pod: PodInfo) -> None:
            async with slots:
                with suppress(KubeError):
                    await self._settler.settle(Metadata(pod.name, pod.namespace, pod.uid))

        ledger = self._writer.ledger
        locked, unlocked = (
            pods_named_by(self._janitor.locks, ledger.pod_infos()),
            bindable_without_lock(ledger.vendors, ledger.pod_infos()),
        )
        # Another scheduler's pod is settled too, in case it calls our bind, but nobody waits on it.
        ours = [("", pod) for pod in unlocked if pod.scheduler in self._schedulers]
        for node, pod in locked + ours:
            self._writer.learn(PodInDoubt(pod.uid, node))
        unlocked.sort(key=lambda pod: pod.scheduler not in self._schedulers)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS), asyncio.TaskGroup() as group:
                for pod in [pod for _, pod in locked] + unlocked[:_UNLOCKED_AT_ONCE]:
                    group.create_task(settle(pod))
