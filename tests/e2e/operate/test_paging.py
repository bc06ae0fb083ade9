"""A ledger of many pages, served by accounting's own pager on a NATS of the test's own."""

import asyncio
from types import SimpleNamespace

import nats

from tests.builders import card, node_json
from tests.e2e.operate.cli import text
from tests.support.filled_ledger import ledger_of, tenant
from tonnage.api import subjects
from tonnage.api.feed import Query
from tonnage.bus import rpc
from tonnage_accounting.snapshots import Snapshots


async def test_top_starts_again_when_the_writer_changes_between_pages(nats_url):
    nodes = [node_json(*(card(f"{n}-{c}") for c in range(8)), name=f"n{n}") for n in range(1000)]
    ledger = ledger_of(nodes, [tenant(f"p{n}", f"{n}-0", 16000, node=f"n{n}") for n in range(1000)])
    old, new = (Snapshots(ledger, SimpleNamespace(epoch=epoch, version=0)) for epoch in (1, 2))
    cursors, ready = [], asyncio.Event()

    async def answer(query):
        cursors.append(query.cursor)
        return await (old if len(cursors) < 3 else new).answer(query)

    async with await nats.connect(nats_url, reconnect_time_wait=0.05) as client, asyncio.TaskGroup() as group:
        endpoints = {subjects.QUERY: rpc.Endpoint(Query, answer)}
        writer = group.create_task(rpc.serve(client, "writer", endpoints, ready.set))
        await ready.wait()
        lines = (await text("top", TONNAGE_NATS__URL=nats_url)).splitlines()
        writer.cancel()

    assert lines[0] == "1,000 nodes, 8,000 cards, 1,000 pods: 12% of memory taken"
    assert (cursors.count(""), len(lines) <= 24) == (2, True)
