"""A cluster whose nodes, pods and Services have only IPv6 addresses."""

from pathlib import Path

import pytest

from tests.cluster.harness.network import IPV6
from tests.cluster.harness.refit import assert_a_pod_is_refitted
from tests.cluster.harness.traffic import arriving

pytestmark = pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="the kernel has no IPv6")


@pytest.fixture(scope="module")
def network():
    return IPV6


async def test_pods_are_admitted_bound_and_refitted(tonnage, cluster, kube):
    addresses = [each["ip"] for pod in await tonnage.pods() for each in pod["status"]["podIPs"]]
    assert {":" in address for address in addresses} == {True}

    async with arriving(kube):
        await assert_a_pod_is_refitted(cluster, kube)

    await tonnage.assert_healthy()
