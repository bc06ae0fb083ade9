"""The providers, which discover a graph from a model file, from node labels or from InfiniBand."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

from msgspec.structs import replace

from tonnage.api.topology import Part
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata
from tonnage.runtime.settings import TopologySettings
from tonnage.runtime.threads import in_thread
from tonnage_topology.core import infiniband, model_file
from tonnage_topology.core.decoding import decode
from tonnage_topology.core.from_labels import PRESETS, SourceLabels, graph_from_labels, instance_of, selects
from tonnage_topology.core.graph import Graph, Host
from tonnage_topology.core.names import check_label_key
from tonnage_topology.core.params import (
    DraParams,
    InfinibandParams,
    LabelsParams,
    ModelParams,
    RateLimitParams,
)
from tonnage_topology.core.report import PassFailed
from tonnage_topology.files import read_from, run_command

_SIMULATORS = ("aws-sim", "dsx-sim", "gcp-sim", "lambdai-sim", "nebius-sim", "nscale-sim", "oci-sim")
_INFINIBAND = ("ibnetdiscover", "infiniband-bm", "infiniband-k8s")
NAMES = tuple(sorted(("dra", "labels", "test", *_SIMULATORS, *_INFINIBAND)))


@dataclass(frozen=True)
class DiscoveryScope:
    """The nodes that a provider should look for."""

    nodes: Mapping[str, Metadata]
    # The nodes that the engine has a use for; None if the engine is not tied to the cluster.
    wanted: Sequence[Metadata] | None
    # The payload's own list, by instance, which outranks both.
    instances: Mapping[str, str]


class Provider(Protocol):
    """A source of graphs."""

    @property
    def params(self) -> RateLimitParams:
        """The provider's decoded params."""

    @property
    def labels_read(self) -> Sequence[str]:
        """The node labels whose change calls for a new discovery."""

    async def discover(self, scope: DiscoveryScope) -> Graph:
        """Return the current graph, or raise `Invalid` or `PassFailed`."""


def make_provider(part: Part, settings: TopologySettings, ignored: list[str]) -> Provider:
    """Return the provider that a request names. Warnings about unknown params are appended to `ignored`."""
    given, where = part.params or {}, "provider.params"
    if part.name in _INFINIBAND:
        return _InfinibandProvider(decode(given, InfinibandParams, where, ignored), settings)
    if part.name == "dra":
        dra = decode(given, DraParams, where, ignored)
        return _LabelsProvider(dra, SourceLabels(domain=dra.accelerator.kubernetes_label.key))
    if part.name == "labels":
        labels = decode(given, LabelsParams, where, ignored)
        return _LabelsProvider(labels, _label_source(labels))
    return _ModelProvider(decode(given, ModelParams, where, ignored), part.name, settings.models_dir)


@dataclass(frozen=True)
class _ModelProvider:
    params: ModelParams
    name: str
    folder: str
    labels_read: ClassVar[Sequence[str]] = ()

    async def discover(self, scope: DiscoveryScope) -> Graph:
        if (status := self.params.topology_response_code) != 200:
            if status != 202 and not 400 <= status <= 599:
                raise Invalid("provider.params.topologyResponseCode must be 200, 202, or from 400 to 599")
            raise PassFailed(status, self.params.error_message)
        graph = await in_thread(self._read)
        if scope.instances:
            graph = graph.for_instances(scope.instances)
        if self.name == "oci-sim":
            graph = graph.with_numbered_switches()
        return graph.trimmed(self.params.trim_tiers) if self.params.trim_tiers else graph

    def _read(self) -> Graph:
        file = self.params.model_file_name or self.params.model_path
        if not file and self.name != "test":
            raise Invalid(f"provider.params.modelFileName is needed by {self.name}")
        try:
            content = read_from(self.folder, file, model_file.MAX_MODEL_BYTES) if file else model_file.SAMPLE
            return model_file.read_model(content, "i-" if self.name == "test" else "")
        except Invalid as error:
            raise Invalid(f"model {quoted(file)}: {error}") from error


@dataclass(frozen=True)
class _LabelsProvider:
    params: DraParams | LabelsParams
    source: SourceLabels

    @property
    def labels_read(self) -> Sequence[str]:
        return [key for key in (*self.source.tiers, self.source.domain, *self.params.node_selector) if key]

    async def discover(self, scope: DiscoveryScope) -> Graph:
        listed = set(scope.instances.values())
        nodes = (n for n in scope.nodes.values() if selects(self.params.node_selector, n))
        graph = graph_from_labels((node for node in nodes if not listed or node.name in listed), self.source)
        if not graph.hosts:
            keys = ", ".join(filter(None, (*self.source.tiers, self.source.domain)))
            raise PassFailed(502, f"no selected node has any of the labels {keys}")
        return replace(graph, unreported=tuple(sorted(listed - graph.hosts.keys())))


def sees_every_node(provider: Provider) -> bool:
    """Return whether a node that this provider leaves out is known to have no place, not just missed."""
    return isinstance(provider, _LabelsProvider)


def _label_source(params: LabelsParams) -> SourceLabels:
    if params.preset and params.preset not in PRESETS:
        raise Invalid(f"provider.params.preset must be {' or '.join(PRESETS)}, not {quoted(params.preset)}")
    preset = PRESETS.get(params.preset, SourceLabels())
    source = SourceLabels(params.tier_labels or preset.tiers, params.domain_label or preset.domain)
    if not source.tiers and not source.domain:
        raise Invalid("provider.params needs a preset, tierLabels or domainLabel")
    for key in filter(None, (*source.tiers, source.domain)):
        check_label_key(key, "provider.params")
    return source


@dataclass(frozen=True)
class _InfinibandProvider:
    params: InfinibandParams
    settings: TopologySettings

    @property
    def labels_read(self) -> Sequence[str]:
        accelerator = self.params.accelerator
        return [accelerator.kubernetes_label.key] if accelerator.source == "kubernetes-label" else []

    async def discover(self, scope: DiscoveryScope) -> Graph:
        wanted = _hosts_wanted(scope)
        graph = await in_thread(
            partial(infiniband.to_graph, await self._capture(), wanted, self.params.adapters)
        )
        hosts = dict(graph.hosts)
        for key in self.labels_read:
            for name in set(wanted.values()) if wanted is not None else graph.hosts:
                if name in scope.nodes and (domain := scope.nodes[name].labels.get(key)):
                    hosts[name] = replace(hosts.get(name, Host(name, None)), domain=domain)
        return replace(graph, hosts=hosts, from_cluster=not scope.instances)

    async def _capture(self) -> infiniband.Capture:
        file, command = self.params.file, self.settings.ibnetdiscover_command
        if not file and not command:
            raise Invalid("provider.params.file is needed, unless topology.ibnetdiscoverCommand is set")
        try:
            if file:
                content = await in_thread(
                    partial(read_from, self.settings.models_dir, file, infiniband.MAX_CAPTURE_BYTES)
                )
            else:
                content = await run_command(command, infiniband.MAX_CAPTURE_BYTES)
            # A device may describe itself in any bytes.
            return await in_thread(partial(infiniband.read_capture, content.decode(errors="replace")))
        except Invalid as error:
            raise PassFailed(
                400 if file else 502, f"the output in {quoted(file or command[0])}: {error}"
            ) from error


def _hosts_wanted(scope: DiscoveryScope) -> dict[str, str] | None:
    """Return node names by each name that their adapters may report, or None to take every host.

    A host often knows only its short name.
    """
    if scope.instances:
        known = list(scope.instances.items())
    elif scope.wanted is not None:
        known = [(instance_of(node), node.name) for node in scope.wanted]
    else:
        return None
    shorts = Counter(name.partition(".")[0] for _, name in known)
    by_short = {short: name for _, name in known if shorts[short := name.partition(".")[0]] == 1}
    return by_short | dict(known) | {name: name for _, name in known}
