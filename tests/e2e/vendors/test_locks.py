"""Pods of several vendors, and vendors whose lock names no pod or that have none."""

import asyncio
import json
import signal

import pytest

from tests.support.proxy import refuse
from tests.support.waiting import until
from tests.support.world import BY_HAND, LOCK, container, world_in
from tests.support.writers import writer_behind_a_proxy

BOTH = "tonnage.io/vendors.lock"
MLU = "cambricon.com/dsmlu.lock"
DCU = {"hygon.com/dcunum": 1, "hygon.com/dcumem": 1000, "hygon.com/dcucores": 10}
ONE_MLU = {"cambricon.com/vmlu": 1}
GCU = {"enflame.com/gcu": 1}


async def mixed_node(world, **options):
    resources = {"cambricon.com/mlu.smlu.vcore": 100, "cambricon.com/mlu.smlu.vmemory": 160, **ONE_MLU, **GCU}
    resources["hygon.com/dcunum"] = 10
    annotations = {"hami.io/node-dcu-register": "DCU-a,10,16000,100,DCU-K100,0,true:"}
    node = await world.add_node(resources=resources, annotations=annotations, **options)
    await world.until_placeable(node)
    return node


async def bound(world, node, name, **limits):
    assert await world.bind(await world.add_pod(name, container(**limits), scheduler=BY_HAND), node) == ""


@pytest.mark.field("HAMi-core#246")
async def test_pods_of_several_vendors_bind_once_and_every_plugin_serves_its_own(world):
    node = await mixed_node(world)

    await world.add_pod("all", container(mem=999, **DCU, **ONE_MLU, **GCU))
    await asyncio.gather(*(world.add_pod(f"p{n}", container(mem=1000 + n, **DCU)) for n in range(6)))

    for name, memory in {"all": 999, **{f"p{n}": 1000 + n for n in range(6)}}.items():
        given = json.loads(
            (await world.running(name))["metadata"]["annotations"]["tonnage.io/simulated-env"]
        )["app"]
        assert (given["CUDA_DEVICE_MEMORY_LIMIT_0"], given["DCU_VISIBLE_DEVICES"]) == (f"{memory}m", "DCU-a")
        assert ("MLU_VISIBLE_DEVICES" in given) == (name == "all")
    for key in (LOCK, BOTH, MLU):
        await world.until_unlocked(node, key)
    assert await world.kubernetes_events("BindingFailed") == []


@pytest.mark.parametrize("second_plugin", ["serves", "never comes"])
async def test_the_next_pod_waits_for_the_second_plugin_though_the_first_has_unlocked(world, second_plugin):
    node = await mixed_node(world, kubelet=False)
    await bound(world, node, "both", mem=100, **DCU)
    await world.annotate("both", {"hami.io/vgpu-devices-to-allocate": ";;", "hami.io/bind-phase": "success"})
    await world.annotate_node(node, {LOCK: None})

    queued = asyncio.create_task(bound(world, node, "next", gpu=0, **DCU))
    await until(lambda: [event for event in world.heard("claim.held") if event["pod"] == "next"])
    if second_plugin == "serves":
        await world.annotate("both", {"hami.io/dcu-devices-to-allocate": ";;"})

    await queued
    assert await world.lock(node, BOTH) is None
    why = "is past allocation" if second_plugin == "serves" else "have had their time"
    log = world.stack.log("accounting")
    await until(lambda: [line for line in log.read_text().splitlines() if node in line and why in line])


async def test_a_lock_holds_up_only_the_vendors_that_read_it(world):
    node = await mixed_node(world, kubelet=False)
    await bound(world, node, "nvidia", mem=100)

    await bound(world, node, "mlu", gpu=0, **ONE_MLU)
    await bound(world, node, "gcu", gpu=0, **GCU)

    assert (await world.lock(node)).endswith(",nvidia")
    assert "," not in await world.lock(node, MLU)


async def test_cambricons_lock_is_kept_from_other_pods_and_goes_with_its_own(world, faulty):
    node = await mixed_node(world, kubelet=False)
    share = ONE_MLU | {"cambricon.com/mlu.smlu.vcore": 10, "cambricon.com/mlu.smlu.vmemory": 10}
    await bound(world, node, "a", gpu=0, **share)
    lock = await world.lock(node, MLU)
    pod = await world.add_pod("b", container(gpu=0, **share), scheduler=BY_HAND)

    assert "has been locked for pod" in await world.bind(pod, node, faulty.url)
    assert await world.lock(node, MLU) == lock

    await world.delete("a")
    await world.until_unlocked(node, MLU)


async def binding_in_flight(world, faulty, node, limits):
    await world.hold(
        pod := await world.add_pod("p", container(gpu=0, **limits), scheduler=BY_HAND), node, faulty.url
    )
    stalled = faulty.on("POST", "/binding", lambda forward: asyncio.Future())
    bind = asyncio.create_task(world.bind(pod, node, faulty.url))
    await until(lambda: stalled.hits)
    faulty.child.process.kill()
    await asyncio.gather(bind, return_exceptions=True)
    return stalled.hits[0]


@pytest.mark.parametrize("limits", [GCU, ONE_MLU])
async def test_a_binding_in_flight_cannot_land_after_a_takeover(world, faulty, limits):
    deliver = await binding_in_flight(world, faulty, await mixed_node(world), limits)

    await world.restart("accounting", signal.SIGTERM)
    await world.add_pod("rival", container(gpu=0, **limits))
    await world.running("rival")

    assert (await deliver()).status == 409


async def test_a_pod_that_could_land_anywhere_holds_up_its_vendor_and_no_other(world, faulty, tmp_path):
    node = await mixed_node(world)
    async with writer_behind_a_proxy(world, tmp_path, ADMISSION__SCHEDULER_ALIASES=BY_HAND) as (
        proxy,
        promote,
    ):
        proxy.on("PATCH", "/pods/p$", refuse(500))
        deliver = await binding_in_flight(world, faulty, node, GCU)
        await promote()

        await world.add_pod("rival", container(gpu=0, **GCU))
        await world.add_pod("nvidia", mem=100)

        await world.running("nvidia")
        await world.waiting("rival", f"pending GCU pods, such as {world.namespace}/p, are being settled")
        async with world_in(world.stack) as other:
            await other.add_pod(
                "q", container(gpu=0, **GCU), spec={"nodeSelector": {"test": world.namespace}}
            )
            await other.waiting("q", "such as a pod of another namespace, are being settled")
        assert (await deliver()).status == 201
        await world.waiting("rival", "CardTimeSlicingExhausted")


async def test_a_pod_that_we_could_not_bind_holds_up_nobody(world, tmp_path):
    await mixed_node(world)
    await world.add_pod("theirs", container(gpu=0, **GCU), scheduler="another")
    await world.add_pod("gated", container(gpu=0, **GCU), spec={"schedulingGates": [{"name": "a.io/wait"}]})
    async with writer_behind_a_proxy(world, tmp_path) as (proxy, promote):
        proxy.on("PATCH", "/pods/(theirs|gated)$", refuse(403))
        await promote()

        await world.add_pod("ours", container(gpu=0, **GCU))

        await world.running("ours")


async def test_a_waiting_pod_with_no_room_for_an_annotation_holds_up_nobody_after_a_takeover(world):
    await mixed_node(world)
    nowhere = {"nodeSelector": {"test": "nowhere"}}
    stored = await world.add_pod("full", container(gpu=0, **GCU), spec=nowhere)
    taken = sum(len(key) + len(text) for key, text in stored["metadata"].get("annotations", {}).items())
    await world.annotate("full", {"pad": "x" * ((256 << 10) - taken - len("pad"))})

    await world.restart("accounting")
    await world.add_pod("other", container(gpu=0, **GCU))

    await world.running("other")
    assert (await world.pod("full"))["status"]["message"].startswith("tonnage.io/settled")
