"""`tonnage up --fleet` with the example in the manual."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import until
from tests.support.world import container, world_in
from tonnage_cli.stack import control
from tonnage_cli.stack.layout import Stack

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "fleet.yaml"
LEAF, DOMAIN = "fabric.topograph.run/tier-0", "accelerator.topograph.run/domain"

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def stack(tmp_path):
    command = [sys.executable, "-m", "tonnage_cli", "up", "--detach", "--fleet", EXAMPLE, "--dir", tmp_path]
    try:
        subprocess.run(command, check=True)
        yield Stack(tmp_path)
    finally:
        control.down(tmp_path)


def summary(node):
    labels, room = node["metadata"]["labels"], node["status"]["allocatable"]
    return labels.get(LEAF), labels.get(DOMAIN), room.get("nvidia.com/gpu"), room["cpu"], room["memory"]


async def test_the_example_fleet_is_labelled_and_runs_pods(stack):
    async with world_in(stack) as world:

        async def labelled():
            nodes = (await world.kube.get("/api/v1/nodes", dict))["items"]
            assert {node["metadata"]["name"]: summary(node) for node in nodes} == {
                "gpu-node-0": ("leaf-a", None, "80", "128", "1Ti"),
                "gpu-node-1": ("leaf-a", None, "80", "128", "1Ti"),
                "gpu-node-2": ("leaf-b", None, "80", "128", "1Ti"),
                "gpu-node-3": ("leaf-b", None, "80", "128", "1Ti"),
                "gpu-node-4": ("leaf-c", "rack-1", "40", "128", "1Ti"),
                "gpu-node-5": ("leaf-c", "rack-1", "40", "128", "1Ti"),
                "inference-0": ("leaf-0", None, "20", "128", "1Ti"),
                "cpu-node-0": ("leaf-1", None, None, "32", "128Gi"),
            }
            return True

        await until(labelled)
        anywhere = {"nodeSelector": {}}
        await world.add_pod("large", mem=180_000, spec=anywhere)
        await world.add_pod(
            "typed", mem=49_152, annotations={"nvidia.com/use-gputype": "A6000"}, spec=anywhere
        )
        await world.add_pod("head", container(gpu=0), spec={"nodeSelector": {LEAF: "leaf-1"}})

        assert (await world.running("large"))["spec"]["nodeName"] in ("gpu-node-4", "gpu-node-5")
        assert (await world.running("typed"))["spec"]["nodeName"] == "inference-0"
        assert (await world.running("head"))["spec"]["nodeName"] == "cpu-node-0"
