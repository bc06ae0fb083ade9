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
    """Return a snapshot of the ledger, or of one node or namespace, with all pages joined into one.

    A takeover between two pages expires the cursor, and the read then starts again.
    """
    async for attempt in stamina.retry_context(Invalid, attempts=3, timeout=None):
        with attempt:
            snapshot = page = await rpc.call(
                client, subjects.QUERY, Query(node, namespace), Page, _PAGE_SECONDS
            )
            while page.cursor:
                page = await rpc.call(client, subjects.QUERY, Query(cursor=page.cursor), Page, _PAGE_SECONDS)
                snapshot.nodes.extend(page.nodes)
                snapshot.quotas.extend(page.quotas)
                snapshot.claims.extend(page.claims)
    return replace(snapshot, cursor="")
