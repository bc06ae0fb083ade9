import asyncio
import os
from contextlib import closing

import pytest

pytest.register_assert_rewrite("tests.node.harness")

from tests.node.harness import cgroups  # noqa: E402
from tests.node.harness.agent import Agent, agent_token, write_hook  # noqa: E402
from tests.node.harness.machine import NODE, running_machine  # noqa: E402
from tests.node.harness.node import Node  # noqa: E402
from tests.support import stacks  # noqa: E402
from tests.support.waiting import until  # noqa: E402
from tonnage_cli.stack.ports import Ports  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    if cgroups.VARIABLE not in os.environ:
        pytest.fail("a kubelet must not run on the bare machine; use `make test-node`", pytrace=False)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """One stack for every module, since the kubelet belongs to it."""
    with stacks.checked_stack(tmp_path_factory, stacks.USUAL, 0) as running:
        yield running


@pytest.fixture(scope="session")
def machine(stack, tmp_path_factory):
    with running_machine(tmp_path_factory.mktemp("node"), stack.kubeconfig_of("kubelet")) as running:
        yield running


@pytest.fixture(scope="session")
def hook(tmp_path_factory):
    write_hook(folder := tmp_path_factory.mktemp("hook"))
    return folder


@pytest.fixture(scope="session")
def agent(stack, machine, hook):
    asyncio.run(until(lambda: machine.check() or (machine.plugin_dir / "kubelet.sock").exists()))
    with closing(Ports()) as ports:
        running = Agent(stack, machine, ports, hook, asyncio.run(agent_token(stack)))
        try:
            asyncio.run(until(running.child.ready))
            yield running
        finally:
            running.child.stop()
    assert "Traceback" not in stack.log("agent").read_text()


@pytest.fixture
async def node(agent, machine, world):
    real = Node(world, machine)
    await until(agent.child.ready)
    await world.until_unlocked(NODE)
    await real.until_serving()
    await real.until_empty()
    return real
