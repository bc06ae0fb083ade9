from contextlib import suppress

import pytest

from tests.e2e.declared.parts import DEFINITIONS, Kinds
from tests.support.waiting import until
from tonnage.kube.client import Absent


@pytest.fixture
async def kinds(world):
    """CRDs that last for one test, so each test also shows that Tonnage outlives their deletion."""
    yield (made := Kinds(world))
    for name in made.installed:
        await world.kube.delete(f"{DEFINITIONS}/{name}")

    async def gone():
        for name in made.installed:
            with suppress(Absent):
                return not await world.kube.get(f"{DEFINITIONS}/{name}", dict)
        return True

    await until(gone)
