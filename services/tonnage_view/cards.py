"""The resource `cards`, which `tonnage top` reads."""

import asyncio
from typing import Annotated

import msgspec
from aiohttp import web

from tonnage.accounts.accounts import Accounts
from tonnage.api.feed import NodeAccount, Page
from tonnage.runtime.threads import in_thread
from tonnage.views.audience import Audience
from tonnage.views.cards import CardFilter, card_report
from tonnage_view.hang_ups import to_its_end
from tonnage_view.routing import Route, read_query
from tonnage_view.sources import Sources

_Text = Annotated[str, msgspec.Meta(max_length=253)]


class _Query(msgspec.Struct):
    node: _Text = ""
    model: _Text = ""


def routes(sources: Sources) -> list[Route]:
    """Return the route of `cards`."""
    # A large cluster's report takes seconds, so it is made in a thread, and one at a time.
    one_at_a_time = asyncio.Lock()

    async def cards(request: web.Request, audience: Audience) -> web.Response:
        query = read_query(request, _Query)
        chosen = CardFilter(query.node, query.model, audience.namespace)
        # Outside the lock, so that during an outage each caller waits only for itself.
        await sources.accounts()
        async with one_at_a_time:
            ledger = _snapshot(sources.replica.accounts)
            body = await to_its_end(
                in_thread(lambda: msgspec.json.encode(card_report(ledger, chosen, sources.use)))
            )
        return web.Response(body=body, content_type="application/json")

    return [Route("cards", cards)]


def _snapshot(accounts: Accounts) -> Page:
    """Return the nodes and claims as they are now. Their values are never edited, so none is copied."""
    nodes = [
        NodeAccount(name, accounts.nodes.get(name), accounts.loads.get(name, {}), accounts.spare.get(name))
        for name in sorted({*accounts.nodes, *accounts.loads})
    ]
    return Page(0, 0, nodes, [], list(accounts.claims.values()), "")
