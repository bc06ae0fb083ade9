"""Random pods on random clusters: the model must allow exactly the nodes that the real kube-scheduler does.

kube-scheduler shows an extender the nodes that pass its filters. This one notes them and refuses them all, so
that every pod meets the same cluster. The model is fed by the scheduler's own watch.
"""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from random import Random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec import Raw, convert

from tests.support.control_plane import control_plane
from tests.support.random_kubernetes import IGNORED, NIC, OVERHEAD, Dice
from tests.support.waiting import until
from tests.support.world import waiting_reason
from tonnage.model.full_objects import FullPod
from tonnage.scheduling.kubernetes import cluster_view, node_rules, pod_rules, volumes
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage_scheduler.cluster_watch import ClusterWatch

pytestmark = pytest.mark.own_cluster

SEEDS, NODES, RESIDENTS, PODS = range(12), 16, 30, 170
RESOURCES = "cpu", "memory", "ephemeral-storage", "hugepages-2Mi", NIC
REASONS = (
    *(node_rules.CORDONED, "untolerated taint", node_rules.NOT_SELECTED),
    *(node_rules.PORTS_TAKEN, node_rules.TOO_MANY_PODS, *(f"Insufficient {name}" for name in RESOURCES)),
    *(volumes.UNBOUND, "not found", volumes.OUT_OF_REACH, volumes.OTHER_ZONE, cluster_view.VOLUME_IN_USE),
    *(pod_rules.SKEWED, "missing required label", pod_rules.NO_AFFINITY),
    *(pod_rules.ANTI_AFFINITY, pod_rules.REPELLED),
)


@asynccontextmanager
async def recording_extender(offers):
    """Yields kube-scheduler's configuration."""

    async def refuse(request):
        asked = await request.json()
        offers[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
        return web.json_response({"NodeNames": []})

    app = web.Application()
    app.router.add_post("/filter", refuse)
    profile = {
        "plugins": {"postFilter": {"disabled": [{"name": "*"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"ignoredResources": [IGNORED]}}],
    }
    async with TestServer(app) as server:
        extender = {"urlPrefix": str(server.make_url("")), "filterVerb": "filter", "nodeCacheCapable": True}
        yield {"percentageOfNodesToScore": 100, "profiles": [profile], "extenders": [extender]}


async def post(kube, kind, manifest):
    namespace = manifest["metadata"].get("namespace")
    return await kube.post(f"/api/v1/{f'namespaces/{namespace}/' if namespace else ''}{kind}", manifest, dict)


async def add_resident(kube, dice, name):
    """Some are being deleted, have finished, or are being resized."""
    manifest, fate = dice.resident(name), dice.random.random()
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods/{name}"
    await post(kube, "pods", manifest)
    if fate < 0.15:
        await kube.delete(path, {"gracePeriodSeconds": 600})
    elif fate < 0.2:
        await kube.patch(f"{path}/status", {"status": {"phase": "Succeeded"}}, Raw)
    elif fate < 0.4:
        given = {"resources": {"requests": {"cpu": dice.pick("200m", "3")}}}
        given |= dice.maybe(0.5, allocatedResources={"memory": "6Gi"})
        pending = {
            "type": "PodResizePending",
            "status": "True",
            "reason": dice.pick("Infeasible", "Deferred"),
        }
        status = {"containerStatuses": [{"name": "app-0"} | given], "conditions": [pending]}
        await kube.patch(f"{path}/status", {"status": status}, Raw)


async def add_cluster(plane, dice):
    kube = plane.kube
    for namespace in dice.namespaces:
        await plane.add_namespace(dice.namespace(namespace))
        for claim, volume in dice.storage(namespace):
            await post(kube, "persistentvolumeclaims", claim)
            if volume:
                await post(kube, "persistentvolumes", volume)
    for name in dice.nodes:
        await post(kube, "nodes", dice.node(name))
    for number in range(RESIDENTS):
        await add_resident(kube, dice, f"resident-{number}")
    # A node that has gone leaves its pods behind.
    await kube.delete(f"/api/v1/nodes/{dice.nodes[0]}")
    await asyncio.gather(*[post(kube, "pods", dice.pod(f"pod-{number}")) for number in range(PODS)])


async def remove_cluster(kube, dice):
    paths = [f"/api/v1/namespaces/{namespace}/pods" for namespace in dice.namespaces]
    await asyncio.gather(*(kube.delete(path, {"gracePeriodSeconds": 0}) for path in paths))
    await kube.delete("/api/v1/nodes")


def compare(cluster, manifest, offered):
    """Returns the model's reasons, and "allowed" if some node has none."""
    pod = requirements_of_pod(convert(manifest, FullPod), [IGNORED])
    objections = {node: cluster.objection(pod, node) for node in cluster.nodes}
    allowed, theirs = {node for node in objections if objections[node] is None}, waiting_reason(manifest)
    story = f"{objections}\n{theirs}\n{manifest['metadata'].get('labels')}\n{manifest['spec']}"
    assert allowed == offered, story
    assert allowed <= cluster.eligible(pod)
    reasons = {
        reason for reason in REASONS if any(reason in text for text in filter(None, objections.values()))
    }
    # kube-scheduler has other words where a pod's affinity names its nodes.
    if "matchFields" not in str(manifest["spec"]):
        assert reasons == {reason for reason in REASONS if reason in theirs}, story
    return reasons | ({"allowed"} if allowed else set())


async def test_the_model_allows_the_same_nodes(tmp_path):
    offers, refused, seen = {}, set(), Counter()
    async with (
        control_plane(tmp_path / "plane") as plane,
        recording_extender(offers) as configuration,
        asyncio.TaskGroup() as tasks,
    ):
        heavy = {"metadata": {"name": "heavy"}, "handler": "heavy", "overhead": {"podFixed": OVERHEAD}}
        await plane.kube.post("/apis/node.k8s.io/v1/runtimeclasses", heavy, dict)
        watch = ClusterWatch(plane.kube, [IGNORED])
        watch.on_pod(lambda pod: pod.unschedulable and refused.add(pod.metadata.uid))
        watching = tasks.create_task(watch.run())

        for seed in SEEDS:
            nodes = [f"node-{number}" for number in range(NODES)]
            dice = Dice(Random(seed), nodes, [f"seed-{seed}-{letter}" for letter in "abc"])
            await add_cluster(plane, dice)
            async with plane.kube_scheduler(configuration):
                await until(lambda: len(refused) == seen["pods"] + PODS)
            waiting = await plane.kube.get("/api/v1/pods", dict, {"fieldSelector": "spec.nodeName="})
            for pod in waiting["items"]:
                seen.update(["pods", *compare(watch.cluster, pod, offers.get(pod["metadata"]["uid"], set()))])
            await remove_cluster(plane.kube, dice)
        watching.cancel()

    assert seen["pods"] >= 2000
    assert seen["allowed"] > seen["pods"] / 2
    assert [reason for reason in REASONS if seen[reason] < 10] == []
