"""The stand-in kubelets, which here ask refit to move some containers before they allocate."""

import asyncio
from contextlib import suppress
from uuid import uuid4

import aiohttp

from tests.chaos.cluster import NODES
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import NAMESPACE
from tonnage_cli.simulation.kubelet import Kubelet
from tonnage_cli.simulation.nodes import card_id
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.plugin import PluginSpec
from tonnage_cli.simulation.runner import PodRunner

# On a pod: the index of the card to move its first container to.
MOVE_TO = "chaos/move-to"


class _Refitting(PodRunner):
    def __init__(self, cluster, tokens):
        specs = [vendor.spec for vendor in Vendors(cluster.settings) if vendor.spec.name == "NVIDIA"]
        super().__init__(
            cluster.kube, [PluginSpec(s.count_resource, s.name, s.to_allocate_key, s.lock) for s in specs]
        )
        self._cluster, self._tokens = cluster, tokens

    async def _admit(self, pod):
        if MOVE_TO in pod.metadata.annotations and not await self._refit(pod):
            # Refit's patch may be on its way. The agent's own Allocate patch stops it as this does.
            await self._kube.patch(pod.path, {"metadata": {"annotations": {"chaos/late": uuid4().hex}}}, Pod)
        return await super()._admit(pod)

    async def _refit(self, pod):
        meta, node = pod.metadata, pod.spec.node_name
        body = {"podUID": meta.uid, "podNamespace": meta.namespace, "podName": meta.name, "nodeName": node}
        body |= {
            "deviceType": "NVIDIA",
            "allowedDeviceUUIDs": [card_id(node, int(meta.annotations[MOVE_TO]))],
        }
        url = f"{self._cluster.ports.url('refit', 'https')}/refit"
        headers = {"Authorization": f"Bearer {self._tokens[node]}"}
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(2), self._cluster.http.post(url, json=body, headers=headers) as answer:
                return (await answer.json())["succeeded"]
        return False


async def run_kubelets(cluster):
    tokens = {node: await _agent_token(cluster.kube, node) for node in NODES}
    async with asyncio.TaskGroup() as tasks:
        kubelet = Kubelet(cluster.kube, _Refitting(cluster, tokens), tasks)
        tasks.create_task(kubelet.follow_nodes())
        tasks.create_task(kubelet.follow_pods())


async def _agent_token(kube, node):
    home, account = f"/api/v1/namespaces/{NAMESPACE}", "tonnage-agent"
    spec = {"serviceAccountName": account, "nodeName": node, "containers": [{"name": "c", "image": "none"}]}
    await kube.post(f"{home}/pods", {"metadata": {"name": node}, "spec": spec}, dict)
    request = {"spec": {"boundObjectRef": {"kind": "Pod", "apiVersion": "v1", "name": node}}}
    return (await kube.post(f"{home}/serviceaccounts/{account}/token", request, dict))["status"]["token"]
