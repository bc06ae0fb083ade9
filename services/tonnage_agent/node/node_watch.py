"""Follows the metadata of the agent's own node."""

import asyncio

from tonnage.kube.listing import Listed
from tonnage.kube.watch import Changed
from tonnage.model.objects import Metadata
from tonnage_agent.node.client import NodeClient


class NodeWatch:
    def __init__(self, client: NodeClient) -> None:
        self._client = client
        # None until it has been listed, and while the node does not exist.
        self.node: Metadata | None = None
        # Set at the next change, and then replaced. Take it before reading the node.
        self.changed = asyncio.Event()

    async def run(self) -> None:
        async for change in self._client.follow_node():
            if isinstance(change, Listed):
                self._set(change.items[0].metadata if change.items else None)
            elif isinstance(change, Changed):
                self.seen(change.item.metadata)
            else:
                self._set(None)

    def seen(self, node: Metadata) -> None:
        """Also takes the reply to a write, which may come before the watch shows it."""
        if self.node is None or self.node.version < node.version:
            self._set(node)

    def _set(self, node: Metadata | None) -> None:
        self.node = node
        self.changed.set()
        self.changed = asyncio.Event()
