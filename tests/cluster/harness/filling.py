"""Takes all the CPU that the nodes have left."""

from tests.cluster.harness import images
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import IDLE, is_ready, new_namespace, pods_in
from tonnage_cli.cluster import create


async def fill(tonnage, kube):
    """Leaves no CPU on any node. Returns the namespace of the pods that take it."""
    namespace = await new_namespace(kube, "full")
    for node in tonnage.cluster.nodes:
        selector = {"fieldSelector": f"spec.nodeName={node},status.phase=Running"}
        pods = (await kube.get("/api/v1/pods", dict, selector))["items"]
        amounts = [c["resources"]["requests"]["cpu"] for pod in pods for c in pod["spec"]["containers"]]
        free = millicores((await tonnage.node(node))["status"]["allocatable"]["cpu"]) - sum(
            map(millicores, amounts)
        )
        container = {"name": "app", "image": images.WORKLOAD, "command": ["sh", "-c", IDLE]}
        container["resources"] = {"requests": {"cpu": f"{free}m"}}
        spec = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": node}}
        metadata = {"namespace": namespace, "name": node}
        await create(kube, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    async def running():
        return all(map(is_ready, await pods_in(kube, namespace)))

    await until("the nodes to be full", running)
    return namespace


def millicores(text):
    return int(text[:-1]) if text.endswith("m") else 1000 * int(text)
