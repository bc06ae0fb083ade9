import re
from contextlib import contextmanager

import pytest

from tests.chart.bus import connected
from tests.chart.release import REPLICAS, installed
from tests.support.world import World
from tonnage_cli.cluster import administer, wait_for_namespace


@contextmanager
def checked_release():
    with installed() as running:
        yield running
        # Some of a service's writes are best-effort, so a missing verb may show only in its log.
        lines = [line for name in REPLICAS for line in running.logs(name).splitlines()]
        trouble = re.compile(r"Traceback|cannot \w+ resource|ValidatingAdmissionPolicy")
        assert list(filter(trouble.search, lines)) == []


@pytest.fixture(scope="module")
def release(current_cluster):
    return current_cluster.use("release", checked_release)


@pytest.fixture
async def world(release):
    """Its `bus` is the reader's."""
    async with administer(release.stack.kubeconfig) as kube, connected(release, "reader") as bus:
        corner = World(release.stack, kube, bus, None)
        await bus.subscribe("tonnage.events.>", cb=corner._hear)
        await kube.post("/api/v1/namespaces", {"metadata": {"name": corner.namespace}}, dict)
        await wait_for_namespace(kube, corner.namespace)
        yield corner
        await kube.delete(corner.pods_path, {"gracePeriodSeconds": 0})
