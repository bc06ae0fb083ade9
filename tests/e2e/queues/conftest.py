import pytest

from tests.e2e.queues.teams import Teams


@pytest.fixture
async def teams(world):
    made = Teams(world)
    yield made
    await made.remove_all()
