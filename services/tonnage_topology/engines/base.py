"""The base class of the engines, and the writes that an engine prepares."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, node_path
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime.settings import TopologySettings
from tonnage_topology.core.from_labels import selects
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.params import EngineParams
from tonnage_topology.core.removal_limit import RemovalLimit
from tonnage_topology.core.report import PassFailed, Tally
from tonnage_topology.nodes import NodeCache

Write = Callable[[], Awaitable[object]]

# Enough to keep a limit of several hundred requests a second busy.
_WORKERS = 16


class NodeGone(Exception):
    """A node was deleted before it could be patched."""


@dataclass
class Work:
    """The writes that an engine has prepared and not yet made, with the tally of their outcomes."""

    tally: Tally = field(default_factory=Tally)
    # By the name of the node or object that each one writes. One that fails stops no other.
    writes: dict[str, Write] = field(default_factory=dict)
    # A write that goes before the rest, which are dropped if it fails.
    first: Write | None = None
    output: str | None = None
    headline: str = ""
    warnings: list[str] = field(default_factory=list)

    async def execute(self, superseded: Callable[[], bool] = lambda: False) -> None:
        """Make the writes, and count them. Once `superseded` returns True, stop and raise `PassFailed`."""
        if self.first is not None:
            await self.first()
            self.tally.patched += 1
        waiting = iter(self.writes.items())
        dropped: list[str] = []

        async def worker() -> None:
            for name, write in waiting:
                if superseded():
                    dropped.append(name)
                    return
                try:
                    await write()
                    self.tally.patched += 1
                except NodeGone:
                    self.tally.missing.append(name)
                except KubeError as error:
                    self.tally.failures[name] = str(error)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(_WORKERS, len(self.writes))):
                group.create_task(worker())
        if dropped:
            raise PassFailed(409, f"it gave way to a later request, after {self.tally.patched} writes")


@dataclass(frozen=True)
class Context:
    """What every engine is given: the Kubernetes client, the nodes and the settings."""

    kube: Kube
    cache: NodeCache
    settings: TopologySettings


class Engine:
    """The base class of the engines. A subclass implements `prepare`."""

    # Whether it changes anything. Such passes run one at a time, and the last request stays active.
    writes = True
    # Whether it writes on nodes, and so must restore what others change there.
    repairs = False

    def __init__(self, params: EngineParams, context: Context) -> None:
        self.kube = context.kube.slowed(params.kube_qps, params.kube_burst)
        self.cache = context.cache
        self.settings = context.settings
        self.allow_removals = params.allow_removals

    def manages(self, key: str) -> bool:
        """Return whether the engine writes this label or annotation on nodes."""
        return False

    @property
    def labels_read(self) -> Sequence[str]:
        """The node labels whose change calls for a new pass."""
        return ()

    async def wanted_nodes(self) -> Sequence[Metadata] | None:
        """Return the nodes to discover, or None if the engine is not tied to the cluster's nodes.

        It is called once before each discovery.
        """
        return None

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        """Return the writes that would bring the output in line with `graph`, without making any.

        Raises `PassFailed` if they would remove more than `limit` allows.
        """
        raise NotImplementedError

    def selected(self, selector: Mapping[str, str]) -> list[Metadata]:
        """Return the nodes that have all the labels in `selector`."""
        return [node for node in self.cache.nodes.values() if selects(selector, node)]

    async def patch_node(self, name: str, metadata: Mapping[str, Mapping[str, str | None]]) -> None:
        """Patch a node's labels or annotations and cache the result, or raise `NodeGone`."""
        try:
            node = await self.kube.patch(
                node_path(name), {"metadata": metadata}, KubeObject, accept=METADATA, background=True
            )
        except Absent as error:
            raise NodeGone from error
        self.cache.remember(node.metadata)
