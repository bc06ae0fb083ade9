"""Reads the ledger from its writer."""

import stamina
from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.feed import Page, Query
from tonnage.bus import rpc
from tonnage.model.errors import Invalid

_PAGE_SECONDS = 5


async def read_ledger(client: Client, *, node: str = "", namespace: str = "") -> Page:
    """All pages as one. A takeover between two of them expires the cursor, and it starts again."""
    async for attempt in stamina.retry_context(Invalid, attempts=3, timeout=None):
        with attempt:
            whole = page = await rpc.call(client, subjects.QUERY, Query(node, namespace), Page, _PAGE_SECONDS)
            while page.cursor:
                page = await rpc.call(client, subjects.QUERY, Query(cursor=page.cursor), Page, _PAGE_SECONDS)
                whole.nodes.extend(page.nodes)
                whole.quotas.extend(page.quotas)
                whole.claims.extend(page.claims)
    return replace(whole, cursor="")
