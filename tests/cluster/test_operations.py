"""What CI runs: an upgrade from the release, and then an operator's routine, with users at work throughout.

The tests run in order on one cluster, and each can also run alone.
"""

import json

import pytest

from tests.cluster.harness import images
from tests.cluster.harness.node import NUMA_OF_CARDS
from tests.cluster.harness.traffic import arriving
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import Residents, bare_pod, is_ready, new_namespace, pods_in, summary
from tests.support.recount import slices
from tests.support.world import LOCK
from tonnage_cli.cluster import create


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

    async def noticed():
        conditions = (await tonnage.node(node.name))["status"]["conditions"]
        return {each["type"]: each["status"] for each in conditions}["Ready"] == "Unknown"

    async with arriving(kube):
        with node.lost():
            await until(f"Kubernetes to notice that {node.name} is lost", noticed)
            # Under a quota of their own: the pods on the lost node may be running, so they keep their share.
            async with arriving(kube):
                pass

    await residents.assert_undisturbed(kube)
    await tonnage.assert_healthy()


async def test_a_pod_is_refitted_through_the_service(tonnage, cluster, kube):
    namespace = await new_namespace(kube, "aligned")
    # The scheduler prefers the NUMA node with two cards, and the kubelet the one with the lower number.
    annotations = {"hami.io/gpu-scheduler-policy": "numa", "hami.io/numa-alignment": "strict"}
    await create(kube, bare_pod(namespace, "aligned", 500, annotations=annotations))

    async def running():
        [pod] = await pods_in(kube, namespace)
        assert is_ready(pod), summary(pod)
        return pod

    pod = await until("the pod to run", running)

    near_card = cluster.nodes[pod["spec"]["nodeName"]].cards[NUMA_OF_CARDS.index(0)]
    assert slices(pod) == {"app": [(near_card, 500, 0)]}
    assert near_card in (await cluster.run("kubectl", "logs", f"--namespace={namespace}", "aligned")).stdout
    events = await cluster.run("tonnage", "events", f"--namespace={namespace}", "--output=json")
    assert "claim.moved" in [json.loads(line)["event"] for line in events.stdout.splitlines()]
    await tonnage.assert_healthy()
