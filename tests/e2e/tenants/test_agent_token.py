"""What whoever has the token of one node's agent can change."""

import pytest

from tests.support.tenant import client_with
from tests.support.world import container
from tonnage.kube.client import Rejected

HOME = "/api/v1/namespaces/tonnage"
ELSEWHERE, OTHER_FIELD = "only the node that its token names", "only its own annotations and label"


async def token_on(world, node):
    """With no node, a token that is bound to nothing."""
    spec = {}
    if node:
        pod = {"serviceAccountName": "tonnage-agent", "nodeName": node, "containers": [container(gpu=0)]}
        await world.kube.post(f"{HOME}/pods", {"metadata": {"name": node}, "spec": pod}, dict)
        spec = {"boundObjectRef": {"kind": "Pod", "apiVersion": "v1", "name": node}}
    made = await world.kube.post(f"{HOME}/serviceaccounts/tonnage-agent/token", {"spec": spec}, dict)
    return made["status"]["token"]


def annotating(key, value="x"):
    return {"metadata": {"annotations": {key: value}}}


async def test_it_changes_only_its_own_keys_on_its_own_node_and_pods(world):
    own, other = await world.add_node(kubelet=False), await world.add_node(kubelet=False)
    for name, node in (("here", own), ("there", other), ("waiting", "")):
        await world.add_pod(name, gpu=0, spec={"nodeName": node, "schedulerName": "none"})
    node, pod = f"/api/v1/nodes/{own}", f"{world.pods_path}/here"
    phase, score = annotating("hami.io/bind-phase"), annotating("hami.io/node-nvidia-score", "[]")
    refused = [
        (f"/api/v1/nodes/{other}", score, ELSEWHERE),
        (f"{world.pods_path}/there", phase, ELSEWHERE),
        (f"{world.pods_path}/waiting", phase, ELSEWHERE),
        (node, {"spec": {"unschedulable": True}}, OTHER_FIELD),
        (node, {"metadata": {"labels": {"test": None}}}, OTHER_FIELD),
        (node, annotating("hami.io/device-cordon"), OTHER_FIELD),
        (pod, annotating("hami.io/vgpu-devices-allocated"), OTHER_FIELD),
        (pod, {"metadata": {"labels": {"app": "mine"}}}, OTHER_FIELD),
        (pod, {"metadata": {"finalizers": ["example.com/hold"]}}, OTHER_FIELD),
        (pod, {"spec": {"activeDeadlineSeconds": 1}}, OTHER_FIELD),
    ]
    allowed = [
        (node, score),
        (node, annotating("deleted.tonnage.io/1")),
        (node, {"metadata": {"labels": {"tonnage.io/served": "true"}}}),
        (node, annotating("tonnage.io/agent-report")),
        (node, {"metadata": {"labels": {"tonnage.io/agent-runtime-class": "nvidia"}}}),
        (pod, phase),
        (pod, annotating("tonnage.io/idle-since")),
        (pod, annotating("hami.io/vgpu-devices-to-allocate")),
    ]

    async with client_with(world.stack, await token_on(world, own)) as agent:
        for path, patch, message in refused:
            with pytest.raises(Rejected, match=message):
                await agent.patch(path, patch, dict)
        for path, patch in allowed:
            await agent.patch(f"{path}?dryRun=All", patch, dict)
    async with client_with(world.stack, await token_on(world, None)) as unbound:
        with pytest.raises(Rejected, match=ELSEWHERE):
            await unbound.patch(node, score, dict)
    await world.kube.delete(f"{HOME}/pods/{own}", {"gracePeriodSeconds": 0})
