import asyncio

import pytest

from tests.support.waiting import until
from tonnage.bus.connection import connect
from tonnage.runtime.settings import NatsSettings


@pytest.fixture
async def spawn():
    """Starts tasks that end with the test."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
def new_client(nats_url, spawn):
    async def make():
        made = asyncio.get_running_loop().create_future()

        async def own():
            async with connect(NatsSettings(nats_url), "test") as client:
                made.set_result(client)
                await asyncio.Future()

        spawn(own())
        client = await made
        await until(lambda: client.is_connected)
        return client

    return make
