"""Tonnage at work, with every process started from its pod."""

import asyncio
import json

from tests.chart.api import HOME
from tests.chart.bus import ask, connected
from tests.chart.pods import fetch
from tests.chart.release import AGENT_NODE, FABRIC_NODES
from tests.e2e.agent.rig import ALLOCATED, Kubelet, slice_of
from tests.support.waiting import until
from tests.support.world import waiting_reason


async def test_a_burst_stops_at_the_quota_and_goes_on_when_it_is_raised(world):
    await world.add_node(cards=2)
    await world.set_quota(mem=6000)

    async def settled(running):
        pods = await world.pods()
        assert sum(pod["status"]["phase"] == "Running" for pod in pods) == running
        return sum("quota" in waiting_reason(pod).lower() for pod in pods) == 5 - running

    await asyncio.gather(*(world.add_pod(f"p{index}", mem=3000) for index in range(5)))
    await until(lambda: settled(2))
    assert (await world.accounts())[1] == (6000, 38)

    await world.set_quota(mem=12000)
    await until(lambda: settled(4))
    await world.until_ledger_equals_recount()
    await until(lambda: len(world.heard("claim.bound")) == 4)


async def test_a_pod_that_names_hamis_scheduler_runs(world):
    node = await world.add_node()
    await world.add_pod("p", mem=1000, scheduler="hami-scheduler")

    assert (await world.running("p"))["spec"]["nodeName"] == node


async def test_the_agent_has_a_container_refitted_and_gives_it_hami_core(release, world):
    old, new = world.card(AGENT_NODE, 0), world.card(AGENT_NODE, 1)
    kubelet = Kubelet(release.host / "plugins")
    await kubelet.start(wipe=False)
    try:
        await until(lambda: release.pod("agent").passes("readinessProbe"))
        await world.until_placeable(AGENT_NODE)
        spec = {"nodeSelector": {"kubernetes.io/hostname": AGENT_NODE}}
        await world.add_pod("p", mem=1000, annotations={"hami.io/numa-alignment": "strict"}, spec=spec)
        pod = await world.until_pod("p", lambda pod: "nodeName" in pod["spec"])
        if new in pod["metadata"]["annotations"][ALLOCATED]:
            old, new = new, old

        await kubelet.list_pods(pod)
        assert slice_of(await kubelet.allocate(f"{new}-0")) == (new, "1000m")
    finally:
        await kubelet.stop()

    library = release.host / "local" / "vgpu" / "libvgpu.so"
    assert kubelet.mounts[str(library)] == (str(library.resolve()), True)
    assert library.read_text() == "HAMi-core"
    await until(lambda: world.heard("claim.moved"))
    assert list((await world.claims())["p"]["cards"]) == [new]
    await world.until_unlocked(AGENT_NODE)


async def test_topology_labels_nodes_from_the_mounted_model(release):
    def leaves():
        labels = (release.api("GET", f"/api/v1/nodes/{name}")["metadata"]["labels"] for name in FABRIC_NODES)
        return [each.get("fabric.topograph.run/tier-0") for each in labels] == ["leaf-0", "leaf-0"]

    await until(leaves)
    async with connected(release, "operator") as operator:
        report = await ask(operator, "tonnage.topology.reconcile")

    assert (report["status"], report["unchanged"]) == (200, 2)


async def test_only_accounting_exports_the_cards(release, world):
    await world.add_node()

    exporters = [
        name
        for name, pods in release.pods.items()
        if name != "nats" and "hami_gpu_memory_limit_bytes{" in fetch(pods[0], "telemetry", "/metrics")
    ]

    assert exporters == ["accounting"]


async def test_leaders_hold_their_leases_in_the_releases_namespace(release):
    def held():
        leases = release.api("GET", HOME.replace("api/", "apis/coordination.k8s.io/") + "/leases")["items"]
        return [lease["metadata"]["name"] for lease in leases if lease["spec"].get("holderIdentity")]

    await until(
        lambda: held() == [f"tonnage-{name}" for name in ("accounting", "scheduler", "topology", "view")]
    )


async def test_the_three_servers_are_one_cluster_with_three_copies_of_each_stream(release):
    names = {pod.name for pod in release.pods["nats"]}
    for pod in release.pods["nats"]:
        routes = json.loads(fetch(pod, "monitor", "/routez"))["routes"]
        assert len({route["remote_id"] for route in routes}) == len(names) - 1

    async with connected(release, "accounting") as client:
        for stream in ("TONNAGE_JOURNAL", "TONNAGE_EVENTS"):
            cluster = (await ask(client, f"$JS.API.STREAM.INFO.{stream}"))["cluster"]
            assert {cluster["leader"], *(replica["name"] for replica in cluster["replicas"])} == names


def test_every_container_passes_its_liveness_probe(release):
    assert [
        pod.name for pods in release.pods.values() for pod in pods if not pod.passes("livenessProbe")
    ] == []
