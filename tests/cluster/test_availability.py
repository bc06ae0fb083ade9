"""A lost node, drains, and upgrades with no room to spare. The times that it prints are those in the docs."""

import asyncio
import time
from contextlib import asynccontextmanager
from uuid import uuid4

from tests.cluster.harness.filling import fill
from tests.cluster.harness.traffic import arriving
from tests.cluster.harness.waiting import PATIENCE_SECONDS, until
from tests.cluster.harness.workloads import bare_pod, is_ready, new_namespace, pods_in
from tonnage.kube.client import KubeError
from tonnage_cli.cluster import create

SERVICES = "accounting", "admission", "refit", "scheduler", "topology", "view"


async def until_spread(tonnage):
    async def spread():
        for service in SERVICES:
            nodes = [pod["spec"]["nodeName"] for pod in await tonnage.pods(service) if is_ready(pod)]
            assert sorted(nodes) == sorted(tonnage.cluster.nodes), f"{service} is on {nodes}"
        return True

    await until("each service to run on both nodes", spread)
    await tonnage.until_settled()


@asynccontextmanager
async def creates_never_err(kube, namespace):
    """Sends two dry-run creates a second, none waiting for another."""
    errors, seconds = [], []

    async def probe():
        began, pod = time.monotonic(), bare_pod(namespace, "probe", 100)
        try:
            stored = await kube.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod, dict)
            assert stored["spec"]["schedulerName"] == "tonnage-scheduler"
        except KubeError as error:
            errors.append(str(error))
        seconds.append(time.monotonic() - began)

    async def send():
        while True:
            tasks.create_task(probe())
            await asyncio.sleep(0.5)

    async with asyncio.TaskGroup() as tasks:
        sender = tasks.create_task(send())
        yield
        sender.cancel()
    slow = sum(each > 2 for each in seconds)
    print(
        f"{len(seconds)} creates, {len(errors)} erred, {slow} took over 2 s, the slowest {max(seconds):.1f} s"
    )
    assert errors == []


async def drain(tonnage, node):
    flags = "--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={PATIENCE_SECONDS}s"
    await tonnage.kubectl("drain", node, *flags)


async def test_a_lost_node_fails_no_create_and_binding_resumes(tonnage, cluster, kube):
    await until_spread(tonnage)
    [old] = await tonnage.pods("nats")
    lost, namespace = old["spec"]["nodeName"], await new_namespace(kube, "survivors")
    [other] = cluster.nodes.keys() - {lost}

    async def marked():
        pods = await tonnage.pods("admission")
        return not any(is_ready(pod) for pod in pods if pod["spec"].get("nodeName") == lost)

    async def replaced():
        return any(pod["spec"].get("nodeName") == other for pod in await tonnage.pods("nats"))

    async def bound():
        return all(pod["spec"].get("nodeName") for pod in await pods_in(kube, namespace))

    async def noticed():
        conditions = (await tonnage.node(lost))["status"]["conditions"]
        return {each["type"]: each["status"] for each in conditions}["Ready"] == "Unknown"

    async def note(what, check):
        await until(what, check)
        print(f"{time.monotonic() - began:5.1f} s: {what}")

    async with creates_never_err(kube, namespace):
        with cluster.nodes[lost].lost():
            began = time.monotonic()
            await note("its admission pod is out of the Service", marked)
            await create(kube, bare_pod(namespace, "p", 1000, nodeSelector={"kubernetes.io/hostname": other}))
            await note("NATS has a pod on the other node", replaced)
            await note("a pod is bound", bound)
            await note("Kubernetes has noticed", noticed)
        await until_spread(tonnage)

    await kube.delete(f"/api/v1/namespaces/{namespace}/pods")
    assert "tonnage.io/unreachable" not in (await tonnage.node(lost))["metadata"]["labels"]
    async with arriving(kube):
        await tonnage.assert_healthy()


async def test_a_drain_fails_no_create_and_the_replicas_part_again(tonnage, kube):
    [nats] = await tonnage.pods("nats")

    async with creates_never_err(kube, await new_namespace(kube, "drain")):
        await drain(tonnage, nats["spec"]["nodeName"])
        async with arriving(kube):
            await tonnage.kubectl("uncordon", nats["spec"]["nodeName"])
            await until_spread(tonnage)

    await tonnage.assert_healthy()


async def upgrade_every_pod(tonnage, kube, values):
    before = {pod["metadata"]["uid"] for pod in await tonnage.pods()}
    async with creates_never_err(kube, await new_namespace(kube, "upgrade")):
        await tonnage.install(values | {"podLabels": {"revision": uuid4().hex}})
    assert before.isdisjoint(pod["metadata"]["uid"] for pod in await tonnage.pods())


async def test_an_upgrade_needs_no_spare_cpu_and_evicts_nobody(tonnage, cluster, kube):
    namespace = await fill(tonnage, kube)
    try:
        await upgrade_every_pod(tonnage, kube, {})

        assert [is_ready(pod) for pod in await pods_in(kube, namespace)] == [True] * len(cluster.nodes)
    finally:
        await kube.delete(f"/api/v1/namespaces/{namespace}/pods")
    await tonnage.assert_healthy()


async def test_an_upgrade_needs_no_spare_host_port_and_leaves_the_replicas_apart(tonnage, kube):
    values = {"admission.hostNetwork": True}
    await tonnage.install(values)

    await upgrade_every_pod(tonnage, kube, values)

    await until_spread(tonnage)


async def test_the_last_node_can_be_drained(tonnage, cluster):
    for node in cluster.nodes:
        await drain(tonnage, node)
    assert [pod for pod in await tonnage.pods("admission") if is_ready(pod)] == []

    await tonnage.kubectl("uncordon", *cluster.nodes)

    await tonnage.assert_healthy()
