"""Preemption by pods and gangs, for cards and CPU together, evicts no more than it must."""

import signal

import pytest

from tests.support.gangs import LEAF, member_of, priority
from tests.support.rules import (
    HOST,
    add_job,
    apart,
    evicted,
    nodes_running,
    pods_of,
    run,
    until_all_refused,
    until_count,
    until_kept,
    worker,
)
from tests.support.stacks import GANGS_AND_PREEMPTION
from tests.support.waiting import until
from tests.support.workloads import add_replicas
from tests.support.world import HOLD, container
from tonnage.kube.client import Rejected

pytestmark = pytest.mark.stack(GANGS_AND_PREEMPTION)


@pytest.fixture
async def urgent(world):
    return await priority(world, 1000)


async def until_evicted(world, count):
    await until(lambda: len(world.heard("pod.preempted")) >= count)
    return evicted(world)


async def test_victims_that_fill_the_cpus_as_well_as_the_cards(world, urgent):
    await world.add_node(cards=4, cpu="32")
    for number in range(4):
        await run(world, f"low-{number}", worker(cpu=7))

    await run(world, "urgent", worker(4, cpu=8), spec=urgent)

    assert len(await until_evicted(world, 4)) == 4


async def test_a_victim_that_holds_no_card(world, urgent):
    await world.add_node(cpu="8")
    await run(world, "batch", container(gpu=0, cpu=6))
    await run(world, "small", container(gpu=0, cpu=1))

    await run(world, "urgent", worker(cpu=4), spec=urgent)

    assert sorted(pod["metadata"]["name"] for pod in await world.pods()) == ["small", "urgent"]


async def test_a_gang_that_fills_the_cpus_is_a_victim(world, urgent):
    for _ in range(2):
        await world.add_node(cards=8, cpu="48")
    await add_job(world, "train", 2, worker(8, cpu=34))
    await until_count(world, "train", 2)

    await run(world, "urgent", worker(8, cpu=34), spec=urgent)

    assert len(await until_evicted(world, 2)) == 2
    assert await pods_of(world, "train", "Running") == []


async def test_a_gang_preempts_within_its_required_topology(world, urgent):
    nodes = [await world.add_node(cards=2, labels={LEAF: leaf}) for leaf in "aabb"]
    for name, node, cards in (("one", 0, 1), ("two", 2, 1), ("three", 3, 1)):
        await run(world, name, worker(cards), spec={"nodeSelector": {HOST: nodes[node]}})

    await add_job(world, "train", 2, worker(2), spec=urgent, required=LEAF)

    assert await nodes_running(world, "train", 2) == nodes[:2]
    assert await until_evicted(world, 1) == ["one"]


async def test_replicas_that_shun_each_other_evict_one_pod_each(world, urgent):
    for _ in range(3):
        await world.add_node(cards=4)
    await add_replicas(world, "low", 12, worker())
    await until_count(world, "low", 12)

    await add_replicas(world, "web", 3, worker(), spec=urgent | apart({"app": "web"}))

    assert await nodes_running(world, "web", 3) == world.nodes
    assert len(await until_evicted(world, 3)) == 3


async def test_a_gangs_surplus_goes_before_the_gang(world, urgent):
    await world.add_node(cards=6)
    await add_job(world, "train", 6, worker(), gang=("train", 2))
    await until_count(world, "train", 6)

    await run(world, "urgent", worker(), spec=urgent)

    assert len(await until_evicted(world, 1)) == 1
    await until_count(world, "train", 5)


async def test_the_cost_is_the_cards_lost(world, urgent):
    for _ in range(3):
        await world.add_node(cards=8)
    await add_job(world, "train", 3, worker(8))
    await until_count(world, "train", 3)
    await world.add_node(cards=4)
    for number in range(4):
        await run(world, f"low-{number}", worker())

    await run(world, "urgent", worker(4), spec=urgent)

    assert await until_evicted(world, 4) == [f"low-{number}" for number in range(4)]


async def test_a_pod_that_will_take_a_day_to_end_is_not_waited_for(world, urgent):
    await world.add_node(cards=2)
    await run(world, "lingering", worker(), annotations={HOLD: "terminating"})
    await run(world, "quick", worker())
    await world.delete("lingering", grace=86_400)

    await run(world, "urgent", worker(), spec=urgent)

    assert await until_evicted(world, 1) == ["quick"]


async def test_a_pod_that_says_so_is_never_a_victim(world, urgent):
    await world.add_node(cards=2)
    await run(world, "protected", worker(), annotations={"tonnage.io/preemptible": "false"})
    await run(world, "dearer", worker(), spec=await priority(world, 5))

    await run(world, "urgent", worker(), spec=urgent)

    assert await until_evicted(world, 1) == ["dearer"]


async def test_a_pod_whose_binding_is_rejected_evicts_for_one_round(world, urgent):
    node = await world.add_node()
    await add_replicas(world, "low", 1, worker())
    await until_count(world, "low", 1)
    group, meta = "/apis/admissionregistration.k8s.io/v1", {"name": world.namespace}
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    allowed = f"request.namespace != '{world.namespace}' || request.name != 'doomed'"
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed}]}
    binding = {"policyName": world.namespace, "validationActions": ["Deny"]}
    for kind, spec in (
        ("validatingadmissionpolicies", policy),
        ("validatingadmissionpolicybindings", binding),
    ):
        await world.kube.post(f"{group}/{kind}", {"metadata": meta, "spec": spec}, dict)
        world.controllers.append(f"{group}/{kind}/{world.namespace}")

    async def in_force():
        probe = {"metadata": {"name": "doomed"}, "target": {"name": node}}
        with pytest.raises(Rejected) as refusal:
            await world.kube.post(f"{world.pods_path}/doomed/binding?dryRun=All", probe, dict)
        return "ValidatingAdmissionPolicy" in str(refusal.value)

    await until(in_force)
    await world.add_pod("doomed", worker(), spec=urgent)

    await world.until_pod(
        "doomed", lambda pod: "tonnage.io/preempt-after" in pod["metadata"].get("annotations", {})
    )
    await until_count(world, "low", 1)
    await world.waiting("doomed", "CardInsufficientMemory")
    # This one's turn comes later, so the doomed pod has had every chance.
    other = {"nodeSelector": {HOST: await world.add_node(memory=4000)}}
    await run(world, "bait", worker(mem=4000), spec=other)
    await run(world, "witness", worker(mem=4000), spec=other | await priority(world, 5))
    assert len(await until_evicted(world, 2)) == 2


async def test_the_eviction_of_a_gang_is_finished_after_a_restart(world, urgent):
    for _ in range(3):
        await world.add_node(cards=8)
    await add_job(world, "train", 24, worker())
    members = {pod["metadata"]["uid"] for pod in await until_count(world, "train", 24)}

    await world.add_pod("urgent", worker(), spec=urgent)
    await until(lambda: world.heard("claim.released"))
    await world.restart("scheduler", signal.SIGTERM)

    async def all_gone():
        return members.isdisjoint(pod["metadata"]["uid"] for pod in await pods_of(world, "train", "Running"))

    await until(all_gone)
    await world.running("urgent")


@pytest.mark.parametrize("size", [1, 2])
async def test_a_preemptor_takes_room_that_comes_free_while_its_victim_lingers(world, urgent, size):
    _, other = await world.add_node(cards=2), await world.add_node(cards=2)
    await run(world, "peer", worker(2), spec=urgent | {"nodeSelector": {HOST: other}})
    await run(world, "low", worker(2), annotations={HOLD: "terminating"})
    marks = member_of("urgent", size, labels={"app": "urgent"}) if size > 1 else {"labels": {"app": "urgent"}}
    for number in range(size):
        await world.add_pod(f"urgent-{number}", worker(2 // size), spec=urgent, **marks)
    await until_evicted(world, 1)
    await world.add_pod("later", worker(2))

    await world.delete("peer")

    assert await nodes_running(world, "urgent", size) == [other] * size


async def test_a_more_urgent_pod_inherits_the_victim_of_an_earlier_preemptor(world, urgent):
    await world.add_node()
    await run(world, "low", annotations={HOLD: "terminating"})
    await world.add_pod("middle", worker(), spec=await priority(world, 5))
    await until_evicted(world, 1)
    await world.add_pod("urgent", worker(), spec=urgent)

    async def is_called_off():
        return "middle" not in await world.claims()

    await until(is_called_off)
    await world.annotate("low", {HOLD: None})

    await world.running("urgent")
    assert "middle" not in evicted(world)


async def test_a_pod_under_a_budget_does_not_backfill(world, urgent):
    await world.add_node(cards=2)
    await run(world, "peer", spec=urgent)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    path = f"/apis/policy/v1/namespaces/{world.namespace}/poddisruptionbudgets"
    await world.kube.post(path, {"metadata": {"name": "web"}, "spec": budget}, dict)
    await world.add_pod("large", worker(2), spec=urgent)
    await until_kept(world, "large")

    await add_replicas(world, "web", 1, worker())
    await until_all_refused(world, "web", 1)
    await run(world, "batch")
    await world.delete("peer")

    await world.running("large")
    assert await until_evicted(world, 1) == ["batch"]
