"""Reported faults that no other test plays out. The rest carry the same marker where they are."""

import asyncio
import json
import os
import signal

import pytest

from tests.support.recount import slices
from tests.support.replicas import replica
from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tests.support.writers import writer_behind_a_proxy
from tonnage.kube.client import KubeError
from tonnage_cli.simulation.nodes import REGISTER


@pytest.mark.field("HAMi#2783")
async def test_cores_up_to_100_are_granted_as_asked(world):
    await world.add_node(cards=3)

    for cores in (0, 50, 100):
        await world.add_pod(f"p{cores}", mem=100, cores=cores)

        assert slices(await world.running(f"p{cores}"))["app"][0][2] == cores


@pytest.mark.field("HAMi#2767")
async def test_a_misspelt_default_policy_stops_start_up_with_the_valid_names(world):
    async with replica(world.stack, "scheduler", ready=False, SCHEDULER__GPU_POLICY="pack") as child:
        assert await asyncio.to_thread(child.process.wait, 30) != 0

    assert "'pack'; the valid names are binpack, spread" in child.log.read_text()


@pytest.mark.field("HAMi#991")
@pytest.mark.parametrize("asking", [{1}, {0, 2}])
async def test_five_containers_of_which_some_ask(world, asking):
    card = world.card(await world.add_node())
    apps = [container(f"c{n}", mem=1000 + n) if n in asking else container(f"c{n}", gpu=0) for n in range(5)]

    await world.add_pod("p", *apps)

    expected = {f"c{n}": [(card, 1000 + n, 0)] if n in asking else [] for n in range(5)}
    assert slices(await world.running("p")) == expected


@pytest.mark.field("HAMi#2563")
async def test_a_sidecar_that_exits_stays_charged(world):
    node = await world.add_node(kubelet=False)
    inits = [container("side", mem=6000, sidecar=True)]
    assert (
        await world.bind(await world.add_pod("p", container(mem=8000), inits=inits, scheduler=BY_HAND), node)
        == ""
    )
    exited = {"name": "side", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
    exited["state"] = {"terminated": {"exitCode": 0}}
    status = {"startTime": "2026-01-01T00:00:00Z", "initContainerStatuses": [exited]}
    await world.kube.patch(f"{world.pods_path}/p/status", {"status": status}, dict)
    await world.until_unlocked(node)

    await world.add_pod("next", mem=4000)

    await world.waiting("next", "most free on a card: 2000 MiB")


@pytest.mark.field("HAMi#2138")
async def test_a_privileged_pod_without_cards_passes_untouched(world):
    pod = await world.add_pod("p", container(gpu=0) | {"securityContext": {"privileged": True}})

    assert pod["spec"]["schedulerName"] == "default-scheduler"
    assert "env" not in pod["spec"]["containers"][0]


@pytest.mark.field("HAMi#693")
async def test_without_the_webhook_a_gpu_pod_is_refused_and_a_cpu_pod_is_not(world):
    await world.add_node()
    with world.paused("admission"):
        await world.add_pod("cpu", gpu=0)
        await world.running("cpu")
        with pytest.raises(KubeError):
            await world.kube.post(f"{world.pods_path}?timeout=1s", world.manifest("gpu", mem=100), dict)

    await world.add_pod("gpu", mem=100)

    assert slices(await world.running("gpu")) == {"app": [(world.card(world.nodes[0]), 100, 0)]}


@pytest.mark.field("HAMi#2997")
async def test_the_tighter_quota_outlasts_the_looser_and_a_restart(world):
    await world.add_node()
    await world.set_quota("tight", mem=1000)
    await world.set_quota("loose", mem=5000)
    await world.kube.delete(f"/api/v1/namespaces/{world.namespace}/resourcequotas/loose")
    await world.add_pod("before", mem=3000)
    await world.waiting("before", "quota tight allows only 1000 in total")

    await world.restart("accounting", signal.SIGTERM)

    await world.add_pod("after", mem=3000)
    await world.waiting("after", "quota tight allows only 1000 in total")
    assert await world.claims() == {}


@pytest.mark.field("HAMi#2468")
async def test_a_whole_card_is_weighed_at_its_real_size(world):
    memory = "cambricon.com/mlu.smlu.vmemory"
    await world.add_node(
        resources={"cambricon.com/vmlu": 100, "cambricon.com/mlu.smlu.vcore": 100, memory: 160}
    )
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {f"limits.{memory}": "100"}}}
    await world.kube.post(f"/api/v1/namespaces/{world.namespace}/resourcequotas", quota, dict)
    await until(world.limits)

    await world.add_pod("p", container(gpu=0, **{"cambricon.com/vmlu": 1}))

    await world.waiting("p", f"needs 40960 of {memory}, but quota q allows only 25600 in total")
    assert await world.claims() == {}


@pytest.mark.field("HAMi#1839")
async def test_a_node_comes_back_after_a_reboot_whatever_its_handshake_says(world):
    node = await world.add_node()
    path = f"/api/v1/nodes/{node}"
    await world.annotate_node(node, {"hami.io/node-handshake": "Deleted_2026-01-01 00:00:00"})
    await world.kube.patch(f"{path}/status", {"status": {"allocatable": {"nvidia.com/gpu": "0"}}}, dict)

    async def down():
        return not (await world.query(node=node))["nodes"][0]["inventory"]["cards"][0]["healthy"]

    await until(down)
    await world.add_pod("p", mem=100)
    await world.waiting("p", "CardNotHealth")

    await world.kube.patch(f"{path}/status", {"status": {"allocatable": {"nvidia.com/gpu": "10"}}}, dict)

    await world.running("p")


@pytest.mark.field("HAMi#1899")
async def test_a_node_that_has_long_been_silent_stays(world):
    await world.add_node(annotations={"hami.io/node-handshake": "Requesting_2020-01-01 00:00:00"})

    await world.add_pod("p", mem=100)

    await world.running("p")


@pytest.mark.field("HAMi#1074", "HAMi#2403")
async def test_mig_takes_an_exact_size_and_two_instances_of_one_card(world):
    ones = {"name": "1g.5gb", "memoryMB": 5120, "core": 15, "sliceCount": 1}
    ones["placements"] = [{"start": start, "size": 1} for start in range(7)]
    card = {"id": "GPU-a", "count": 7, "devmem": 40960, "devcore": 100, "type": "NVIDIA A100", "health": True}
    await world.add_node(annotations={REGISTER: json.dumps([card | {"mode": "mig", "migProfiles": [ones]}])})
    starts = {}

    for name, limits in {"exact": {"mem": 5120}, "pair": {"gpu": 2, "mem": 4000}}.items():
        await world.add_pod(name, **limits)
        pod = await world.running(name)
        assert set(slices(pod)["app"]) == {("GPU-a", 5120, 15)}
        instances = json.loads(pod["metadata"]["annotations"]["hami.io/vgpu-mig-allocations"])
        starts[name] = [(each["profile"], each["placement"]["start"]) for each in instances]

    assert starts == {"exact": [("1g.5gb", 6)], "pair": [("1g.5gb", 5), ("1g.5gb", 4)]}


@pytest.mark.field("HAMi#1954", "HAMi#2911")
async def test_a_writer_that_leads_again_serves_only_after_a_new_sync(world, tmp_path):
    await world.add_node(cards=4)
    await world.set_quota(mem=10_000)
    other = world.stack.log("accounting")
    async with writer_behind_a_proxy(world, tmp_path) as (proxy, promote):
        await promote()
        first, start = proxy.child, len(other.read_text())
        await asyncio.gather(*(world.add_pod(f"p{n}", mem=1000) for n in range(8)))
        first.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.gather(*(world.add_pod(f"p{n}", mem=1000) for n in range(8, 16)))
            await until(lambda: "ledger opened" in other.read_text()[start:])
        finally:
            first.process.send_signal(signal.SIGCONT)
        await until(lambda: "starting again" in first.log.read_text())
        go_on = asyncio.Event()

        async def stall(forward):
            await go_on.wait()
            return await forward()

        listing = proxy.on("GET", r"/api/v1/pods\?(?!.*watch)", stall)
        os.kill(world.pid("accounting"), signal.SIGTERM)
        await until(lambda: listing.hits)

        assert await world.status_of(f"{proxy.url}/readyz") == 503
        assert await world.request("tonnage.accounting.query", {}) == {}
        await world.add_pod("admitted-meanwhile", mem=1000)
        go_on.set()

        async def running():
            return sum(pod["status"]["phase"] == "Running" for pod in await world.pods()) == 10

        await until(running)
        cards = await world.until_ledger_equals_recount()
        assert sum(memory for _, memory, _ in cards.values()) == 10_000
