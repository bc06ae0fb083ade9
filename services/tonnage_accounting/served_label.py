"""Labels the nodes whose cards Tonnage grants, so that pods which opt out of it can be kept off them."""

import asyncio
from functools import partial
from itertools import islice

from tonnage.deviceplugin.nodes import registers_cards
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, node_path
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Node
from tonnage.runtime.work_queue import KeyedTasks
from tonnage.vendors.registry import Vendors

_TICK_SECONDS = 0.1
_AT_ONCE = 16
# In one tick. Nodes whose patch keeps failing must not use up the turns of the rest.
_MOST_CHECKED = 1024


class ServedLabel:
    """Adds the served label to each node that registers cards, and removes it from any other node."""

    def __init__(self, kube: Kube, vendors: Vendors) -> None:
        self._kube = kube
        self._vendors = vendors
        # By node whose label is wrong: the value that it should have.
        self._wanted: dict[str, str | None] = {}
        self._tasks = KeyedTasks("label nodes", limit=_AT_ONCE, expected=KubeError)

    def node_seen(self, node: Node) -> None:
        """Queue a patch for the node if its label is wrong."""
        wanted = "true" if registers_cards(self._vendors, node) else None
        if node.metadata.labels.get(keys.SERVED) == wanted:
            self.forget(node.metadata.name)
        else:
            self._wanted[node.metadata.name] = wanted

    def forget(self, node: str) -> None:
        """Drop the queued patch of a node that is gone, or whose label is now right."""
        self._wanted.pop(node, None)

    async def run(self) -> None:
        """Start the queued patches on each tick, until cancelled."""
        async with self._tasks:
            while True:
                for node in islice(self._wanted, _MOST_CHECKED):
                    self._tasks.start(node, partial(self._write, node))
                await asyncio.sleep(_TICK_SECONDS)

    async def _write(self, node: str) -> None:
        if node not in self._wanted:
            return
        patch = {"metadata": {"labels": {keys.SERVED: (wanted := self._wanted[node])}}}
        try:
            await self._kube.patch(node_path(node), patch, KubeObject, accept=METADATA, background=True)
        except Absent:
            self.forget(node)
        if self._wanted.get(node) == wanted:
            self.forget(node)
