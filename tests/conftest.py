import os
import subprocess
from contextlib import closing

import pytest

# Once a test has used gRPC, its handlers would run in every child that is forked, and can abort it.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
pytest.register_assert_rewrite("tests.support", "tests.e2e.queues.teams")

from tests.support import stacks  # noqa: E402
from tests.support.fabric import Fabric  # noqa: E402
from tests.support.world import world_in  # noqa: E402
from tonnage_cli.stack.ports import Ports  # noqa: E402
from tonnage_cli.stack.programs import find  # noqa: E402


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the groups in this same hook.
def pytest_collection_modifyitems(items):
    turns = {test: stacks.turn_of(test) for test in items}
    first_seen = {turn: position for position, turn in enumerate(dict.fromkeys(turns.values()))}
    items.sort(key=lambda test: (turns[test][0], first_seen[turns[test]]))
    for test in items:
        test.add_marker(pytest.mark.xdist_group(str(first_seen[turns[test]])))


@pytest.fixture(scope="session")
def current_cluster():
    with closing(stacks.CurrentCluster()) as current:
        yield current


@pytest.fixture(scope="module")
def stack(request, current_cluster, tmp_path_factory):
    """The stack of all modules with the same settings. Tests keep apart through `world`."""
    marker = request.node.get_closest_marker("stack")
    settings, nodes = (marker.args[0], marker.kwargs.get("nodes", 0)) if marker else (stacks.USUAL, 0)
    return current_cluster.use(
        (settings, nodes), lambda: stacks.checked_stack(tmp_path_factory, settings, nodes)
    )


@pytest.fixture
async def world(stack):
    async with world_in(stack) as corner:
        yield corner


@pytest.fixture
def nats_url(tmp_path):
    """A server of the test's own."""
    with closing(Ports()) as ports:
        flags = ["-js", "-a", "127.0.0.1", "-p", str(ports["nats"]), "-sd", tmp_path / "nats"]
        with subprocess.Popen([find("nats-server"), *flags], stderr=subprocess.DEVNULL) as server:
            yield ports.url("nats", "nats")
            server.kill()


@pytest.fixture
async def fabric(world, nats_url, tmp_path):
    (models := tmp_path / "models").mkdir()
    made = Fabric(world, nats_url, models)
    await made.connect()
    yield made
    await made.bus.close()
