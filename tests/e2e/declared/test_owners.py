"""Jobs and StatefulSets that one annotation makes gangs, through the real kube-scheduler."""

import pytest

from tests.e2e.declared.parts import (
    GANG,
    SETTINGS,
    add_job,
    add_stateful_set,
    grow,
    until_event,
    until_obstacle,
)
from tests.support.gangs import LEAF, priority
from tests.support.rules import evicted, nodes_running, run, until_all_refused, until_count, worker
from tests.support.waiting import until

pytestmark = pytest.mark.stack(SETTINGS)
CLIQUE = "nvidia.com/gpu.clique"
IN_PAIRS = {"kueue.x-k8s.io/podset-slice-required-topology": CLIQUE, "kueue.x-k8s.io/podset-slice-size": "2"}
LOADING = {"annotations": {"tonnage.io/simulated-ready-seconds": "3600"}}


async def by_index(world, app, count):
    """The nodes of up to ten pods, in the order of the indexes in their names."""
    pods = await until_count(world, app, count)
    return [pod["spec"]["nodeName"] for pod in sorted(pods, key=lambda pod: pod["metadata"]["name"])]


async def test_a_job_starts_whole_in_rank_order_and_is_preempted_whole_after_a_takeover(world):
    first = [await world.add_node(labels={LEAF: "a"}) for _ in range(3)]
    await world.add_node(labels={LEAF: "b"})
    await add_job(world, "train", 4, on_job=GANG | {"kai.scheduler/topology-required-placement": LEAF})
    await until_obstacle(world, "train", f"has room for 3 of 4 members within one value of {LEAF}")
    assert await world.claims() == {}

    last = await grow(world, labels={LEAF: "a"})
    assert await by_index(world, "train", 4) == [*first, last]

    await world.restart("accounting")
    await run(world, "other")
    await world.add_pod("urgent", worker(), spec=await priority(world, 100) | {"nodeSelector": {LEAF: "a"}})
    await world.running("urgent")
    await until(lambda: len(evicted(world)) == 4)


async def test_each_segment_stays_in_one_domain_and_so_does_its_replacement(world):
    domains = {await world.add_node(labels={CLIQUE: name}): name for name in "aaab"}
    notes = IN_PAIRS | {"tonnage.io/preemptible": "false"}
    await add_stateful_set(world, "train", 4, policy="Parallel", annotations=notes)
    await until_obstacle(world, "train", "given their segments")
    assert await world.claims() == {}

    domains |= {await grow(world, labels={CLIQUE: "b"}): "b"}
    nodes = await by_index(world, "train", 4)
    assert [domains[node] for node in nodes] == list("aabb")

    await world.restart("scheduler")
    await world.kube.patch(f"/api/v1/nodes/{nodes[3]}", {"spec": {"unschedulable": True}}, dict)
    await world.kube.delete(f"{world.pods_path}/train-3")
    await until_all_refused(world, "train", 1)
    await world.waiting("train-3", "GangDomainMismatch")
    spare = await grow(world, labels={CLIQUE: "b"})
    assert await by_index(world, "train", 4) == [*nodes[:3], spare]


async def test_an_ordered_stateful_set_starts_only_with_room_for_all_which_is_then_kept(world):
    await world.add_node(cards=2)
    path = await add_stateful_set(world, "serve", 3, **LOADING)
    await until_obstacle(world, "serve", "has room for 2 of 3 members")
    assert await world.claims() == {}

    await grow(world)
    await world.running("serve-0")
    await world.add_pod("rival", worker())
    await until_obstacle(world, "rival", "kept for")
    await world.restart("scheduler")
    await until_obstacle(world, "rival", "kept for")
    assert list(await world.claims()) == ["serve-0"]
    assert "2 member(s) of gang serve" in await until_event(world, "GangRoomKept")

    await world.kube.patch(path, {"spec": {"replicas": 2}}, dict)
    await world.running("rival")
    assert not await world.kubernetes_events("GangBelowSize")


async def test_an_ordered_stateful_set_preempts_for_all_its_pods(world):
    nodes = [await world.add_node() for _ in range(3)]
    await add_job(world, "batch", 3)
    await until_count(world, "batch", 3)

    await add_stateful_set(world, "serve", 3, spec=await priority(world, 100))

    assert await nodes_running(world, "serve", 3) == nodes
    assert len(evicted(world)) == 3


async def test_a_gang_that_is_scaled_down_is_not_broken(world):
    await world.add_node(cards=5)
    path = await add_stateful_set(world, "serve", 3, policy="Parallel")
    await add_stateful_set(world, "broken", 2, policy="Parallel")
    await until_count(world, "serve", 3)
    await until_count(world, "broken", 2)

    await world.kube.patch(path, {"spec": {"replicas": 2}}, dict)
    await until_count(world, "serve", 2)
    await world.kube.patch(f"/api/v1/nodes/{world.nodes[0]}", {"spec": {"unschedulable": True}}, dict)
    await world.kube.delete(f"{world.pods_path}/broken-1")

    await until_event(world, "GangEvicted")
    reported = await world.kubernetes_events("GangBelowSize")
    assert {event["involvedObject"]["name"] for event in reported} == {"broken-0"}


async def test_a_faulty_annotation_on_the_owner_starts_nothing_until_it_is_mended(world):
    await world.add_node(cards=2)
    path = await add_job(world, "train", 2, on_job={"tonnage.io/gang": "yes"})

    assert "tonnage.io/gang must be true or false, not 'yes'" in await until_event(world, "GangInvalid")
    assert await world.claims() == {}

    await world.kube.patch(path, {"metadata": {"annotations": GANG}}, dict)
    await until_count(world, "train", 2)


async def test_pods_that_started_before_their_gang_was_declared_count_for_a_replacement(world):
    await world.add_node(cards=3)
    path = await add_stateful_set(world, "serve", 3, policy="Parallel", gang="false")
    old = {pod["metadata"]["uid"] for pod in await until_count(world, "serve", 3)}
    await world.kube.patch(path, {"metadata": {"annotations": GANG}}, dict)

    await world.kube.delete(f"{world.pods_path}/serve-1")

    async def replaced():
        return {pod["metadata"]["uid"] for pod in await until_count(world, "serve", 3)} - old

    await until(replaced)
    assert (await world.claims())["serve-1"]["gang"] == "serve"
