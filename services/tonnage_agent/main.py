"""The agent's entry point, which builds its parts and runs them."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import structlog

from tonnage.kube.client import connect_as_configured
from tonnage.kube.events import Recorder
from tonnage.model.objects import Metadata
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_agent.allocation.allocator import Allocator
from tonnage_agent.allocation.caller_check import CallerCheck
from tonnage_agent.allocation.competing_pods import CompetingPods
from tonnage_agent.allocation.container_allocation import AllocationReader
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.cards.inventory_file import InventoryFile
from tonnage_agent.cards.nvml import Nvml
from tonnage_agent.cards.nvml_use import NvmlUse
from tonnage_agent.cards.scan import VENDOR
from tonnage_agent.container.cleanup import keep_removing_stale_files
from tonnage_agent.container.device_injection import DeviceInjector
from tonnage_agent.container.hami_core import HamiCore
from tonnage_agent.deleted_pods.charge_store import ChargeStore
from tonnage_agent.deleted_pods.tracker import DeletedPodTracker
from tonnage_agent.kubelet.plugin import Plugin
from tonnage_agent.kubelet.pod_resources import PodResourcesClient
from tonnage_agent.kubelet.registrar import Registrar
from tonnage_agent.node.binding_gate import BindingGate
from tonnage_agent.node.client import NodeClient
from tonnage_agent.node.config import apply_node_config
from tonnage_agent.node.node_watch import NodeWatch
from tonnage_agent.node.pod_watch import PodWatch
from tonnage_agent.node.publisher import Publisher
from tonnage_agent.node.report import NodeReporter
from tonnage_agent.node.rollout import RolloutCoordinator
from tonnage_agent.use.caches import Caches
from tonnage_agent.use.holders import HolderReader
from tonnage_agent.use.metrics import use_metrics
from tonnage_agent.use.monitor import UseMonitor
from tonnage_agent.use.reporter import UseReporter

log = structlog.get_logger()

# A scan is local and cheap. What costs the API server a call from every node is done less often.
_SCANS_PER_CHECK = 6


async def serve(settings: Settings) -> None:
    """Run the agent until it is cancelled. Raises `SettingsError` if it cannot serve this node."""
    agent = settings.agent
    # A killed agent, or HAMi's monitor, may have left containers paused. Any later step may fail or wait.
    caches = Caches(Path(agent.hook_path))
    await caches.release_all()
    if not agent.node_name:
        raise SettingsError("agent.nodeName is not set, nor is NODE_NAME")
    agent = await asyncio.to_thread(apply_node_config, agent)
    vendors = Vendors(settings)
    if VENDOR not in vendors:
        raise SettingsError("the agent serves NVIDIA cards, and the settings turn nvidia off")
    spec, period = vendors[VENDOR].spec, agent.rescan_seconds * _SCANS_PER_CHECK
    source = InventoryFile(agent.inventory_file) if agent.inventory_file else Nvml(agent)
    injector = DeviceInjector(agent)
    inventory = CardInventory(source, agent, injector)
    hami_core = HamiCore(agent, injector, settings.nvidia.gpu_core_policy)
    reporter = NodeReporter(agent, inventory, injector, hami_core)
    await reporter.start_inventory(settings.kube_client)
    async with connect_as_configured(settings.kube_client, qps=100, burst=200) as kube:
        client, recorder = NodeClient(kube, agent.node_name), Recorder(kube, "tonnage-agent")
        competitors = CompetingPods(vendors)
        kubelet = PodResourcesClient(agent.pod_resources_path, spec.count_resource)
        caller_check, pod_watch = CallerCheck(client, kubelet, competitors), PodWatch(client, competitors)
        allocator = Allocator(
            agent,
            client,
            caller_check,
            competitors,
            AllocationReader(vendors),
            hami_core,
            recorder,
            lambda: inventory.cards,
        )
        charges = ChargeStore(Path(agent.plugin_dir), vendors, lambda: inventory.cards)
        node_watch = NodeWatch(client)
        deleted_pods = DeletedPodTracker(
            client, node_watch, pod_watch, charges, kubelet, Path(agent.cgroup_dir), recorder
        )
        plugin = Plugin(inventory, allocator, numa_hints=agent.enable_numa_topology)
        registrar = Registrar(plugin, agent.plugin_dir, spec.count_resource)
        publisher = Publisher(client, inventory, spec.register_key, period, registrar.check)

        def can_allocate() -> bool:
            return pod_watch.pods is not None and not (inventory.waiting_for() or registrar.waiting_for())

        gate = BindingGate(client, node_watch, can_allocate)
        rollout = RolloutCoordinator(Path(agent.plugin_dir), gate, plugin)

        holders = HolderReader(vendors, settings.nvidia.resource_priority_name)
        use_source = source if isinstance(source, InventoryFile) else NvmlUse()
        monitor = UseMonitor(
            agent, use_source, caches, holders, lambda: pod_watch.pods, lambda: inventory.cards
        )
        use_reporter = UseReporter(agent, kube, monitor.slices, holders, lambda: pod_watch.pods)

        def gauges(tenants: bool) -> Iterator[str]:
            samples = monitor.slices.samples if tenants else ()
            return use_metrics(agent.node_name, monitor.cards, samples, old_names=agent.legacy_metrics)

        def waiting_for() -> str | None:
            if rollout.standing_by:
                return inventory.waiting_for() or rollout.waiting_for()
            return inventory.waiting_for() or publisher.waiting_for() or registrar.waiting_for()

        async def serve_the_node() -> None:
            await asyncio.to_thread(charges.load)
            await asyncio.to_thread(hami_core.start)
            if problem := await asyncio.to_thread(hami_core.problem):
                log.error("shared slices are refused", reason=problem)
                node = Metadata(name=agent.node_name)
                recorder.record("Node", node, "EnforcementMissing", problem, warning=True)
            # A stop reaches the inner group first, so the outer one can still serve the last pod.
            async with asyncio.TaskGroup() as serving:
                serving.create_task(registrar.run())
                serving.create_task(pod_watch.run(charges.on_update))
                try:
                    async with asyncio.TaskGroup() as upkeep:
                        upkeep.create_task(publisher.run())
                        upkeep.create_task(reporter.run(kube))
                        upkeep.create_task(deleted_pods.run())
                        upkeep.create_task(monitor.run())
                        upkeep.create_task(use_reporter.run())
                        upkeep.create_task(
                            keep_removing_stale_files(
                                hami_core, client, pod_watch, Path(agent.cgroup_dir), period
                            )
                        )
                finally:
                    await rollout.drain()

        listening = listen(agent.listen, settings.telemetry, waiting_for, card_metrics=gauges)
        async with listening, asyncio.TaskGroup() as tasks:
            for part in (node_watch, gate, recorder):
                tasks.create_task(part.run())
            # The scans have a group of their own, so that those tasks can still pause the node when a
            # failed scan ends the agent.
            async with asyncio.TaskGroup() as scans:
                scans.create_task(inventory.run())
                async with rollout.as_only_agent(ready_to_serve=lambda: not inventory.waiting_for()):
                    await serve_the_node()
