"""The scheduler service: a kube-scheduler extender over a replica of the ledger."""

import asyncio

from nats.aio.client import Client

from tonnage.accounts.accounts import Accounts
from tonnage.bus import rpc
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.kube.events import Recorder
from tonnage.network import REAL_NETWORK, Network
from tonnage.runtime.card_metrics import card_metrics_of
from tonnage.runtime.settings import Settings
from tonnage.scheduling.domains import TIERS, Topology
from tonnage.vendors.node_template import CardSharing
from tonnage.vendors.registry import Vendors
from tonnage_scheduler import gauges
from tonnage_scheduler.autoscaling import Autoscaling
from tonnage_scheduler.binding.binder import Binder
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.binding.pod_labels import PodLabeler
from tonnage_scheduler.binding.reroute import Rerouter
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.extender import MAX_BODY, MAX_WAITING, Extender
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.gang.activator import GangActivator
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.controller import PreemptionController, look_again
from tonnage_scheduler.preemption.executor import Preemptions
from tonnage_scheduler.questions.endpoints import Questions
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache


async def serve(settings: Settings, network: Network = REAL_NETWORK) -> None:
    """Run the scheduler service until cancelled."""
    async with (
        network.connect_kube(settings.kube_client, qps=500, burst=1000) as kube,
        network.connect_nats(settings.nats, "scheduler") as client,
    ):
        await _run(settings, network, kube, client)


async def _run(settings: Settings, network: Network, kube: Kube, client: Client) -> None:
    config, vendors, capacity_freed = settings.scheduler, Vendors(settings), asyncio.Event()
    hold_seconds, bind_timeout = config.hold_seconds, config.bind_timeout_seconds

    # What the scheduler knows: the ledger, the nodes, and the pods that have no node.
    replica = Replica(client, vendors, capacity_freed.set)
    watch = ClusterWatch(kube, vendors.resource_names)
    nodes = NodeWatch(kube, vendors, config.lock_wait_seconds, capacity_freed.set)
    pending = PendingPods(kube, vendors, replica, settings, capacity_freed.set)
    ledger_client, recorder = LedgerClient(client, replica), Recorder(kube, config.name)

    # Single pods that wait.
    queue = SchedulingQueue(vendors, replica, nodes, pending, capacity_freed)
    activator = Activator(kube, queue)
    preemptions = Preemptions(
        kube,
        replica,
        ledger_client,
        recorder,
        settings,
        lambda uid: False,
        lambda uids, _: look_again(pending, uids),
    )
    preemption = PreemptionController(queue, activator, preemptions, settings.preemption.min_runtime_seconds)

    # Gangs.
    admission = GangAdmission(replica, nodes, pending, Topology(nodes.labels, settings.gangs.tiers or TIERS))
    permit = GangPermit(
        kube, replica, ledger_client, pending, admission, settings.gangs.timeout_seconds, bind_timeout
    )
    gang_filter = GangFilter(pending, admission, permit, recorder)
    gang_activator = GangActivator(kube, pending.groups, admission, permit)

    # What kube-scheduler, autoscalers and people call.
    filter_ = Filter(
        vendors,
        replica,
        ledger_client,
        nodes,
        pending,
        queue,
        RefusalCache(queue),
        gang_filter,
        recorder,
        hold_seconds,
    )
    locks, labeler = NodeLocks(kube, vendors, nodes), PodLabeler(kube)
    rerouter = Rerouter(replica, ledger_client, nodes, pending, queue, hold_seconds)
    binder = Binder(
        kube,
        vendors,
        replica,
        ledger_client,
        locks,
        pending,
        labeler,
        permit,
        rerouter,
        recorder,
        bind_timeout,
    )
    agent = settings.agent
    sharing = CardSharing(agent.device_split_count, agent.device_memory_scaling, agent.device_core_scaling)
    autoscaling = Autoscaling(vendors, replica, pending, nodes.labels, sharing, config.template_labels)
    extender = Extender(filter_, binder, autoscaling)
    questions = Questions(kube, vendors, settings, replica, nodes, pending, admission, watch)

    def waiting_for() -> str | None:
        if not client.is_connected:
            return "NATS"
        if not replica.synced.is_set():
            return "the ledger"
        return kube.waiting_for() if nodes.listed and pending.listed else "the API server"

    def accounts() -> Accounts | None:
        return replica.accounts if replica.synced.is_set() else None

    gauges.register(replica, nodes, pending)
    async with (
        asyncio.TaskGroup() as tasks,
        network.listen(
            config.listen,
            settings.telemetry,
            waiting_for,
            extender.routes(),
            max_body=MAX_BODY,
            max_waiting=MAX_WAITING,
            card_metrics=card_metrics_of(accounts),
            also=(config.autoscaler_listen, extender.autoscaler_routes())
            if config.autoscaler_listen
            else None,
        ),
    ):
        for part in (
            replica,
            nodes,
            pending,
            ledger_client,
            labeler,
            recorder,
            activator,
            gang_activator,
            preemptions,
            watch,
        ):
            tasks.create_task(part.run(), name=type(part).__name__)
        if settings.preemption.enabled:
            tasks.create_task(preemption.run(), name="PreemptionController")
        await replica.synced.wait()
        await rpc.serve(client, "tonnage-scheduler", questions.endpoints, lambda: None)
