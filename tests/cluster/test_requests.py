"""What the chart's containers use, against what they request. The table that it prints is in the docs."""

import asyncio
import re
import time

from tests.cluster.harness import chart
from tests.cluster.harness.node import CARD_MEMORY, NUMA_OF_CARDS
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import bare_pod, is_ready, new_namespace, pods_in
from tonnage_cli.cluster import create

IDLE_SECONDS = 60
BURST = 300
_SAMPLE = re.compile(
    rf'^(\w+)\{{container="(.+?)",namespace="{chart.NAMESPACE}",pod="(.+?)"\}} (\S+) (\d+)', re.M
)


async def sample(cluster):
    """By pod and container: CPU seconds with the time of that reading, and the working set in MiB."""
    cpu, memory = {}, {}
    for node in cluster.nodes:
        text = (
            await cluster.run("kubectl", "get", f"--raw=/api/v1/nodes/{node}/proxy/metrics/resource")
        ).stdout
        for metric, container, pod, value, milliseconds in _SAMPLE.findall(text):
            if metric == "container_cpu_usage_seconds_total":
                cpu[pod, container] = float(value), int(milliseconds) / 1000
            elif metric == "container_memory_working_set_bytes":
                memory[pod, container] = float(value) / 2**20
    return cpu, memory


async def sample_after(cluster, moment):
    """The kubelet's figures are up to 15 s old."""

    async def fresh():
        cpu, memory = await sample(cluster)
        return all(at > moment for _, at in cpu.values()) and (cpu, memory)

    return await until("fresh figures from the kubelets", fresh)


async def test_no_container_needs_more_memory_than_it_requests(tonnage, cluster, kube):
    namespace = await new_namespace(kube, "burst")
    start, _ = await sample_after(cluster, time.time())
    idle, idle_memory = await sample_after(cluster, time.time() + IDLE_SECONDS)

    for first in range(0, BURST, 30):
        pods = (bare_pod(namespace, f"p{number}", CARD_MEMORY) for number in range(first, first + 30))
        await asyncio.gather(*(create(kube, pod) for pod in pods))

    async def answered():
        pods = await pods_in(kube, namespace)
        cards = len(cluster.nodes) * len(NUMA_OF_CARDS)
        return all(pod["status"].get("conditions") for pod in pods) and sum(map(is_ready, pods)) == cards

    await until("every pod to run or be refused", answered)
    busy, busy_memory = await sample_after(cluster, time.time())

    print("\ncontainer: idle millicores, CPU seconds over the burst, idle MiB, MiB after the burst, requests")
    over = []
    for pod in await tonnage.pods():
        for container in pod["spec"]["containers"]:
            key, requests = (pod["metadata"]["name"], container["name"]), container["resources"]["requests"]
            rate = (idle[key][0] - start[key][0]) / (idle[key][1] - start[key][1])
            figures = 1000 * rate, busy[key][0] - idle[key][0], idle_memory[key], busy_memory[key]
            print(f"{container['name']}:", *(f"{each:.1f}" for each in figures), requests)
            if 0 < int(requests["memory"].removesuffix("Mi")) < busy_memory[key]:
                over.append(key)
    assert over == []
