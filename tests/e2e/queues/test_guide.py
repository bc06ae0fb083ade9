"""docs/tasks/share-a-cluster.md, followed step by step with kubectl on the fleet that it names."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tests.e2e.test_examples import EXAMPLES, run
from tests.support.stacks import QUEUES
from tests.support.waiting import until
from tonnage_cli.cluster import create
from tonnage_cli.simulation.fleet_file import read_fleet

GUIDE = (Path(__file__).parents[3] / "docs/tasks/share-a-cluster.md").read_text()
TEAMS = "batch", "language", "serving", "speech", "notebooks", "vision"
QUEUES_FILE, WORK = EXAMPLES / "six-teams.yaml", EXAMPLES / "six-teams-work.yaml"

pytestmark = pytest.mark.stack(QUEUES)


@pytest.fixture
async def kubectl(world, stack):
    async def call(*words):
        flags = "--kubeconfig", stack.kubeconfig, "--cache-dir", stack.state / "kubectl"
        return await run(stack.bin / "kubectl", *flags, *words)

    for node in read_fleet(EXAMPLES / "six-teams-fleet.yaml"):
        world.nodes.append(node.name)
        await create(world.kube, node.manifest("nvidia.com/gpu"))
        await world.until_placeable(node.name)
    yield call
    await call("delete", "-f", WORK, "--ignore-not-found", "--cascade=foreground")
    await call("delete", "-f", QUEUES_FILE, "--ignore-not-found", "--wait=false")


def table(text):
    """By queue, the amounts that `kubectl get queues` shows, and whether it is ready."""
    rows = re.findall(r"(?m)^([a-z]+) +([a-z]*) +((?:[\d.]+ +){5})(True|False) ", text)
    return {name: (parent, *amounts.split(), ready) for name, parent, amounts, ready in rows}


async def test_the_guide(world, kubectl):
    async def pods():
        return (await world.kube.get("/api/v1/pods", dict))["items"]

    async def until_running(counts):
        async def reached():
            running = (pod for pod in await pods() if pod["status"]["phase"] == "Running")
            by_team = Counter(pod["metadata"]["namespace"] for pod in running)
            assert [by_team[team] for team in TEAMS] == counts
            return True

        await until(reached)

    async def shows_the_guides_table():
        assert table(await kubectl("get", "queues")) == table(GUIDE)
        return True

    steps = re.findall(r"(?m)^\| (\d) \|.*?((?:\| \d+ ){6})\|$", GUIDE)
    assert (len(steps), len(table(GUIDE))) == (5, 7)
    await kubectl("apply", "-f", QUEUES_FILE)

    for step, counts in steps:
        await kubectl("apply", "-f", WORK, "-l", f"step={step}")
        await until_running([int(count) for count in re.findall(r"\d+", counts)])

    await until(shows_the_guides_table)
    evicted = await world.kube.get("/api/v1/events", dict, {"fieldSelector": "reason=Preempted"})
    assert {each["metadata"]["namespace"] for each in evicted["items"]} & set(TEAMS) == {"batch"}
    notebooks = (pod for pod in await pods() if pod["metadata"]["namespace"] == "notebooks")
    assert {pod["spec"]["nodeName"] for pod in notebooks} == {"small-0"}
