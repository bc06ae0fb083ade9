"""The resource `idle`: containers that hold slices and use little or none of them."""

import asyncio

from aiohttp import web

from tonnage.runtime.http import json_response
from tonnage.vendors.registry import Vendors
from tonnage.views.audience import Audience
from tonnage.views.idle_search import IdleSearch
from tonnage_view.routing import Route
from tonnage_view.sources import Sources

# Some milliseconds of work.
_PODS_AT_ONCE = 100


def routes(sources: Sources) -> list[Route]:
    """Return the route of `idle`."""
    vendors = Vendors(sources.settings)

    async def answer(_request: web.Request, audience: Audience) -> web.StreamResponse:
        search = IdleSearch(vendors)
        everyones = (await sources.accounts()).claims.values()
        claims = [claim for claim in everyones if audience.namespace in ("", claim.namespace)]
        for start in range(0, len(claims), _PODS_AT_ONCE):
            for claim in claims[start : start + _PODS_AT_ONCE]:
                cards = sources.replica.accounts.cards(claim.node)
                search.add(claim, cards, sources.use.of_pod(claim.node, claim.uid))
            await asyncio.sleep(0)
        return json_response(search.report())

    return [Route("idle", answer)]
