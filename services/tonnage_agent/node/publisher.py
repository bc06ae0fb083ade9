"""Keeps the node's annotations equal to the card inventory, and the node labelled as served."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from tonnage.kube.client import KubeError
from tonnage.model import keys
from tonnage.model.errors import Invalid
from tonnage.model.objects import Node
from tonnage.vendors.builtin.nvidia import SCORE_KEY
from tonnage.vendors.formats.registration import parse_registration
from tonnage_agent.cards.annotations import write_registration, write_scores
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.cards.scan import VENDOR
from tonnage_agent.node.client import NodeClient

log = structlog.get_logger()

_RETRY_SECONDS = 1


class Publisher:
    """Publishes the cards when they change, and checks every `period` seconds that they still are.

    Each node that it reads is also passed to `on_read`.
    """

    def __init__(
        self,
        client: NodeClient,
        inventory: CardInventory,
        register_key: str,
        period: float,
        on_read: Callable[[Node], None],
    ) -> None:
        self._client = client
        self._inventory = inventory
        self._key = register_key
        self._period = period
        self._on_read = on_read
        self._waiting_for: str | None = "the node's annotations"

    def waiting_for(self) -> str | None:
        """Return why the cards are not published, or None if they are."""
        return self._waiting_for

    async def run(self) -> None:
        """Publish until cancelled, with backoff after a failure."""
        pause = 0.0
        while True:
            changed = self._inventory.changed
            try:
                await self._publish()
                self._waiting_for, pause = None, 0
            except KubeError as error:
                log.warning("cannot publish the cards", error=str(error))
                self._waiting_for = f"the node's annotations: {error}"
                pause = min(2 * pause or _RETRY_SECONDS, self._period)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause or self._period):
                    await changed.wait()

    async def _publish(self) -> None:
        self._on_read(node := await self._client.get_node())
        present = node.metadata.annotations
        with suppress(Invalid):
            self._inventory.restore_lost_cards(parse_registration(present.get(self._key, ""), VENDOR))
        wanted = {
            self._key: write_registration(list(self._inventory.cards.values())),
            SCORE_KEY: write_scores(self._inventory.links),
        }
        changes = {key: value for key, value in wanted.items() if present.get(key) != value}
        if changes or node.metadata.labels.get(keys.SERVED) != "true":
            await self._client.publish(changes)
            log.info("published the cards", keys=list(changes))
