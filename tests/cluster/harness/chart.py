"""Installs and upgrades the chart with Helm, as an operator does."""

import json

from tests.cluster.harness import images
from tests.cluster.harness.node import INVENTORY_FILE
from tests.cluster.harness.waiting import PATIENCE_SECONDS
from tests.containers.support import ROOT
from tests.support.release import released_source

NAMESPACE = "tonnage"
# The only values that differ from the defaults describe the nodes: cards from a file, on two NUMA nodes.
VALUES = {"settings": {"agent": {"inventoryFile": INVENTORY_FILE, "enableNumaTopology": True}}}


def helm_arguments(released=False):
    """For `helm`, which must also be given VALUES. It installs, or upgrades what is there."""
    chart = (released_source() if released else ROOT) / "charts/tonnage"
    words = ["upgrade", "--install", "tonnage", chart, f"--namespace={NAMESPACE}", "--create-namespace"]
    words += ["--wait", f"--timeout={2 * PATIENCE_SECONDS}s"]
    return [*map(str, words), *([f"--set=image.tag={images.RELEASED_TAG}"] if released else [])]


async def install(cluster, values=None, *, released=False):
    """`values` are those beyond VALUES, by their dotted paths."""
    settings = [f"--set-json={path}={json.dumps(value)}" for path, value in (values or {}).items()]
    await cluster.run("helm", *helm_arguments(released), "--values=-", *settings, stdin=VALUES)


async def is_installed(cluster):
    done = await cluster.run("helm", "status", "tonnage", f"--namespace={NAMESPACE}", check=False)
    return done.returncode == 0
