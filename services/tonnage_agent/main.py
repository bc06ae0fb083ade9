"""The agent's parts, put together."""

import asyncio
from pathlib import Path

import structlog

from tonnage.kube.client import connect_as_configured
from tonnage.kube.events import Recorder
from tonnage.model.objects import Metadata
from tonnage.runtime.http import listen
from tonnage.runtime.settings import Settings, SettingsError
from tonnage.vendors.registry import Vendors
from tonnage_agent.allocator import Allocator
from tonnage_agent.bindings import Bindings
from tonnage_agent.caller import Caller
from tonnage_agent.cards import VENDOR
from tonnage_agent.charges import Charges
from tonnage_agent.cluster import Cluster
from tonnage_agent.container_allocation import Turns
from tonnage_agent.deleted_pods import DeletedPods
from tonnage_agent.device_list import DeviceList
from tonnage_agent.hami_core import Hook
from tonnage_agent.handover import Handover
from tonnage_agent.inventory import Inventory
from tonnage_agent.inventory_file import InventoryFile
from tonnage_agent.kubelet_pods import Kubelet
from tonnage_agent.node_config import for_this_node
from tonnage_agent.node_report import Reporter
from tonnage_agent.node_watch import NodeWatch
from tonnage_agent.nvml import Nvml
from tonnage_agent.plugin import Plugin
from tonnage_agent.pod_watch import PodWatch
from tonnage_agent.publisher import Publisher
from tonnage_agent.registrar import Registrar
from tonnage_agent.rivals import Rivals
from tonnage_agent.sweeper import keep_sweeping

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
    device_list = DeviceList(own)
    inventory = Inventory(source, own, device_list)
    hook = Hook(own, device_list, settings.nvidia.gpu_core_policy)
    reporter = Reporter(own, inventory, device_list, hook)
    await reporter.start_inventory(settings.kube_client)
    async with connect_as_configured(settings.kube_client, qps=100, burst=200) as kube:
        cluster, recorder = Cluster(kube, own.node_name), Recorder(kube, "tonnage-agent")
        rivals = Rivals(vendors)
        kubelet = Kubelet(own.pod_resources_path, spec.count_resource)
        caller, watch = Caller(cluster, kubelet, rivals), PodWatch(cluster, rivals)
        allocator = Allocator(
            own, cluster, caller, rivals, Turns(vendors), hook, recorder, lambda: inventory.cards
        )
        charges = Charges(Path(own.plugin_dir), vendors, lambda: inventory.cards)
        node_watch = NodeWatch(cluster)
        deleted = DeletedPods(cluster, node_watch, watch, charges, kubelet, Path(own.cgroup_dir), recorder)
        plugin = Plugin(inventory, allocator, numa_hints=own.enable_numa_topology)
        registrar = Registrar(plugin, own.plugin_dir, spec.count_resource)
        publisher = Publisher(cluster, inventory, spec.register_key, period, registrar.check)

        def can_allocate() -> bool:
            return watch.pods is not None and not (inventory.waiting_for() or registrar.waiting_for())

        bindings = Bindings(cluster, node_watch, can_allocate)
        handover = Handover(Path(own.plugin_dir), bindings, plugin)

        def waiting_for() -> str | None:
            if handover.standing_by:
                return inventory.waiting_for() or handover.waiting_for()
            return inventory.waiting_for() or publisher.waiting_for() or registrar.waiting_for()

        async def serve_the_node() -> None:
            await asyncio.to_thread(charges.load)
            await asyncio.to_thread(hook.start)
            if problem := await asyncio.to_thread(hook.problem):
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
                        upkeep.create_task(keep_sweeping(hook, cluster, watch, Path(own.cgroup_dir), period))
                finally:
                    await handover.leave()

        async with listen(own.listen, settings.telemetry, waiting_for), asyncio.TaskGroup() as tasks:
            for part in (node_watch, bindings, recorder):
                tasks.create_task(part.run())
            # Apart from those, so that the node is still paused when a scan's failure ends the agent.
            async with asyncio.TaskGroup() as scans:
                scans.create_task(inventory.run())
                async with handover.sole_agent(fit_to_serve=lambda: not inventory.waiting_for()):
                    await serve_the_node()
