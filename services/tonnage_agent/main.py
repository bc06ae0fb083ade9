"""The agent's parts, put together."""

import asyncio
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
from tonnage_agent.node.config import for_this_node
from tonnage_agent.node.node_watch import NodeWatch
from tonnage_agent.node.pod_watch import PodWatch
from tonnage_agent.node.publisher import Publisher
from tonnage_agent.node.report import NodeReporter
from tonnage_agent.node.rollout import RolloutCoordinator

log = structlog.get_logger()

# A scan is local and cheap. What costs the API server a call from every node is done less often.
_SCANS_PER_CHECK = 6


async def serve(settings: Settings) -> None:
    own = settings.agent
    if not own.node_name:
        raise SettingsError("agent.nodeName is not set, nor is NODE_NAME")
    own = await asyncio.to_thread(for_this_node, own)
    vendors = Vendors(settings)
    if VENDOR not in vendors:
        raise SettingsError("the agent serves NVIDIA cards, and the settings turn nvidia off")
    spec, period = vendors[VENDOR].spec, own.rescan_seconds * _SCANS_PER_CHECK
    source = InventoryFile(own.inventory_file) if own.inventory_file else Nvml(own)
    injector = DeviceInjector(own)
    inventory = CardInventory(source, own, injector)
    hami_core = HamiCore(own, injector, settings.nvidia.gpu_core_policy)
    reporter = NodeReporter(own, inventory, injector, hami_core)
    await reporter.start_inventory(settings.kube_client)
    async with connect_as_configured(settings.kube_client, qps=100, burst=200) as kube:
        client, recorder = NodeClient(kube, own.node_name), Recorder(kube, "tonnage-agent")
        competitors = CompetingPods(vendors)
        kubelet = PodResourcesClient(own.pod_resources_path, spec.count_resource)
        caller, watch = CallerCheck(client, kubelet, competitors), PodWatch(client, competitors)
        allocator = Allocator(
            own,
            client,
            caller,
            competitors,
            AllocationReader(vendors),
            hami_core,
            recorder,
            lambda: inventory.cards,
        )
        charges = ChargeStore(Path(own.plugin_dir), vendors, lambda: inventory.cards)
        node_watch = NodeWatch(client)
        deleted = DeletedPodTracker(
            client, node_watch, watch, charges, kubelet, Path(own.cgroup_dir), recorder
        )
        plugin = Plugin(inventory, allocator, numa_hints=own.enable_numa_topology)
        registrar = Registrar(plugin, own.plugin_dir, spec.count_resource)
        publisher = Publisher(client, inventory, spec.register_key, period, registrar.check)

        def can_allocate() -> bool:
            return watch.pods is not None and not (inventory.waiting_for() or registrar.waiting_for())

        gate = BindingGate(client, node_watch, can_allocate)
        rollout = RolloutCoordinator(Path(own.plugin_dir), gate, plugin)

        def waiting_for() -> str | None:
            if rollout.standing_by:
                return inventory.waiting_for() or rollout.waiting_for()
            return inventory.waiting_for() or publisher.waiting_for() or registrar.waiting_for()

        async def serve_the_node() -> None:
            await asyncio.to_thread(charges.load)
            await asyncio.to_thread(hami_core.start)
            if problem := await asyncio.to_thread(hami_core.problem):
                log.error("shared slices are refused", reason=problem)
                node = Metadata(name=own.node_name)
                recorder.record("Node", node, "EnforcementMissing", problem, warning=True)
            # A stop reaches the inner group first, so the outer one can still serve the last pod.
            async with asyncio.TaskGroup() as allocation:
                allocation.create_task(registrar.run())
                allocation.create_task(watch.run(charges.seen))
                try:
                    async with asyncio.TaskGroup() as upkeep:
                        upkeep.create_task(publisher.run())
                        upkeep.create_task(reporter.run(kube))
                        upkeep.create_task(deleted.run())
                        upkeep.create_task(
                            keep_removing_stale_files(hami_core, client, watch, Path(own.cgroup_dir), period)
                        )
                finally:
                    await rollout.leave()

        async with listen(own.listen, settings.telemetry, waiting_for), asyncio.TaskGroup() as tasks:
            for part in (node_watch, gate, recorder):
                tasks.create_task(part.run())
            # Apart from those, so that the node is still paused when a scan's failure ends the agent.
            async with asyncio.TaskGroup() as scans:
                scans.create_task(inventory.run())
                async with rollout.sole_agent(fit_to_serve=lambda: not inventory.waiting_for()):
                    await serve_the_node()
