import pytest

from tests.support.tenant import tenant_of


@pytest.fixture
async def tenant(world):
    async with tenant_of(world) as kube:
        yield kube
