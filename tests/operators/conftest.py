import pytest

pytest.register_assert_rewrite("tests.operators.controllers", "tests.operators.scene")

from tests.operators.scene import SETTINGS, Scene  # noqa: E402
from tests.support import stacks  # noqa: E402


@pytest.fixture(scope="session")
def stack(current_cluster, tmp_path_factory):
    """One stack serves the whole suite, and each module runs its own controller beside it."""
    return current_cluster.use((SETTINGS, 0), lambda: stacks.checked_stack(tmp_path_factory, SETTINGS, 0))


@pytest.fixture
async def scene(world):
    made = Scene(world)
    yield made
    await made.clear()
