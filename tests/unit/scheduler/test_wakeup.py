"""When the next cycle runs."""

import asyncio

import pytest

from tests.support.waiting import until
from tonnage_scheduler.cycle.wakeup import Wakeup


class Runner:
    """Its cycles end only when a test lets them."""

    def __init__(self):
        self.wakeup, self.cycles, self._may_end = Wakeup(), 0, asyncio.Semaphore(0)

    async def run(self):
        while True:
            async with self.wakeup.next_cycle():
                self.cycles += 1
                await self._may_end.acquire()

    async def end_cycle(self):
        self._may_end.release()
        await settle()


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


@pytest.fixture
async def runner():
    """In its first cycle, which needs no reason."""
    made = Runner()
    task = asyncio.create_task(made.run())
    await settle()
    yield made
    task.cancel()


async def test_no_cycle_runs_before_it_is_due(runner):
    runner.wakeup.within(3600)
    await runner.end_cycle()

    assert runner.cycles == 1


async def test_all_reasons_that_come_during_a_cycle_bring_one_more(runner):
    runner.wakeup.now()
    runner.wakeup.now()
    await runner.end_cycle()
    await runner.end_cycle()

    assert runner.cycles == 2


async def test_the_earliest_time_counts_in_whatever_order_they_come(runner):
    await runner.end_cycle()
    for seconds in 3600, 0.01, 7200:
        runner.wakeup.within(seconds)
        await settle()

    await until(lambda: runner.cycles == 2, 5)


async def test_a_caller_waits_for_a_cycle_that_began_after_it_came(runner):
    caller = asyncio.create_task(runner.wakeup.until_run(3600))
    await settle()

    await runner.end_cycle()
    assert not caller.done()
    await runner.end_cycle()
    assert caller.done()


async def test_a_caller_does_not_wait_for_a_slow_cycle(runner):
    async with asyncio.timeout(5):
        await runner.wakeup.until_run(0.01)


async def test_callers_stop_waiting_once_they_have_waited_for_a_second(runner):
    await runner.wakeup.until_run(1.2)

    caller = asyncio.create_task(runner.wakeup.until_run(3600))
    await settle()

    assert caller.done()
