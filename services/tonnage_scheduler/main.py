"""The scheduler service: a kube-scheduler extender over a replica of the ledger."""

import asyncio
from functools import partial

from nats.aio.client import Client

from tonnage.accounts.accounts import Accounts
from tonnage.bus import rpc
from tonnage.kube.client import Kube
from tonnage.kube.events import Recorder
from tonnage.network import REAL_NETWORK, Network
from tonnage.runtime.card_metrics import card_metrics_of
from tonnage.runtime.settings import Settings
from tonnage.scheduling.domains import TIERS, Topology
from tonnage.scheduling.snapshot import CycleRules
from tonnage.vendors.node_template import CardSharing
from tonnage.vendors.registry import Vendors
from tonnage_scheduler import gauges
from tonnage_scheduler.autoscaling import Autoscaling
from tonnage_scheduler.binding.binder import Binder
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.binding.pod_labels import PodLabeler
from tonnage_scheduler.binding.reroute import Rerouter
from tonnage_scheduler.cycle.dispatch import Dispatcher
from tonnage_scheduler.cycle.freed_room import FreedRoom
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.cycle.turns import Turns
from tonnage_scheduler.cycle.wakeup import Wakeup
from tonnage_scheduler.extender import MAX_BODY, MAX_WAITING, Extender
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.gang.directory import GangDirectory
from tonnage_scheduler.gang.filter import GangFilter
from tonnage_scheduler.gang.groups import PodGroups
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.gang.rosters import Rosters
from tonnage_scheduler.judging import NodeJudge
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.moves.movable_pods import MovablePods
from tonnage_scheduler.moves.relocations import Relocations
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.backoff import after_evictions
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.preemption.executor import Preemptions
from tonnage_scheduler.questions.endpoints import Questions
from tonnage_scheduler.queue.activator import Activator
from tonnage_scheduler.queue.gates import Gatekeeper
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.refusal_cache import RefusalCache
from tonnage_scheduler.queue.workloads import Workloads


async def serve(settings: Settings, network: Network = REAL_NETWORK) -> None:
    """Run the scheduler service until cancelled."""
    async with (
        network.connect_kube(settings.kube_client, qps=500, burst=1000) as kube,
        network.connect_nats(settings.nats, "scheduler") as client,
    ):
        await _run(settings, network, kube, client)


async def _run(settings: Settings, network: Network, kube: Kube, client: Client) -> None:
    config, vendors = settings.scheduler, Vendors(settings)
    hold_seconds, bind_timeout = config.hold_seconds, config.bind_timeout_seconds
    turns, wakeup = Turns(), Wakeup()

    def on_preemption_ended(uids: list[str], evicted: bool) -> None:
        for entry in filter(None, map(pending.all.get, uids if evicted else ())):
            after_evictions(entry)
        wakeup.now()

    # What the scheduler knows: the ledger, the cluster, and the pods that have no node.
    freed = FreedRoom(client, kube, vendors, turns, wakeup)
    replica, watch = freed.replica, freed.watch
    nodes = NodeWatch(watch, vendors, config.lock_wait_seconds, freed.record)
    ledger_client, recorder = LedgerClient(client, replica), Recorder(kube, config.name)
    rosters = Rosters(kube, watch, vendors, replica, settings, wakeup.soon)
    gangs, groups = GangDirectory(rosters, replica, recorder), PodGroups()
    pending = PendingPods(watch, vendors, replica, settings, gangs, wakeup.now)
    budgets = BudgetWatch(kube)
    workloads = Workloads(vendors, replica, nodes, pending, groups, watch, budgets)
    topology = Topology(nodes.labels, settings.gangs.tiers or TIERS)

    # The cycle, and what carries out its proposals.
    preemptions = Preemptions(
        kube,
        replica,
        ledger_client,
        recorder,
        settings,
        watch.is_running,
        on_preemption_ended,
        rosters.shortfall,
    )
    activator = Activator(kube, replica, ledger_client, pending, preemptions.under_way)
    permit = GangPermit(
        kube,
        replica,
        watch,
        nodes,
        ledger_client,
        pending,
        groups,
        wakeup.now,
        settings.gangs.timeout_seconds,
        bind_timeout,
    )
    movable = MovablePods(workloads, settings.scheduler_names, follows=settings.queues.enabled)
    relocations = Relocations(kube, workloads, movable, wakeup.now, settings.queues.defragment)
    dispatcher = Dispatcher(
        replica,
        watch,
        ledger_client,
        pending,
        workloads,
        activator,
        permit,
        preemptions,
        hold_seconds,
        settings.preemption.min_runtime_seconds,
        relocations,
    )
    runner = CycleRunner(
        replica,
        watch,
        workloads,
        dispatcher,
        Gatekeeper(workloads, activator.activate, recorder),
        turns,
        wakeup,
        topology,
        _cycle_rules(settings),
    )

    # What kube-scheduler, autoscalers and people call.
    filter_ = Filter(
        replica,
        watch,
        ledger_client,
        nodes,
        pending,
        workloads,
        turns,
        wakeup,
        activator,
        RefusalCache(replica, pending),
        GangFilter(replica, watch, workloads, groups, permit, topology, recorder),
        topology,
        recorder,
        hold_seconds,
    )
    locks, labeler = NodeLocks(kube, vendors, nodes), PodLabeler(kube)
    rerouter = Rerouter(replica, ledger_client, nodes, pending, filter_, hold_seconds)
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
    extender = Extender(filter_, NodeJudge(replica, nodes, pending), binder, autoscaling)
    questions = Questions(kube, vendors, settings, replica, nodes, pending, runner)

    def waiting_for() -> str | None:
        if not client.is_connected:
            return "NATS"
        if not replica.synced.is_set():
            return "the ledger"
        return kube.waiting_for() if watch.listed else "the API server"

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
            own_metrics=partial(gauges.waiting_metrics, pending),
            also=(config.autoscaler_listen, extender.autoscaler_routes())
            if config.autoscaler_listen
            else None,
        ),
    ):
        for part in replica, watch, ledger_client, labeler, recorder, runner, activator, permit, preemptions:
            tasks.create_task(part.run(), name=type(part).__name__)
        tasks.create_task(rosters.census.run(), name="Census")
        tasks.create_task(relocations.run(), name="Relocations")
        if settings.evicts:
            tasks.create_task(budgets.run(), name="BudgetWatch")
        await replica.synced.wait()
        await rpc.serve(client, "tonnage-scheduler", questions.endpoints, lambda: None)


def _cycle_rules(settings: Settings) -> CycleRules:
    preemption, reservations = settings.preemption, settings.reservations
    return CycleRules(
        settings.evicts,
        preemption.min_runtime_seconds,
        preemption.wait_seconds,
        reservations.enabled,
        reservations.after_seconds,
        reservations.lapse_seconds,
    )
