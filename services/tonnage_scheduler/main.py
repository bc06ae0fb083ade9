"""The scheduler service: a kube-scheduler extender over a replica of the ledger."""

import asyncio

from nats.aio.client import Client

from tonnage.accounts.accounts import Accounts
from tonnage.bus import rpc
from tonnage.bus.connection import connect
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube, connect_as_configured
from tonnage.kube.events import Recorder
from tonnage.runtime.card_metrics import card_metrics_of
from tonnage.runtime.http import listen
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
from tonnage_scheduler.extender import MAX_BODY, MAX_WAITING, Extender
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.gang.admission import GangAdmission
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.preemption.controller import PreemptionController
from tonnage_scheduler.questions.endpoints import Questions
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.ordering import SchedulingQueue
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache


async def serve(settings: Settings) -> None:
    async with (
        connect_as_configured(settings.kube_client, qps=500, burst=1000) as kube,
        connect(settings.nats, "scheduler") as client,
    ):
        await _run(settings, kube, client)


async def _run(settings: Settings, kube: Kube, client: Client) -> None:
    own, vendors, more_room = settings.scheduler, Vendors(settings), asyncio.Event()
    replica = Replica(client, vendors, more_room.set)
    locks = NodeLocks(kube, vendors, own.lock_wait_seconds, more_room.set)
    pending = PendingPods(kube, vendors, replica, settings, more_room.set)
    ledger_client, labels, recorder = (
        LedgerClient(client, replica),
        PodLabeler(kube),
        Recorder(kube, own.name),
    )
    line = SchedulingQueue(vendors, replica, locks, pending, more_room)
    muster = GangAdmission(replica, locks, pending, Topology(locks.labels, settings.gangs.tiers or TIERS))
    rounds = GangPermit(kube, ledger_client, muster, settings.gangs.timeout_seconds, own.bind_timeout_seconds)
    gangs, waker = GangFilter(muster, rounds, recorder), Activator(kube, line)
    preemptor = PreemptionController(
        kube, line, waker, ledger_client, recorder, own.hold_seconds, settings.preemption.wait_seconds
    )
    questions = Questions(kube, vendors, settings, replica, locks, pending, gangs)
    agent = settings.agent
    sharing = CardSharing(agent.device_split_count, agent.device_memory_scaling, agent.device_core_scaling)
    extender = Extender(
        Filter(
            vendors,
            replica,
            ledger_client,
            locks,
            pending,
            line,
            RefusalCache(line),
            gangs,
            recorder,
            own.hold_seconds,
        ),
        Binder(
            kube,
            vendors,
            replica,
            ledger_client,
            locks,
            pending,
            labels,
            rounds,
            Rerouter(replica, ledger_client, locks, pending, line, own.hold_seconds),
            recorder,
            own.bind_timeout_seconds,
        ),
        Autoscaling(vendors, replica, pending, locks.labels, sharing, own.template_labels),
    )

    def waiting_for() -> str | None:
        if not client.is_connected:
            return "NATS"
        if not replica.synced.is_set():
            return "the ledger"
        return kube.waiting_for() if locks.listed and pending.listed else "the API server"

    def accounts() -> Accounts | None:
        return replica.planner.accounts if replica.synced.is_set() else None

    gauges.register(replica, locks, pending)
    async with (
        asyncio.TaskGroup() as group,
        listen(
            own.listen,
            settings.telemetry,
            waiting_for,
            extender.routes(),
            max_body=MAX_BODY,
            max_waiting=MAX_WAITING,
            card_metrics=card_metrics_of(accounts),
            also=(own.autoscaler_listen, extender.autoscaler_routes()) if own.autoscaler_listen else None,
        ),
    ):
        for part in (replica, locks, pending, ledger_client, labels, recorder, waker, gangs, questions):
            group.create_task(part.run(), name=type(part).__name__)
        if settings.preemption.enabled:
            group.create_task(preemptor.run(), name="Preemptor")
        await replica.synced.wait()
        await rpc.serve(client, "tonnage-scheduler", questions.endpoints, lambda: None)
