"""Follows the metadata of the agent's own node."""

import asyncio

from tonnage.kube.informer import Handlers
from tonnage.model.objects import KubeObject, Metadata
from tonnage_agent.node.client import NodeClient


class NodeWatch:
    """The newest known metadata of the node, from an informer or from the replies to the agent's writes."""

    def __init__(self, client: NodeClient) -> None:
        self._informer = client.node_informer()
        # None until the node has been listed, and while it does not exist.
        self.node: Metadata | None = None
        # Set at the next change, and then replaced. Take it before reading the node.
        self.changed = asyncio.Event()

    async def run(self) -> None:
        """Keep `node` up to date until cancelled."""
        await self._informer.run(
            Handlers(
                before_list=self._on_list,
                on_update=lambda node: self.observe(node.metadata),
                on_delete=lambda _name, _final_state: self._set(None),
            )
        )

    def observe(self, node: Metadata) -> None:
        """Take this version of the node, unless a newer one is known.

        Pass the reply to a write too, because it may come before the watch shows the write.
        """
        if self.node is None or self.node.version < node.version:
            self._set(node)

    def _on_list(self, nodes: list[KubeObject]) -> None:
        """Take the listed node whatever its version, which is lower after a restore from a backup."""
        self._set(nodes[0].metadata if nodes else None)

    def _set(self, node: Metadata | None) -> None:
        self.node = node
        self.changed.set()
        self.changed = asyncio.Event()
