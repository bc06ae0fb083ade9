"""What every engine is given, and what it gives back."""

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
    pass


@dataclass
class Work:
    """A pass that has been worked out, and has written nothing yet."""

    tally: Tally = field(default_factory=Tally)
    # By what each is for. One that fails stops no other.
    writes: dict[str, Write] = field(default_factory=dict)
    # Goes before the rest, which are dropped if it fails.
    first: Write | None = None
    output: str | None = None
    headline: str = ""
    warnings: list[str] = field(default_factory=list)

    async def execute(self, superseded: Callable[[], bool] = lambda: False) -> None:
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
    kube: Kube
    cache: NodeCache
    settings: TopologySettings


class Engine:
    # Whether it changes anything. Such passes take turns, and the last is kept up.
    writes = True
    # Whether it writes on nodes, and so must put right what others do to them.
    repairs = False

    def __init__(self, params: EngineParams, context: Context) -> None:
        self.kube = context.kube.slowed(params.kube_qps, params.kube_burst)
        self.cache = context.cache
        self.settings = context.settings
        self.allow_removals = params.allow_removals

    def manages(self, key: str) -> bool:
        """Whether it writes this label or annotation on nodes."""
        return False

    @property
    def labels_read(self) -> Sequence[str]:
        return ()

    async def wanted_nodes(self) -> Sequence[Metadata] | None:
        """Called once before each discovery. None if the engine is not tied to the cluster's nodes."""
        return None

    async def prepare(self, graph: Graph, limit: RemovalLimit) -> Work:
        raise NotImplementedError

    def selected(self, selector: Mapping[str, str]) -> list[Metadata]:
        return [node for node in self.cache.nodes.values() if selects(selector, node)]

    async def patch_node(self, name: str, metadata: Mapping[str, Mapping[str, str | None]]) -> None:
        try:
            node = await self.kube.patch(
                node_path(name), {"metadata": metadata}, KubeObject, accept=METADATA, background=True
            )
        except Absent as error:
            raise NodeGone from error
        self.cache.remember(node.metadata)
