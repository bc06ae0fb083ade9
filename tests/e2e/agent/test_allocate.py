import asyncio

import pytest

from tests.e2e.agent.rig import ALLOCATED, PHASE, TO_ALLOCATE, refusal, slice_of
from tests.support.proxy import apply_then_time_out, refuse
from tests.support.waiting import until
from tests.support.world import BY_HAND, LOCK, container
from tonnage.runtime.clock import timestamp

TWO = container("one", mem=1000), container("two", mem=2000)


async def test_a_container_gets_its_own_slice_whatever_the_kubelet_picked(rig):
    await rig.start()
    pod = await rig.bound("a", on=[2], mem=3000, cores=30)

    assert await rig.kubelet.prefer(list(rig.kubelet.devices)) == [rig.slot(2)]
    env = await rig.kubelet.allocate(rig.slot(0))

    assert env.pop("CUDA_DEVICE_MEMORY_SHARED_CACHE").startswith(f"{rig.vgpu}/")
    assert env == {
        "NVIDIA_VISIBLE_DEVICES": rig.cards[2],
        "CUDA_DEVICE_MEMORY_LIMIT_0": "3000m",
        "CUDA_DEVICE_SM_LIMIT": "30",
        "CUDA_DEVICE_SM_LIMIT_0": "30",
        "GPU_CORE_UTILIZATION_POLICY": "default",
        "CUDA_REDIRECT": f"{rig.vgpu}/libvgpu.so",
    }
    assert rig.kubelet.mounts == {
        f"{rig.vgpu}/libvgpu.so": (f"{rig.vgpu}/libvgpu.so", True),
        str(rig.vgpu): (f"{rig.vgpu}/containers/{pod['metadata']['uid']}_app", False),
        "/tmp/vgpulock": (f"{rig.folder}/locks", False),
        "/overrideEnv": (f"{rig.vgpu}/variables/{pod['metadata']['uid']}_app", True),
        "/etc/ld.so.preload": (f"{rig.vgpu}/ld.so.preload", True),
    }
    annotations = await rig.annotations("a")
    assert (annotations[TO_ALLOCATE], annotations[PHASE]) == (";", "success")
    assert await rig.world.lock(rig.node) is None


async def test_containers_are_served_in_order_and_the_last_one_unlocks(rig):
    await rig.start()
    inits = [container("plain", gpu=0), container("init", mem=500)]
    await rig.bound("a", container("idle", gpu=0), container("app", gpu=2, mem=2000), inits=inits, on=[0, 1])

    first = await rig.kubelet.allocate(rig.slot(3))
    assert first["CUDA_DEVICE_MEMORY_LIMIT_0"] == "500m"
    assert (await rig.annotations("a"))[PHASE] == "allocating"
    assert await rig.world.lock(rig.node)

    # The kubelet uses the init container's device again.
    second = await rig.kubelet.allocate(rig.slot(3), rig.slot(3, 1))
    assert sorted(second["NVIDIA_VISIBLE_DEVICES"].split(",")) == sorted(rig.cards[:2])
    assert second["CUDA_DEVICE_MEMORY_LIMIT_1"] == "2000m"
    assert rig.kubelet.mounts[str(rig.vgpu)][0].endswith("_app")
    assert await rig.world.lock(rig.node) is None


@pytest.mark.field("volcano-sh/devices#60")
async def test_pods_that_start_together_keep_their_own_slices(rig):
    await rig.start()
    sizes = {"big": 16000, "small": 600, "middling": 5000}
    for name, size in sizes.items():
        await rig.world.add_pod(name, mem=size)
    served = {}

    async def unserved():
        pods = await rig.world.pods()
        return [p for p in pods if "nodeName" in p["spec"] and p["metadata"]["name"] not in served]

    while len(served) < len(sizes):
        meta = (await until(unserved))[-1]["metadata"]
        card, served[meta["name"]] = slice_of(await rig.kubelet.allocate(rig.slot(0, len(served))))
        assert meta["annotations"][ALLOCATED].startswith(card)

    assert served == {name: f"{size}m" for name, size in sizes.items()}


async def test_it_serves_what_hamis_scheduler_writes(rig):
    await rig.start()
    pod = await rig.world.add_pod("a", container("idle", gpu=0), container(mem=700), scheduler=BY_HAND)
    # No empty segment, and no stamp beside the lock.
    devices = f"{rig.cards[1]},NVIDIA,700,0:;"
    meta = {"name": "a", "annotations": {ALLOCATED: devices, TO_ALLOCATE: devices, PHASE: "allocating"}}
    binding = {"metadata": meta, "target": {"name": rig.node}}
    await rig.world.kube.post(f"{rig.world.pods_path}/a/binding", binding, dict)
    await rig.world.annotate_node(rig.node, {LOCK: f"{timestamp()},{rig.world.namespace},a"})

    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[1], "700m")
    assert rig.kubelet.mounts[str(rig.vgpu)][0].endswith(f"{pod['metadata']['uid']}_app")
    assert await rig.world.lock(rig.node) is None


async def test_a_call_for_another_pod_leaves_the_locked_one_alone(rig):
    await rig.start()
    assert "no lock on node" in await refusal(rig.kubelet.allocate(rig.slot(0)))
    assert await rig.kubelet.prefer([rig.slot(0)]) == []

    await rig.bound("a", on=[1], mem=1000)
    assert "asks for 2 cards" in await refusal(rig.kubelet.allocate(rig.slot(0), rig.slot(1)))
    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[1], "1000m")


async def test_a_pod_that_is_being_deleted_is_not_served(rig):
    await rig.start()
    await rig.bound("a", mem=1000)
    await rig.world.delete("a", grace=60)

    assert "is being deleted" in await refusal(rig.kubelet.allocate(rig.slot(0)))


async def test_a_move_that_lands_just_before_the_patch_is_what_the_container_gets(rig):
    await rig.start()
    await rig.bound("a", on=[0], mem=1000)

    async def move_first(forward):
        await rig.move("a", 0, 3)
        return await forward()

    rig.proxy.on("PATCH", "/pods/a", move_first, times=1)

    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[3], "1000m")


@pytest.mark.parametrize("fault", [apply_then_time_out, refuse(504)], ids=["applied", "dropped"])
async def test_a_patch_without_a_reply_consumes_one_segment(rig, fault):
    await rig.start()
    await rig.bound("a", *TWO, on=[0])
    rule = rig.proxy.on("PATCH", "/pods/a", fault, times=1)

    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[0], "1000m")
    assert (await rule.hits[0]()).status == 409
    assert (await rig.annotations("a"))[TO_ALLOCATE] == f";{rig.cards[0]},NVIDIA,2000,0:;"
    assert slice_of(await rig.kubelet.allocate(rig.slot(0, 1))) == (rig.cards[0], "2000m")


async def test_a_patch_that_lands_during_its_own_retry_counts_once(rig):
    await rig.start()
    await rig.bound("a", *TWO, on=[0])
    lost = rig.proxy.on("PATCH", "/pods/a", refuse(504), times=1)

    async def overtaken(forward):
        await lost.hits[0]()
        return await forward()

    rig.proxy.on("PATCH", "/pods/a", overtaken, times=1)

    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[0], "1000m")
    assert (await rig.annotations("a"))[TO_ALLOCATE] == f";{rig.cards[0]},NVIDIA,2000,0:;"


async def test_a_segment_that_someone_else_consumed_is_not_served_again(rig):
    await rig.start()
    await rig.bound("a", on=[0], mem=1000)

    async def consume_first(forward):
        await rig.world.annotate("a", {TO_ALLOCATE: ";"})
        return await forward()

    rig.proxy.on("PATCH", "/pods/a", consume_first, times=1)

    assert "another plugin has served" in await refusal(rig.kubelet.allocate(rig.slot(0)))


async def test_the_next_pods_lock_is_not_cleared(rig):
    await rig.start()
    await rig.bound("a", mem=1000)
    reached, resume = asyncio.Event(), asyncio.Event()

    async def held_back(forward):
        reached.set()
        await resume.wait()
        return await forward()

    async def hand_over():
        await reached.wait()
        await rig.bound("b", mem=1000)
        resume.set()

    rig.proxy.on("PATCH", "/nodes/", held_back, times=1)
    # Accounting would otherwise clear the first lock before the agent had read it.
    with rig.world.paused("accounting"):
        allocation = asyncio.create_task(rig.kubelet.allocate(rig.slot(0)))
        await until(reached.is_set)
    await asyncio.gather(hand_over(), allocation)

    assert (await rig.world.lock(rig.node) or "").endswith(",b")


async def test_without_the_library_only_whole_cards_run(rig):
    (rig.vgpu / "libvgpu.so").unlink()
    await rig.start()
    await rig.bound("shared", on=[0], mem=1000)

    assert "libvgpu.so is missing" in await refusal(rig.kubelet.allocate(rig.slot(0)))
    assert (await rig.annotations("shared"))[PHASE] == "failed"
    assert await rig.world.lock(rig.node) is None
    await until(lambda: rig.world.kubernetes_events("AllocationFailed"))
    await until(lambda: rig.world.kubernetes_events("EnforcementMissing", "default"))

    await rig.bound("whole", on=[1])
    assert slice_of(await rig.kubelet.allocate(rig.slot(1))) == (rig.cards[1], "16000m")
    assert rig.kubelet.mounts == {}


async def test_a_card_lost_after_the_binding_is_not_served(rig):
    await rig.start(rescanSeconds=0.02)
    await rig.bound("a", on=[3], mem=1000)
    rig.list_cards(rig.cards[:3])
    await until(lambda: rig.kubelet.devices[rig.slot(3)].health == "Unhealthy")

    assert "is unhealthy" in await refusal(rig.kubelet.allocate(rig.slot(0)))
