"""One request, checked and ready to run: a provider's graph, handed to an engine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from tonnage.api.topology import Payload
from tonnage.model.errors import Invalid, quoted
from tonnage.runtime.settings import TopologySettings
from tonnage_topology import providers
from tonnage_topology.core.decoding import decode
from tonnage_topology.core.from_labels import INSTANCE_KEYS
from tonnage_topology.core.graph import Graph, Host
from tonnage_topology.core.params import EngineParams, K8sParams, NfdParams, SlinkyParams, SlurmParams
from tonnage_topology.core.payload import read_payload
from tonnage_topology.core.removal_limit import NO_LIMIT, RemovalLimit
from tonnage_topology.engines.base import Context, Engine
from tonnage_topology.engines.k8s import K8sEngine
from tonnage_topology.engines.nfd import NfdEngine
from tonnage_topology.engines.slinky import SlinkyEngine
from tonnage_topology.engines.text import GraphEngine, SlurmEngine

_ENGINES: dict[str, tuple[type[EngineParams], Callable[[Any, Context], Engine]]] = {
    "graph": (EngineParams, GraphEngine),
    "k8s": (K8sParams, K8sEngine),
    "nfd": (NfdParams, NfdEngine),
    "slinky": (SlinkyParams, SlinkyEngine),
    "slurm": (SlurmParams, SlurmEngine),
}


def configured_request(settings: TopologySettings) -> Payload:
    """Return the request in the settings, which also fills the gaps in other requests."""
    provider = {"name": settings.provider, "params": settings.provider_params or None}
    return read_payload(
        {"provider": provider, "engine": {"name": settings.engine, "params": settings.engine_params or None}}
    )


def check_names(request: Payload, settings: TopologySettings) -> None:
    """Raise `Invalid` unless the request names a known provider and an engine that the settings allow."""
    for kind, part, names in (
        ("provider", request.provider, providers.NAMES),
        ("engine", request.engine, settings.engines),
    ):
        if part.name not in names:
            problem = f"unsupported {kind} {quoted(part.name)}" if part.name else f"no {kind} is named"
            raise Invalid(f"{problem}; the {kind}s are {', '.join(names)}")


class Pass:
    """A request's provider and engine, built from its params. Raises `Invalid` if those are wrong."""

    def __init__(self, request: Payload, context: Context) -> None:
        settings = context.settings
        check_names(request, settings)
        self.request = request
        self.warnings: list[str] = []
        self.provider = providers.make_provider(request.provider, settings, self.warnings)
        # Providers make no requests of their own, so a limit that was given to one falls on the engine.
        limits = self.provider.params
        context = replace(context, kube=context.kube.slowed(limits.kube_qps, limits.kube_burst))
        kind, make = _ENGINES[request.engine.name]
        self.engine = make(decode(request.engine.params or {}, kind, "engine.params", self.warnings), context)
        self.limit = (
            NO_LIMIT
            if self.engine.allow_removals
            else RemovalLimit(settings.max_removal_share, settings.removal_floor)
        )
        for key in self.provider.labels_read:
            if self.engine.manages(key):
                raise Invalid(f"provider.params: {key} is written by the engine, so it cannot also be read")

    async def discover(self) -> Graph:
        """Return the provider's graph of the nodes that the engine has a use for."""
        wanted = await self.engine.wanted_nodes()
        return await self.provider.discover(
            providers.DiscoveryScope(self.engine.cache.nodes, wanted, self.request.instances)
        )

    def with_vacated(self, graph: Graph, last: "Pass", last_graph: Graph) -> Graph:
        """Return `graph` plus the nodes that have lost their source labels, so that derived labels go too."""
        same = self.request.provider == last.request.provider and self.request.nodes == last.request.nodes
        if not (same and isinstance(self.engine, K8sEngine) and providers.sees_every_node(self.provider)):
            return graph
        present = self.engine.cache.nodes
        vacated = {
            name: Host(host.instance)
            for name, host in last_graph.hosts.items()
            if name in present and any(map(self.engine.manages, present[name].labels))
        }
        return structs.replace(graph, hosts=vacated | graph.hosts)

    def depends_on(self, keys: set[str]) -> bool:
        """Return whether a change to these labels or annotations of a node can change the outcome."""
        return not keys.isdisjoint((*self.provider.labels_read, *self.engine.labels_read, *INSTANCE_KEYS))
