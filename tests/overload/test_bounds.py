"""Excess is refused at once and retryably, and keeps nothing else out."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import nats
import pytest

from tests.builders import card, node_json
from tests.support.filled_ledger import ledger_of
from tests.support.waiting import until
from tonnage.api.feed import Page, Query
from tonnage.bus import rpc
from tonnage.model.message import Message
from tonnage_accounting.snapshots import Snapshots


class Note(Message, frozen=True):
    text: str = ""


@asynccontextmanager
async def serving(url, endpoints):
    """Yields a caller's connection."""
    ready = asyncio.Event()
    async with (
        await nats.connect(url, reconnect_time_wait=0.05) as server,
        await nats.connect(url) as caller,
        asyncio.TaskGroup() as group,
    ):
        task = group.create_task(rpc.serve(server, "test", endpoints, ready.set))
        await ready.wait()
        yield caller
        task.cancel()


@pytest.mark.parametrize(("size", "taken"), [(0, 4096), (512 << 10, 64)], ids=["many", "large"])
async def test_a_flooded_endpoint_refuses_the_excess_and_spares_the_others(nats_url, size, taken):
    go, in_hand = asyncio.Event(), []

    async def slow(note):
        in_hand.append(note)
        await go.wait()
        return Note()

    async def quick(note):
        return note

    endpoints = {"test.slow": rpc.Endpoint(Note, slow), "test.quick": rpc.Endpoint(Note, quick)}
    async with serving(nats_url, endpoints) as caller:

        def ask(subject, seconds=60):
            return rpc.call(caller, subject, Note("x" * size), Note, seconds)

        flood = asyncio.gather(*(ask("test.slow") for _ in range(taken)))
        await until(lambda: len(in_hand) == taken)

        with pytest.raises(rpc.Unavailable, match="overloaded"):
            await ask("test.slow", 10)
        assert await ask("test.quick") == Note("x" * size)

        go.set()
        assert [*await flood, await ask("test.slow")] == [Note()] * (taken + 1)


def snapshots(nodes):
    cluster = [node_json(*(card(f"{n}-{c}") for c in range(8)), name=f"n{n}") for n in range(nodes)]
    return Snapshots(ledger_of(cluster, []), SimpleNamespace(epoch=1, version=0))


async def test_few_queries_wait_and_other_work_runs_between_them():
    pager = snapshots(1)
    queries = [asyncio.create_task(pager.answer(Query())) for _ in range(300)]

    await queries[0]
    assert not queries[100].done()

    answers = await asyncio.gather(*queries, return_exceptions=True)
    assert [type(answer) for answer in answers] == [Page] * 256 + [rpc.Unavailable] * 44


async def test_new_queries_do_not_take_the_place_of_one_that_is_being_paged(monkeypatch):
    monkeypatch.setattr("tonnage_accounting.snapshots._PAGE_BYTES", 1)
    monkeypatch.setattr("tonnage_accounting.snapshots._KEPT_SECONDS", 600)
    pager = snapshots(2)
    first, *_ = [await pager.answer(Query()) for _ in range(16)]

    with pytest.raises(rpc.Unavailable):
        await pager.answer(Query())

    assert len((await pager.answer(Query(cursor=first.cursor))).nodes) == 1
    assert (await pager.answer(Query())).cursor
