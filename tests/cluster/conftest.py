"""Each file of tests has a cluster of its own."""

import os

import pytest

pytest.register_assert_rewrite("tests.cluster.harness")

from tests.cluster.harness import chart  # noqa: E402
from tests.cluster.harness.cluster import FOLDER_VARIABLE, running_cluster  # noqa: E402
from tests.cluster.harness.installation import Installation  # noqa: E402
from tests.cluster.harness.network import IPV4  # noqa: E402
from tonnage_cli.cluster import administer  # noqa: E402


@pytest.fixture(scope="module")
def network():
    return IPV4


@pytest.fixture(scope="module")
def cluster(request, network):
    if FOLDER_VARIABLE not in os.environ:
        pytest.fail("a cluster must not run on the bare machine; use `make test-cluster`", pytrace=False)
    with running_cluster(request.path.stem, network) as running:
        yield running


@pytest.fixture
async def kube(cluster):
    async with administer(cluster.kubeconfig) as client:
        yield client


@pytest.fixture
def installation(cluster, kube):
    """Whatever the file's earlier tests have installed, if anything."""
    return Installation(cluster, kube)


@pytest.fixture
async def tonnage(cluster, installation):
    """The working tree's chart, unless an earlier test has installed one."""
    if not await chart.is_installed(cluster):
        await installation.install()
    await installation.until_settled()
    return installation


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("the cluster", cluster.describe()))
    return report
