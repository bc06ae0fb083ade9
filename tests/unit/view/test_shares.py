"""No party can take the view from the others."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tonnage_view.access.callers import Caller
from tonnage_view.access.shares import Shares
from tonnage_view.routing import Failure


async def is_refused(shares, party):
    try:
        async with shares.turn(party):
            return False
    except Failure as failure:
        return failure.status == 429


async def test_a_party_runs_a_few_queues_some_and_is_refused_the_rest():
    shares, release, started = Shares(running=2, each=5, total=100), asyncio.Event(), []

    async def request(number):
        async with shares.turn("greedy"):
            started.append(number)
            await release.wait()

    async with asyncio.TaskGroup() as tasks:
        requests = [tasks.create_task(request(number)) for number in range(5)]
        await asyncio.sleep(0)
        assert started == [0, 1]
        with pytest.raises(Failure, match="you already have 5"):
            await asyncio.wait_for(request(5), 5)
        assert not await is_refused(shares, "other")
        requests[2].cancel()
        release.set()

    assert started == [0, 1, 3, 4]
    assert not await is_refused(shares, "greedy")


async def test_when_it_is_full_only_a_newcomer_gets_in_and_even_those_are_bounded():
    shares = Shares(running=9, each=9, total=2)
    async with AsyncExitStack() as held:
        for party in "aa":
            await held.enter_async_context(shares.turn(party))
        assert (await is_refused(shares, "a"), await is_refused(shares, "b")) == (True, False)

        for party in "bc":
            await held.enter_async_context(shares.turn(party))
        assert await is_refused(shares, "d")

    assert not await is_refused(shares, "d")


def test_the_service_accounts_of_a_namespace_are_one_party():
    names = "system:serviceaccount:a:one", "system:serviceaccount:a:two", "system:serviceaccount:b:one"
    one, two, other = (Caller(name).party for name in names)

    assert one == two != other
    assert Caller("oidc:ada").party != Caller("oidc:bob").party
