"""A pod that starts only if the agent can reach the refit Service, trusts it, and is trusted by it."""

import json

from tests.cluster.harness.node import NUMA_OF_CARDS
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import bare_pod, new_namespace, pods_in, summary
from tests.support.recount import slices
from tonnage_cli.cluster import create


async def assert_a_pod_is_refitted(cluster, kube):
    namespace = await new_namespace(kube, "aligned")
    # The scheduler prefers the NUMA node with two cards, and the kubelet the one with the lower number.
    annotations = {"hami.io/gpu-scheduler-policy": "numa", "hami.io/numa-alignment": "strict"}
    await create(kube, bare_pod(namespace, "aligned", 500, script="true", annotations=annotations))

    async def ended():
        [pod] = await pods_in(kube, namespace)
        assert pod["status"]["phase"] in ("Succeeded", "Failed"), summary(pod)
        return pod

    pod = await until("the pod to end", ended)

    assert pod["status"]["phase"] == "Succeeded", summary(pod)
    near_card = cluster.nodes[pod["spec"]["nodeName"]].cards[NUMA_OF_CARDS.index(0)]
    assert slices(pod) == {"app": [(near_card, 500, 0)]}
    assert near_card in (await cluster.run("kubectl", "logs", f"--namespace={namespace}", "aligned")).stdout
    events = await cluster.run("tonnage", "events", f"--namespace={namespace}", "--output=json")
    assert "claim.moved" in [json.loads(line)["event"] for line in events.stdout.splitlines()]
