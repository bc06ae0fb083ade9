"""That the view makes one report of the cards at a time."""

import asyncio
import threading

import pytest
from aiohttp.test_utils import make_mocked_request

from tests.builders import VENDORS
from tests.support.waiting import until
from tonnage.bus.replica import Replica
from tonnage.model.use import LatestUse
from tonnage.runtime.settings import Settings
from tonnage.views.audience import OPERATOR
from tonnage_view import cards
from tonnage_view.sources import Sources


@pytest.fixture
def replica():
    return Replica(None, VENDORS, lambda *_: None)


@pytest.fixture
def ask(replica):
    (route,) = cards.routes(Sources(Settings(), None, None, replica, LatestUse(), {}))
    return lambda: asyncio.create_task(route.handler(make_mocked_request("GET", "/"), OPERATOR))


async def test_hanging_up_starts_no_second_report_beside_the_first(replica, ask, monkeypatch):
    begun, may_end = [], threading.Event()
    monkeypatch.setattr(cards, "card_report", lambda *_: begun.append(1) or may_end.wait(60))
    replica.synced.set()
    first, second = ask(), ask()
    await until(lambda: begun)

    first.cancel()
    ended, _ = await asyncio.wait([first, second], timeout=0.1)
    may_end.set()

    assert (ended, len(begun)) == (set(), 1)
    assert ((await second).status, first.cancelled()) == (200, True)


async def test_callers_wait_for_the_ledger_together(replica, ask, monkeypatch):
    waiting = []

    async def wait_until_synced(seconds):
        waiting.append(seconds)
        await replica.synced.wait()

    monkeypatch.setattr(replica, "wait_until_synced", wait_until_synced)
    asking = [ask() for _ in range(3)]
    await asyncio.sleep(0)

    assert len(waiting) == 3
    replica.synced.set()
    assert [answer.status for answer in await asyncio.gather(*asking)] == [200] * 3
