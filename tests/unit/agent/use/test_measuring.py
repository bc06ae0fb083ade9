"""Each slice's use and idleness, from the driver and the cache files."""

import time

import pytest

from tests.support.cache_files import MIB, cache_bytes, process
from tests.unit.agent.builders import HOLDERS, UID, cards, container, pod
from tonnage_agent.cards.card_use import CardUse, ProcessUse

IDLE_CARD = CardUse(900 * MIB, 200 * MIB, cores=0, memory_bus=0, busy=False)


def busy_card(*processes, lists_all=True):
    return CardUse(900 * MIB, 200 * MIB, 60, 9, busy=True, processes=processes, lists_all=lists_all)


def working(uid, mib=300, cores=40):
    return ProcessUse(uid, mib * MIB, cores, busy=bool(cores))


async def used(node, *uids):
    samples = await node.round()
    return [(samples[uid].memory and samples[uid].memory // MIB, samples[uid].cores) for uid in uids]


async def test_without_the_driver_only_what_hami_core_records_is_known(node):
    capped, uncapped, silent = node.add(), node.add(cores=0), node.add()
    node.file(silent).unlink()

    assert await used(node, capped, uncapped, silent) == [(103, 5), (103, None), (None, None)]
    assert {use.pod for use in node.monitor.slices.take_report(time.monotonic())} == {capped, uncapped}


async def test_processes_are_added_up_by_pod_and_outrank_a_claim_of_less(node):
    uncapped, resting, silent = node.add(cores=0), node.add(), node.add()
    node.file(silent).unlink()
    node.driver = {"a": busy_card(working(uncapped), working(uncapped, 100, 20), working(resting, 50, 0))}

    assert await used(node, uncapped, resting, silent) == [(400, 60), (103, 0), (0, 0)]


async def test_the_only_holder_of_a_card_has_its_totals(node):
    node.file(whole := node.add(cores=100)).unlink()
    node.driver = {"a": busy_card(working(None), lists_all=False)}

    assert await used(node, whole) == [(700, 60)]


async def test_a_claim_cannot_exceed_the_slice(node):
    node.file(greedy := node.add()).write_bytes(cache_bytes("a", process((2**40, 2**60))))

    assert await used(node, greedy) == [(1000, 100)]


async def test_two_containers_of_a_pod_on_one_card_do_not_each_get_all_of_its_processes(node):
    node.pods[UID] = pod("a,NVIDIA,500,0:;a,NVIDIA,500,0:;", container("app"), container("two"))
    node.driver = {"a": busy_card(working(UID))}
    await node.round()

    assert [(s.memory, s.cores, s.computed) for s in node.monitor.slices.samples] == [(None, None, True)] * 2


async def test_a_killed_process_that_the_file_still_counts_uses_nothing(node):
    killed, other = node.add(), node.add()
    node.driver = {"a": busy_card(working(other))}
    assert await used(node, killed) == [(0, 0)]
    own = {
        s.name: s.value for s in node.series(old_names=False) if s.labels.get("pod") == f"pod-{killed[:8]}"
    }
    assert own["hami_vgpu_memory_buffer_bytes"] == 0

    # This process may be the container's, or an MPS server that holds its memory.
    node.driver = {"a": busy_card(working(other), working(None))}
    assert await used(node, killed) == [(103, 5)]
    node.driver = {"a": busy_card()}
    assert await used(node, killed) == [(103, 5)]


async def test_two_containers_of_a_pod_that_has_no_process_on_their_card_are_idle(node):
    node.pods[UID] = pod("a,NVIDIA,500,0:;a,NVIDIA,500,0:;", container("app"), container("two"))
    node.driver = {"a": CardUse(busy=False, lists_all=True)}

    assert await node.idle_pods() == {UID}


@pytest.mark.parametrize(("driver", "cores"), [({"a": busy_card(lists_all=False)}, None), ({}, 0)])
async def test_a_slice_that_is_seen_only_while_its_card_rests_is_not_said_to_use_nothing(node, driver, cores):
    node.add(cores=0), node.add(cores=0)
    for node.driver in ({"a": IDLE_CARD}, driver, {"a": IDLE_CARD}):
        await node.round()

    report = node.monitor.slices.take_report(time.monotonic())

    assert [(use.cores, use.peak_cores) for use in report] == [(cores, cores)] * 2


async def test_a_slice_is_idle_beside_a_busy_one_if_the_driver_explains_all_the_work(node):
    graphs, resting = node.add(), node.add()
    node.driver = {"a": busy_card(working(graphs), working(resting, cores=0))}

    assert await node.idle_pods() == {resting}


@pytest.mark.parametrize(
    "driver",
    [
        lambda _: {},
        lambda _: {"a": CardUse(900 * MIB)},
        lambda _: {"a": busy_card()},
        lambda _: {"a": busy_card(working(None), lists_all=False)},
        lambda other: {"a": busy_card(working(other), working("a pod without a slice"))},
    ],
    ids=["no answer", "no rates", "no samples", "no host pids", "a stranger computes"],
)
async def test_no_slice_is_idle_on_doubt(node, driver):
    resting, other = node.add(), node.add()
    node.driver = {"a": IDLE_CARD}
    assert await node.idle_pods() == {resting, other}

    node.driver = driver(other)
    assert await node.idle_pods() == set()


async def test_on_an_idle_card_a_recent_launch_or_a_damaged_file_still_counts(node):
    resting, damaged, _ = node.add(last_kernel=time.time() - 60), node.add(), node.add(last_kernel=2**40)
    node.file(damaged).write_bytes(b"")
    node.driver = {"a": CardUse(busy=False, lists_all=True)}

    assert await node.idle_pods() == {resting}


async def test_a_change_of_memory_or_a_gap_between_rounds_starts_the_count_again(node):
    uid, slices = node.add(), node.monitor.slices
    node.driver = {"a": IDLE_CARD}
    assert await node.idle_pods() == {uid}
    node.file(uid).write_bytes(cache_bytes("a", process((200, 0))))
    await node.round()
    assert slices.idle_seconds(time.monotonic() + 2000) == {uid: [0]}

    assert await node.idle_pods() == {uid}
    slices.add(slices.samples, {}, time.monotonic() + 2000)
    assert slices.idle_seconds(time.monotonic() + 2000) == {uid: [0]}


async def test_a_container_whose_launch_waits_in_a_pause_is_not_idle(node, monkeypatch):
    now = time.time()
    resting, _, urgent = node.add(last_kernel=now - 60), node.add(last_kernel=now + 5), node.add(priority=0)
    node.add(version="0")
    node.driver = {"a": busy_card(working(urgent))}
    await node.round()

    monkeypatch.setattr(time, "time", lambda: now + 600)
    assert await node.idle_pods() == {resting}


async def test_a_pod_is_idle_only_on_all_of_its_cards(node):
    node.add("ab")
    node.driver = {"a": IDLE_CARD, "b": busy_card()}

    assert await node.idle_pods() == set()


def test_only_containers_that_may_run_hold_slices_in_the_drivers_order():
    inits = [container("init"), container("sidecar", restartPolicy="Always")]
    devices = "a,NVIDIA,1,0:;a,NVIDIA,1,0:;b,NVIDIA,1,0:a,NVIDIA,1,0:;"

    def holders(*containers, devices=devices, **rest):
        read = HOLDERS.read(pod(devices, *containers, **rest), cards(a=0, b=0))
        return {holder.container: holder.cards for holder in read}

    assert holders(container(count=2), inits=inits) == {"init": ["a"], "sidecar": ["a"]}
    assert holders(container("one"), container(count=2), inits=inits[1:]) == (
        {"sidecar": ["a"], "one": ["a"], "app": ["a", "b"]}
    )
    assert holders(container(), devices="damaged") == {}


async def test_the_gauges_have_hamis_names_and_labels(node):
    uid = node.add("b", last_kernel=time.time() - 500)
    node.driver = {"b": busy_card(working(uid))}
    await node.round()
    card = {"device_index": "1", "device_uuid": "b", "device_type": "NVIDIA A30", "zone": "vGPU"}
    own = {"namespace": "ml", "pod": f"pod-{uid[:8]}", "container": "app", "vdevice_index": "0"}
    own |= {"device_uuid": "b", "zone": "vGPU"}
    old_card = {
        "nodeid": "n",
        "deviceidx": "1",
        "deviceuuid": "b",
        "devicetype": "NVIDIA A30",
        "zone": "vGPU",
    }
    old = {"podnamespace": "ml", "podname": own["pod"], "ctrname": "app", "vdeviceid": "0"}
    old |= {"deviceuuid": "b", "zone": "vGPU"}
    parts = {"context": 2, "module": 1, "data": 100, "offset": 197}
    elapsed = pytest.approx(700, abs=200)
    current = {
        "hami_host_gpu_memory_used_bytes": (card | {"node": "n"}, 900 * MIB),
        "hami_host_gpu_utilization_ratio": (card | {"node": "n"}, 60),
        "hami_host_gpu_memory_controller_utilization_ratio": (card, 9),
        "hami_vgpu_memory_used_bytes": (own, 300 * MIB),
        "hami_vgpu_memory_limit_bytes": (own, 1000 * MIB),
        "hami_vgpu_memory_context_bytes": (own, 2 * MIB),
        "hami_vgpu_memory_module_bytes": (own, MIB),
        "hami_vgpu_memory_buffer_bytes": (own, 100 * MIB),
        "hami_container_device_memory_bytes": (own, 300 * MIB),
        "hami_container_device_utilization_ratio": (own, 40),
        "hami_container_last_kernel_elapsed_seconds": (own, elapsed),
    }

    assert {s.name: (s.labels, s.value) for s in node.series(old_names=False)} == current
    assert {s.name: (s.labels, s.value) for s in node.series(old_names=True)} == current | {
        "HostGPUMemoryUsage": (old_card, 900 * MIB),
        "HostCoreUtilization": (old_card, 60),
        "vGPU_device_memory_usage_in_bytes": (old, 300 * MIB),
        "vGPU_device_memory_limit_in_bytes": (old, 1000 * MIB),
        "Device_memory_desc_of_container": (old | {k: str(v * MIB) for k, v in parts.items()}, 300 * MIB),
        "Device_utilization_desc_of_container": (old, 40),
        "Device_last_kernel_of_container": (old, elapsed),
    }


async def test_what_is_not_measured_has_no_series(node):
    node.file(node.add()).unlink()
    node.driver = {"a": CardUse()}
    await node.round()

    assert [series.name for series in node.series(old_names=False)] == ["hami_vgpu_memory_limit_bytes"]
