"""PodGroups and Kueue's pod groups, through the real kube-scheduler."""

import pytest

from tests.e2e.declared.parts import (
    PLUGINS,
    SETTINGS,
    VOLCANO,
    add_job,
    cardless,
    grow,
    until_event,
    until_obstacle,
)
from tests.support.gangs import GROUP, LEAF, explain, nodes_of
from tests.support.rules import HOST, near, nodes_running, run, until_count, worker

pytestmark = pytest.mark.stack(SETTINGS)
IN_VOLCANO = {"scheduling.k8s.io/group-name": "train"}


async def test_the_label_counts_only_once_its_crd_is_installed_and_its_group_may_come_last(world, kinds):
    await world.add_node(cards=3)
    await run(world, "before", labels={GROUP: "train"})
    await world.delete("before")

    await kinds.install(PLUGINS)
    await add_job(world, "train", 4, labels={GROUP: "train"})
    await until_obstacle(world, "train", "for PodGroup train to be made")
    await kinds.add_pod_group(PLUGINS, "train", minMember=4)
    await until_obstacle(world, "train", "has room for 3 of 4 members")
    assert await world.claims() == {}

    await grow(world)
    await until_count(world, "train", 4)
    assert {claim["gangSize"] for claim in (await world.claims()).values()} == {4}


async def test_a_pod_whose_group_never_comes_runs_alone_with_a_warning(world, kinds):
    await world.add_node()
    await kinds.install(PLUGINS)
    await world.add_pod("lost", worker(), labels={GROUP: "train"})
    await world.waiting("lost", "for PodGroup train to be made")
    assert "PodGroup train" in (await explain(world, "lost"))["message"]

    await world.running("lost")

    assert "PodGroup train was not made within 60 s" in await until_event(world, "PodGroupMissing")


async def test_a_faulty_group_is_named_and_harms_no_other(world, kinds):
    await world.add_node(cards=4)
    await kinds.install(PLUGINS)
    await kinds.add_pod_group(PLUGINS, "bad", minMember="two")
    await kinds.add_pod_group(PLUGINS, "good", minMember=2)
    await add_job(world, "bad", 2, labels={GROUP: "bad"})
    await add_job(world, "good", 2, labels={GROUP: "good"})

    await until_count(world, "good", 2)
    assert "spec.minMember" in await until_event(world, "GangInvalid")
    assert {claim["gang"] for claim in (await world.claims()).values()} == {"good"}

    await world.kube.patch(f"{kinds.path(PLUGINS)}/bad", {"spec": {"minMember": 2}}, dict)
    await until_count(world, "bad", 2)


async def test_workers_wait_for_a_launcher_that_needs_no_tonnage(world, kinds):
    await world.add_node(cards=2, cpu="4")
    await kinds.install(VOLCANO)
    await kinds.add_pod_group(VOLCANO, "train", minMember=3)
    as_volcano = {"annotations": IN_VOLCANO, "spec": {"schedulerName": "volcano"}}
    await add_job(world, "launcher", 1, cardless(cpu=8), **as_volcano)
    await add_job(world, "workers", 2, **as_volcano)
    await until_obstacle(world, "train", "which asks for no card, to get a node")
    assert await world.claims() == {}

    with world.paused("scheduler"):
        await grow(world, cards=0, cpu="8")
        await until_count(world, "launcher", 1)

    await until_count(world, "workers", 2)


async def test_a_launcher_that_follows_its_workers_must_fit_beside_them(world, kinds):
    await world.add_node(cards=2, cpu="3")
    await kinds.install(PLUGINS)
    await kinds.add_pod_group(PLUGINS, "train", minMember=3)
    await add_job(
        world, "launcher", 1, cardless(cpu=2), labels={GROUP: "train"}, spec=near({"app": "workers"}, HOST)
    )
    await add_job(world, "workers", 2, labels={GROUP: "train"})
    await until_obstacle(world, "train", "has no node for member launcher")
    assert await world.claims() == {}

    await world.kube.patch(
        f"/api/v1/nodes/{world.nodes[0]}/status", {"status": {"allocatable": {"cpu": "4"}}}, dict
    )

    await until_count(world, "launcher", 1)


async def test_a_member_with_no_card_that_has_succeeded_still_counts(world, kinds):
    await world.add_node(cards=2)
    await kinds.install(PLUGINS)
    await kinds.add_pod_group(PLUGINS, "train", minMember=3)
    await add_job(world, "setup", 1, cardless(), labels={GROUP: "train"})
    [setup] = await until_count(world, "setup", 1)
    status = f"{world.pods_path}/{setup['metadata']['name']}/status"
    await world.kube.patch(status, {"status": {"phase": "Succeeded"}}, dict)

    await add_job(world, "workers", 2, labels={GROUP: "train"})

    await until_count(world, "workers", 2)


async def test_each_task_gets_its_minimum_within_the_tier(world, kinds):
    await world.add_node(cards=2, labels={LEAF: "small"})
    large = await world.add_node(cards=3, labels={LEAF: "large"})
    await kinds.install(VOLCANO)
    topology = {"mode": "hard", "highestTierAllowed": 1}
    await kinds.add_pod_group(
        VOLCANO, "train", minMember=3, minTaskMember={"ps": 2}, networkTopology=topology
    )
    await add_job(world, "workers", 3, annotations=IN_VOLCANO | {"volcano.sh/task-spec": "worker"})
    await until_obstacle(world, "train", "has 0 of the 2 members that its task ps needs")

    await add_job(world, "ps", 2, annotations=IN_VOLCANO | {"volcano.sh/task-spec": "ps"})

    assert await nodes_running(world, "ps", 2) == [large] * 2
    assert await nodes_running(world, "workers", 1) == [large]


async def test_a_kueue_group_waits_for_its_last_gate(world):
    await world.add_node(cards=2)
    marks = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "train"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }
    await world.add_pod("free", worker(), **marks)
    await world.add_pod(
        "gated", worker(), spec={"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}, **marks
    )
    await world.waiting("free", "has 1 of its 2 members")
    assert await world.claims() == {}

    await world.kube.patch(f"{world.pods_path}/gated", {"spec": {"schedulingGates": None}}, dict)

    await nodes_of(world, ["free", "gated"])


async def test_kais_annotations_are_slices(world):
    node = await world.add_node(memory=16_000)
    for name, note in ("half", {"gpu-fraction": "0.5"}), ("some", {"gpu-memory": "3000"}):
        await add_job(world, name, 1, cardless(), annotations=note, spec={"schedulerName": "kai-scheduler"})

    await world.until_accounts(({world.card(node): (2, 11_000, 0)}, (11_000, 69)))


async def test_a_replacement_keeps_to_a_topology_that_only_the_leader_states(world, kinds):
    home = await world.add_node(cards=2, labels={LEAF: "a"})
    await kinds.install(PLUGINS)
    await kinds.add_pod_group(PLUGINS, "train", minMember=2)
    marks = {"labels": {GROUP: "train"}}
    notes = {"tonnage.io/required-topology": LEAF, "tonnage.io/preemptible": "false"}
    await world.add_pod("leader", worker(), annotations=notes, **marks)
    await world.add_pod("worker", worker(), **marks)
    await nodes_of(world, ["leader", "worker"])
    await world.add_node(labels={LEAF: "b"})
    await world.kube.patch(f"/api/v1/nodes/{home}", {"spec": {"unschedulable": True}}, dict)
    await world.delete("worker")

    await world.add_pod("replacement", worker(), **marks)

    await world.waiting("replacement", "GangDomainMismatch")


async def test_a_gang_with_fewer_pods_than_its_pod_group_says_is_left_running(world, kinds):
    await world.add_node(cards=4)
    await kinds.install(PLUGINS)
    for gang in "smaller", "broken":
        await kinds.add_pod_group(PLUGINS, gang, minMember=2)
        await nodes_of(
            world,
            [
                (await world.add_pod(f"{gang}-{n}", worker(), labels={GROUP: gang}))["metadata"]["name"]
                for n in range(2)
            ],
        )

    await world.delete("smaller-1")
    await world.delete("broken-1")
    await world.add_pod("broken-2", worker(cards=5), labels={GROUP: "broken"})

    await until_event(world, "GangEvicted")
    reported = await world.kubernetes_events("GangBelowSize")
    assert {event["involvedObject"]["name"] for event in reported} == {"broken-0"}
