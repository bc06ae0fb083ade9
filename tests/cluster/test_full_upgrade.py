"""The upgrade from the release, in which a second agent starts on each node, on nodes with no CPU left."""

from tests.cluster.harness.filling import fill
from tests.cluster.harness.workloads import is_ready, pods_in


async def test_an_upgrade_from_the_release_evicts_nobody_from_full_nodes(installation, cluster, kube):
    await installation.install(released=True)
    namespace = await fill(installation, kube)

    await installation.install()

    assert [is_ready(pod) for pod in await pods_in(kube, namespace)] == [True] * len(cluster.nodes)
    await installation.assert_healthy()
