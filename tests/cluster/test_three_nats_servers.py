"""`nats.replicas: 3`, whose servers find each other through cluster DNS."""

from collections import Counter

import pytest

from tests.cluster.harness.traffic import arriving


@pytest.fixture
async def tonnage(installation):
    await installation.install({"nats.replicas": 3})
    return installation


async def test_restarting_them_in_turn_fails_no_pod_and_keeps_the_events(tonnage, cluster, kube):
    async with arriving(kube) as traffic:
        events = "tonnage", "events", f"--namespace={traffic.namespace}", "--tail=10000", "--output=json"
        before = (await cluster.run(*events)).stdout
        await tonnage.restart("statefulset/tonnage-nats")

    assert "claim.bound" in before
    assert (await cluster.run(*events)).stdout.startswith(before)
    await tonnage.assert_healthy()


async def test_two_carry_on_when_the_node_of_the_third_is_lost(tonnage, cluster, kube):
    servers = Counter(pod["spec"]["nodeName"] for pod in await tonnage.pods("nats"))
    [lost] = [node for node, count in servers.items() if count == 1]

    async with arriving(kube):
        with cluster.nodes[lost].lost():
            await tonnage.until_unreachable(lost)
            async with arriving(kube):
                pass

    await tonnage.assert_healthy()
