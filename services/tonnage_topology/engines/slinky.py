"""Writes Slurm's topology into a ConfigMap, for Slurm that runs in pods."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from tonnage.kube.configmap import ConfigMap
from tonnage.kube.listing import list_all
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime.clock import timestamp
from tonnage_topology.core import slurm
from tonnage_topology.core.from_labels import instance_of, selects
from tonnage_topology.core.graph import Graph, Host
from tonnage_topology.core.params import PodSelector, SlinkyParams
from tonnage_topology.core.removal_limit import RemovalLimit
from tonnage_topology.core.report import PassFailed
from tonnage_topology.engines.base import Context, Engine, Work
from tonnage_topology.nodes import SLINKY_TOPOLOGY_KEY


class _Condition(Struct):
    type: str
    status: str


class _Status(Struct):
    conditions: list[_Condition] = []


class _Spec(Struct, rename="camel"):
    node_name: str = ""
    hostname: str = ""


class _Pod(KubeObject, frozen=True):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class SlinkyEngine(Engine):
    """The `slinky` engine, which writes a ConfigMap and, for Slurm's dynamic nodes, an annotation on each."""

    def __init__(self, params: SlinkyParams, context: Context) -> None:
        super().__init__(params, context)
        self._params = params
        self._source = params.source_label
        self.repairs = params.use_dynamic_nodes
        self._slurm_names: dict[str, str] = {}  # by Kubernetes node
        allowed = self.settings.slinky_namespaces
        is_system = params.namespace.startswith("kube-") or params.namespace == self.settings.lease_namespace
        if params.namespace not in allowed and (allowed or is_system):
            raise Invalid("engine.params.namespace is not in topology.slinkyNamespaces")
        if params.use_dynamic_nodes and not self.settings.slinky_dynamic_nodes:
            raise Invalid("engine.params.useDynamicNodes needs topology.slinkyDynamicNodes")

    def manages(self, key: str) -> bool:
        """Return whether `key` is the annotation for dynamic nodes, and those are in use."""
        return self.repairs and key == SLINKY_TOPOLOGY_KEY

    @property
    def labels_read(self) -> Sequence[str]:
        """The label that states a node's domain, and the labels of the node selector."""
        return [self._source, *self._params.node_selector]

    async def wanted_nodes(self) -> Sequence[Metadata]:
        """Return the selected nodes that have a Ready Slurm pod, and remember Slurm's names for them."""
        self._slurm_names = await self._ready_pods(self._params.pod_selector)
        return [node for node in self.selected(self._params.node_selector) if node.name in self._slurm_names]

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        """Return the write of the ConfigMap, if its text differs, and the patches of dynamic nodes."""
        params, work = self._params, Work()
        nodes = {name: node for name, node in self.cache.nodes.items() if name in self._slurm_names}
        work.tally.skipped = [name for name, node in nodes.items() if not selects(params.node_selector, node)]
        names = {name: self._slurm_names[name] for name in nodes.keys() - set(work.tally.skipped)}
        graph = self._in_slurm_names(graph, names)
        members = {}
        for name, partition in params.topologies.items():
            if partition.pod_selector is not None:
                members[name] = list((await self._ready_pods(partition.pod_selector)).values())
        config = slurm.render(graph, params, members, skeleton=params.config_update_mode == "skeleton-only")
        if params.config_update_mode != "none":
            await self._update_config(work, config.text, limit)
        for name, slurm_name in names.items() if params.use_dynamic_nodes else ():
            if (place := config.places.get(slurm_name)) is None:
                continue
            if nodes[name].annotations.get(SLINKY_TOPOLOGY_KEY) == place:
                work.tally.unchanged += 1
            else:
                work.writes[name] = partial(
                    self.patch_node, name, {"annotations": {SLINKY_TOPOLOGY_KEY: place}}
                )
        return work

    def _in_slurm_names(self, graph: Graph, names: Mapping[str, str]) -> Graph:
        if graph.from_cluster:
            graph = graph.renamed(names)
        if self._source:
            hosts = {name: replace(host, domain="", sub_domain="") for name, host in graph.hosts.items()}
            for name, slurm_name in names.items():
                node = self.cache.nodes[name]
                if domain := node.labels.get(self._source):
                    hosts[slurm_name] = replace(hosts.get(slurm_name, Host(instance_of(node))), domain=domain)
            if not any(host.domain for host in hosts.values()) and self._params.plugin == "topology/block":
                raise PassFailed(502, f"no node with a Ready Slurm pod has the label {self._source}")
            graph = replace(graph, hosts=hosts)
        if not graph.hosts:
            raise PassFailed(
                502, "the graph has no selected node with a Ready Slurm pod, so nothing was changed"
            )
        return graph

    async def _update_config(self, work: Work, text: str, limit: RemovalLimit) -> None:
        params = self._params
        target = ConfigMap(self.kube, params.namespace, params.topology_configmap_name)
        old = (await target.read()).get(params.topology_config_path, "")
        # Every write makes Slurm reconfigure.
        if old == text:
            work.tally.unchanged += 1
            return
        if params.config_update_mode is None:
            limit.check(*slurm.losses(old, text))
        annotations = {
            "engine": "slinky",
            "topology-managed-by": "topograph",
            "last-updated": timestamp(),
            "slurm-namespace": params.namespace,
            "plugin": params.plugin,
            "block-sizes": ",".join(map(str, params.block_sizes)) or None,
        }
        marks = {f"topograph.run/{key}": value for key, value in annotations.items()}
        work.first = partial(target.write, {params.topology_config_path: text}, marks)

    async def _ready_pods(self, selector: PodSelector) -> dict[str, str]:
        """Return Slurm's name for each Kubernetes node that has a Ready pod matching `selector`."""
        path = f"/api/v1/namespaces/{self._params.namespace}/pods"
        listed = await list_all(self.kube, path, _Pod, {"labelSelector": selector.query()})
        return {
            pod.spec.node_name: name
            for pod in listed.items
            if _Condition("Ready", "True") in pod.status.conditions
            and (name := pod.metadata.labels.get("slurm.node.name") or pod.spec.hostname)
        }
