"""Gangs that fit an idle cluster start, whatever Kubernetes' rules their members have."""

import asyncio

import pytest

from tests.support.gangs import LEAF, member_of, nodes_of
from tests.support.rules import (
    HOST,
    add_job,
    apart,
    near,
    nodes_running,
    pods_of,
    until_all_refused,
    until_count,
    until_listed,
    worker,
)
from tests.support.stacks import GANGS_AND_PREEMPTION
from tests.support.waiting import until
from tests.support.world import LOCK

pytestmark = pytest.mark.stack(GANGS_AND_PREEMPTION)
RACK = "example.com/rack"


async def add_groups(world, key, sizes, **rest):
    return [
        sorted([await world.add_node(labels={key: f"g{number}"}, **rest) for _ in range(size)])
        for number, size in enumerate(sizes)
    ]


async def succeed(world, pods):
    for pod in pods:
        path = f"{world.pods_path}/{pod['metadata']['name']}/status"
        await world.kube.patch(path, {"status": {"phase": "Succeeded"}}, dict)


async def test_one_member_to_a_node_within_one_leaf(world):
    leaves = await add_groups(world, LEAF, [2, 2, 4, 2, 2], cards=8)

    await add_job(world, "train", 4, worker(2), spec=apart({"app": "train"}), required=LEAF)

    assert await nodes_running(world, "train", 4) == leaves[2]


async def test_members_that_must_share_a_rack_with_each_other(world):
    racks = await add_groups(world, RACK, [2, 2, 2, 4, 2, 2, 2], cards=2)

    await add_job(world, "train", 4, worker(2), spec=near({"app": "train"}, RACK))

    assert await nodes_running(world, "train", 4) == racks[3]


async def test_workers_that_must_share_their_leaders_rack(world):
    racks = await add_groups(world, RACK, [1, 3, 2])
    await add_job(world, "workers", 2, worker(), gang=("train", 3), spec=near({"app": "leader"}, RACK))
    await until_all_refused(world, "workers", 2)

    await add_job(world, "leader", 1, worker(), gang=("train", 3))

    assert (
        sorted(await nodes_running(world, "leader", 1) + await nodes_running(world, "workers", 2)) == racks[1]
    )


async def test_members_that_must_be_spread_over_racks(world):
    racks = await add_groups(world, RACK, [1, 1, 1], cards=4)
    rule = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "train"}}}]

    await add_job(world, "train", 6, worker(), spec={"topologySpreadConstraints": spread})

    assert await nodes_running(world, "train", 6) == sorted(2 * [node for [node] in racks])


async def test_nine_slices_that_fill_three_cards_exactly(world):
    await world.add_node(cards=3, memory=24_000)
    sizes = 11_000, 7000, 6000, 10_000, 9000, 5000, 8200, 8000, 7800

    for size in sizes:
        await world.add_pod(f"m{size}", worker(mem=size), **member_of("train", 9))

    await nodes_of(world, [f"m{size}" for size in sizes])


async def test_a_gang_whose_members_name_many_cards(world):
    nodes = [await world.add_node(cards=8, slots=16, cpu="200") for _ in range(8)]
    cards = [world.card(node, index) for node in nodes for index in range(8)]
    named = ",".join([*cards, *(f"GPU-{number:036}" for number in range(192))])
    marks = member_of("train", 128)
    marks["annotations"]["nvidia.com/use-gpuuuid"] = named

    for number in range(128):
        await world.add_pod(f"m{number}", worker(mem=8000), **marks)

    await until(lambda: len(world.heard("claim.bound")) == 128, 120)


async def test_a_jobs_last_pods_run_after_its_first_have_all_succeeded(world):
    await world.add_node(cards=4)
    await add_job(world, "train", 4, worker(), completions=6)
    first = await until_count(world, "train", 4)

    with world.paused("scheduler"):
        await succeed(world, first)
        await until_count(world, "train", 2, "Pending")

    await until_count(world, "train", 2)


async def test_a_second_job_of_the_same_gang_name_is_a_gang_of_its_own(world):
    await world.add_node(cards=4)
    await add_job(world, "first", 4, worker(), gang=("train", 4))
    *done, last = await until_count(world, "first", 4)
    await succeed(world, done)

    await add_job(world, "second", 4, worker(), gang=("train", 4))
    await until_all_refused(world, "second", 4)
    assert await pods_of(world, "second", "Running") == []

    await succeed(world, [last])
    await until_count(world, "second", 4)


async def test_two_jobs_that_wait_under_one_gang_name_are_not_mixed(world):
    """The two oldest pods are one of each."""
    for name in ("first", "second"):
        await add_job(world, name, 1, worker(), gang=("train", 2), completions=2)
        await until_count(world, name, 1, "Pending")
    for name in ("first", "second"):
        path = f"/apis/batch/v1/namespaces/{world.namespace}/jobs/{name}"
        await world.kube.patch(path, {"spec": {"parallelism": 2}}, dict)
        await until_count(world, name, 2, "Pending")

    await world.add_node(cards=3)

    await until_count(world, "first", 2)
    assert await pods_of(world, "second", "Running") == []


async def test_a_gang_keeps_off_a_node_whose_lock_stays(world):
    locked = await world.add_node(cards=2, kubelet=False)
    await world.add_pod("unserved", worker(mem=1000), spec={"nodeSelector": {HOST: locked}})
    await until(lambda: world.lock(locked, LOCK))
    other = await world.add_node(cards=2)

    await add_job(world, "train", 2, worker(mem=1000))

    assert await nodes_running(world, "train", 2) == [other, other]


async def test_two_jobs_that_are_made_together_under_one_gang_name_are_not_mixed(world):
    """The Job controller makes one pod, then two, then the last, so neither Job is whole at first."""
    await world.add_node(cards=6)

    await asyncio.gather(*(add_job(world, name, 4, worker(), gang=("train", 4)) for name in ("one", "two")))

    async def running():
        counts = sorted([len(await pods_of(world, name, "Running")) for name in ("one", "two")])
        return sum(counts) >= 4 and counts

    assert await until(running) == [0, 4]
    await until(lambda: world.kubernetes_events("FilteringFailed"))
    assert len(await world.claims()) == 4


async def test_a_leaders_job_that_comes_after_its_workers_is_of_their_gang(world):
    await add_job(world, "workers", 3, worker(), gang=("train", 3))
    await until_count(world, "workers", 3, "Pending")
    await add_job(world, "leader", 1, worker(), gang=("train", 3))
    await until_listed(world, "train", lambda work: work["pods"] == 4)

    await world.add_node(cards=4)

    await until_count(world, "leader", 1)
    await until_count(world, "workers", 3)


async def test_a_job_that_can_never_fit_does_not_hold_up_another_of_its_gangs_name(world):
    await world.add_node(cards=2)
    await add_job(world, "first", 2, worker(4), gang=("train", 2))
    await until_count(world, "first", 2, "Pending")

    await add_job(world, "second", 2, worker(), gang=("train", 2))

    await until_count(world, "second", 2)
