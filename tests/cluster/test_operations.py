"""What CI runs: an upgrade from the release, and then an operator's routine, with users at work throughout.

The tests run in order on one cluster, and each can also run alone.
"""

import pytest

from tests.cluster.harness import images
from tests.cluster.harness.refit import assert_a_pod_is_refitted
from tests.cluster.harness.traffic import arriving
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import Residents, is_ready
from tests.support.world import LOCK


@pytest.fixture(scope="module")
def started():
    """The residents, once a test has started them."""
    return []


@pytest.fixture
async def residents(tonnage, kube, started):
    if not started:
        started.append(await Residents.start(kube))
    return started[0]


async def test_an_upgrade_from_the_release_disturbs_nobody(installation, cluster, kube, started):
    await installation.install(released=True)
    started.append(residents := await Residents.start(kube))
    secrets = await installation.secrets()

    async with arriving(kube) as traffic:
        await installation.install()

    assert traffic.nodes_used() == set(cluster.nodes)
    running = {each["image"] for pod in await installation.pods() for each in pod["spec"]["containers"]}
    assert {image for image in running if image.startswith("tonnage:")} == {images.CURRENT}
    now = await installation.secrets()
    assert "tonnage-ca" in secrets
    assert [name for name, data in secrets.items() if now.get(name) != data] == []
    await residents.assert_undisturbed(kube)
    await installation.assert_healthy()


async def test_restarting_the_agent_fails_no_pod(tonnage, kube, residents):
    before = {pod["metadata"]["uid"] for pod in await tonnage.pods("agent")}

    async with arriving(kube):
        await tonnage.restart("daemonset/tonnage-agent")
        await tonnage.until_settled()

    assert before.isdisjoint(pod["metadata"]["uid"] for pod in await tonnage.pods("agent"))
    await residents.assert_undisturbed(kube)
    await tonnage.assert_healthy()


async def test_killing_the_agent_fails_no_pod(tonnage, kube, residents):
    async with arriving(kube):
        # Both, so that it does not matter which node the scheduler prefers.
        for pod in await tonnage.pods("agent"):
            await kill_between_pods(tonnage, pod)

        async def restarted():
            pods = await tonnage.pods("agent")
            return all(
                is_ready(pod) and pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods
            )

        await until("both agents to run again", restarted)
        await tonnage.until_settled()

    await residents.assert_undisturbed(kube)
    await tonnage.assert_healthy()


async def kill_between_pods(tonnage, agent):
    """Kills the agent at a moment when no pod is on its way into that node.

    A kubelet fails a pod whose plugin dies during its admission, which no plugin can prevent.
    """
    node = tonnage.cluster.nodes[agent["spec"]["nodeName"]]
    container = agent["status"]["containerStatuses"][0]["containerID"]

    async def killed():
        node.signal_container(container, "STOP")
        busy = LOCK in (await tonnage.node(node.name))["metadata"]["annotations"]
        node.signal_container(container, "CONT" if busy else "KILL")
        return not busy

    await until(f"a moment when {node.name} is not locked", killed)


async def test_binding_resumes_after_the_node_of_nats_is_lost(tonnage, cluster, kube, residents):
    [nats] = await tonnage.pods("nats")
    node = cluster.nodes[nats["spec"]["nodeName"]]

    async with arriving(kube):
        with node.lost():
            # Under a quota of their own: the pods on the lost node may be running, so they keep their share.
            async with arriving(kube):
                await tonnage.until_unreachable(node.name)

    await residents.assert_undisturbed(kube)
    await tonnage.assert_healthy()


async def test_a_pod_is_refitted_through_the_service(tonnage, cluster, kube):
    await assert_a_pod_is_refitted(cluster, kube)
    await tonnage.assert_healthy()
