"""Who is paused, who is limited and who bursts."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from tests.support.cache_files import cache_bytes, feedback_in, process
from tests.support.waiting import until
from tests.unit.agent.builders import UID, container, pod
from tonnage.model.objects import PodStatus
from tonnage_agent.cards.card_use import CardUse, ProcessUse

LAUNCHING = {"recent_kernel": 2}
FOR_EVER = {"last_kernel": 2**40}


async def told(node, *uids):
    await node.round()
    return [feedback_in(node.file(uid)) for uid in uids]


def computing(*pods):
    return CardUse(busy=True, processes=tuple(ProcessUse(pod, busy=True) for pod in pods), lists_all=True)


@pytest.mark.parametrize(
    ("containers", "expected"),
    [
        ([("a", None, True)], ["bursting"]),
        ([("a", None, True), ("a", 1, True), ("a", 1, False)], ["limited"] * 3),
        ([("a", 1, True), ("a", 1, False)], ["bursting"] * 2),
        ([("a", 1, True), ("b", 0, True)], ["bursting"] * 2),
        ([("a", None, True), ("a", 0, True)], ["paused", "bursting"]),
        ([("a", 1, True), ("a", 0, False)], ["bursting"] * 2),
        ([("ab", 2**31 - 1, False), ("b", 5, True), ("b", 5, True)], ["paused", "limited", "limited"]),
    ],
)
async def test_the_rules_are_hamis(node, containers, expected):
    uids = [node.add(on, priority=priority, recent_kernel=2 * busy) for on, priority, busy in containers]

    assert await told(node, *uids) == expected


async def test_a_pause_ends_once_the_urgent_container_has_stopped_launching(node):
    patient, _ = node.add(), node.add(priority=0, **LAUNCHING)

    assert [await told(node, patient) for _ in range(2)] == [["paused"], ["bursting"]]


async def test_a_bursting_container_is_seen_by_its_last_kernel_or_by_the_driver(node):
    one, other = node.add(switch=0, last_kernel=time.time()), node.add(switch=0, last_kernel=time.time())
    assert await told(node, one, other) == ["limited"] * 2

    # These replay graphs, of which HAMi-core records nothing.
    one, other = node.add("b", switch=0), node.add("b", switch=0)
    node.driver = {"b": computing(one, other)}
    assert await told(node, one, other) == ["limited"] * 2


async def test_a_container_cannot_give_itself_a_priority_or_a_card(node):
    here, there = node.add("a"), node.add("b")
    liar = node.add("a", spec={"env": [{"name": "CUDA_TASK_PRIORITY", "value": "0"}]})
    node.file(liar).write_bytes(cache_bytes("ab", process((1, 1), (9, 9)), priority=0, **LAUNCHING))
    urgent = node.add("a", priority=0)
    assert await told(node, here, there) == ["bursting"] * 2

    node.file(urgent).write_bytes(cache_bytes("ab", process((1, 1), (9, 9)), **LAUNCHING))
    assert await told(node, here, there) == ["paused", "bursting"]
    assert [s.holder.pod.uid for s in node.monitor.slices.samples if s.grant.card == "b"] == [there]


@pytest.mark.parametrize("priority", [0, 1])
async def test_a_claim_to_compute_counts_for_nothing_against_the_driver(node, priority):
    honest, _ = node.add(), node.add(priority=priority, **LAUNCHING, **FOR_EVER)
    node.driver = {"a": computing(honest)}

    assert await told(node, honest) == ["bursting"]


def sidecar_and_app(node, sidecar_priority, **app_cache):
    """Add a pod with two containers on card `a`, where the driver shows the pod computing."""
    sidecar = container("sidecar", restartPolicy="Always")
    sidecar["resources"]["limits"]["nvidia.com/priority"] = sidecar_priority
    node.pods[UID] = pod("a,NVIDIA,500,30:;a,NVIDIA,500,30:;", container(), inits=[sidecar])
    node.driver = {"a": computing(UID)}
    for file, cache in ((node.file(UID, "sidecar"), {}), (node.file(UID), app_cache)):
        file.parent.mkdir(parents=True)
        file.write_bytes(cache_bytes("a", process((100, 5)), **cache))


@pytest.mark.parametrize("sidecar_priority", [0, 1])
async def test_a_container_is_not_held_back_by_its_own_work_in_a_resting_sidecars_name(
    node, sidecar_priority
):
    sidecar_and_app(node, sidecar_priority, **FOR_EVER)

    assert await told(node, UID) == ["bursting"]


async def test_a_pod_that_computes_competes_even_if_none_of_its_containers_says_so(node):
    sidecar_and_app(node, 0)

    assert await told(node, node.add()) == ["paused"]


async def test_a_container_whose_pod_is_unknown_is_released(node):
    gone, _ = node.add(), node.add(priority=0, **FOR_EVER)
    assert await told(node, gone) == ["paused"]

    del node.pods[gone]
    assert await told(node, gone) == ["limited"]


async def test_a_pod_that_has_ended_pauses_nobody(node):
    patient, urgent = node.add(), node.add(priority=0, **FOR_EVER)
    node.pods[urgent] = replace(node.pods[urgent], status=PodStatus("Succeeded"))

    assert await told(node, patient) == ["bursting"]


async def test_without_feedback_nothing_is_written(node):
    node.start(feedback=False)
    patient, urgent = node.add(), node.add(priority=0, **LAUNCHING)

    assert await told(node, patient, urgent) == ["limited"] * 2
    assert not (await node.round())[urgent].launched


async def test_an_agent_without_feedback_undoes_what_was_left_while_it_stood_by(node):
    node.start(feedback=False)
    file = node.file(node.add(recent_kernel=-1, switch=0))

    running = asyncio.create_task(node.monitor.run())
    try:
        await until(lambda: node.monitor.slices.samples)
        assert feedback_in(file) == "limited"
    finally:
        running.cancel()
        await asyncio.wait([running])


async def paused_and_bursting(node):
    files = node.file(node.add()), node.file(node.add(priority=0, **FOR_EVER))
    await until(lambda: list(map(feedback_in, files)) == ["paused", "bursting"])
    return files


async def test_a_stop_releases_every_container(node, running):
    files = await paused_and_bursting(node)

    running.cancel()
    await asyncio.wait([running])

    assert list(map(feedback_in, files)) == ["limited"] * 2


async def test_a_fault_in_a_round_releases_every_container_and_ends_nothing(node, running):
    files = await paused_and_bursting(node)

    node.driver = None
    await until(lambda: list(map(feedback_in, files)) == ["limited"] * 2)
    assert node.series(old_names=False) == []

    node.driver = {}
    await until(lambda: feedback_in(files[0]) == "paused")
