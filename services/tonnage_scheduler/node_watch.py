"""Whole nodes, with their taints and resources, for as long as someone is asking about them.

Scheduling itself watches only the nodes' metadata. Whole nodes are several times larger and change twice at
every bind, so this watch starts with the first question and ends a while after the last.
"""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing

from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Kube
from tonnage.kube.watch import Changed, Deleted, Listed, follow
from tonnage.model.objects import Node

_IDLE_SECONDS = 300
_LIST_SECONDS = 15


class NodeWatch:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._nodes: dict[str, Node] = {}
        self._asked = asyncio.Event()
        self._listed = asyncio.Event()

    async def nodes(self) -> Mapping[str, Node]:
        """A snapshot, by name."""
        try:
            async with asyncio.timeout(_LIST_SECONDS):
                self._asked.set()
                await self._listed.wait()
        except TimeoutError:
            raise Unavailable(f"the API server did not list the nodes in {_LIST_SECONDS} s") from None
        return dict(self._nodes)

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            async with asyncio.TaskGroup() as group:
                watch = group.create_task(self._follow())
                while self._asked.is_set():
                    self._asked.clear()
                    await asyncio.sleep(_IDLE_SECONDS)
                watch.cancel()
                self._listed.clear()
                self._nodes = {}

    async def _follow(self) -> None:
        async with aclosing(follow(self._kube, "/api/v1/nodes", Node)) as notices:
            async for notice in notices:
                match notice:
                    case Listed(nodes):
                        self._nodes = {node.metadata.name: node for node in nodes}
                        self._listed.set()
                    case Changed(node):
                        self._nodes[node.metadata.name] = node
                    case Deleted(node):
                        self._nodes.pop(node.metadata.name, None)
