"""A waiting pod says why, starts when it can, and costs nobody else their place."""

import asyncio
import subprocess

import pytest

from tests.support.replicas import replica
from tests.support.tenant import exempt
from tests.support.waiting import until
from tests.support.world import BY_HAND, HOLD, container


async def test_describe_says_what_was_asked_and_what_was_free(world):
    for name, used in (("a", 12_000), ("b", 13_000)):
        await world.add_node()
        await world.add_pod(name, mem=used, cores=30)
        await world.running(name)
    await world.add_pod("p", mem=6000, cores=10)
    command = [world.stack.bin / "kubectl", "--kubeconfig", world.stack.kubeconfig, "-n", world.namespace]
    expected = (
        "2 CardInsufficientMemory on 1 of 1 card (container app asked for 1 card with 6000 MiB and 10 cores; "
        "most free on a card: 4000 MiB, 70 cores, 9 slots)"
    )

    async def described():
        text = await asyncio.to_thread(subprocess.check_output, [*command, "describe", "pod", "p"], text=True)
        assert expected in text, text
        assert "FilteringFailed" in text
        return True

    await until(described)


@pytest.mark.field("HAMi#1368")
async def test_a_terminating_pod_keeps_its_card_until_it_is_gone(world):
    await world.add_node()
    await world.add_pod("a", annotations={HOLD: "terminating"})
    await world.running("a")
    await world.delete("a", grace=600)
    await world.add_pod("b")
    await world.waiting("b", "CardInsufficientMemory")

    await world.annotate("a", {HOLD: None})

    await world.running("b")


async def test_a_pod_starts_when_another_ends(world):
    await world.add_node()
    await world.add_pod("a")
    await world.running("a")
    await world.add_pod("b")
    await world.waiting("b", "CardInsufficientMemory")

    await world.kube.patch(f"{world.pods_path}/a/status", {"status": {"phase": "Succeeded"}}, dict)

    await world.running("b")


async def test_a_pod_starts_when_a_hold_expires_which_kube_scheduler_cannot_see(world):
    node = await world.add_node()
    async with replica(world.stack, "scheduler", SCHEDULER__HOLD_SECONDS=4, SCHEDULER__NAME="other") as other:
        await world.hold(await world.add_pod("a", scheduler=BY_HAND), node, other.url)
        # Before the replica stops, which can take as long as the hold lasts.
        await world.add_pod("b")
        await world.waiting("b", "CardInsufficientMemory")

    await world.running("b")

    assert [event["message"] for event in world.heard("claim.released")] == ["the hold expired"]


async def test_a_pod_starts_when_a_cordon_is_lifted(world):
    node = await world.add_node()
    await world.annotate_node(node, {"hami.io/device-cordon": world.card(node)})
    probe = {"pod": {"spec": {"containers": [container()]}}, "nodes": [node]}

    async def cordoned():
        return (await world.request("tonnage.scheduler.place", probe))["refused"]

    await until(cordoned)
    await world.add_pod("p")
    await world.waiting("p", "CardCordoned on 1 of 1 card")

    await world.annotate_node(node, {"hami.io/device-cordon": None})

    await world.running("p")


async def test_a_pod_refused_by_an_earlier_scheduler_process_is_woken(world):
    await world.add_node()
    await world.set_quota(mem=0)
    await world.add_pod("p", mem=1000)
    await world.waiting("p", "ResourceQuotaNotFit")
    await world.restart("scheduler")
    await world.until_ready("scheduler")

    with world.paused("kube-scheduler-tonnage"):  # or any change would make it retry the pod
        await world.set_quota(mem=1000)
        await world.until_pod("p", lambda pod: "tonnage.io/woken" in pod["metadata"].get("annotations", {}))

    await world.running("p")


async def test_room_for_one_wakes_few_and_the_most_important_first(world):
    await world.add_node()
    await world.set_quota(mem=0)
    urgent = await priority_class(world)
    for n in range(30):
        await world.add_pod(f"p{n}", mem=1000, spec=urgent if n == 20 else None)
    for n in range(30):
        await world.waiting(f"p{n}", "ResourceQuotaNotFit")

    await world.set_quota(mem=1000)

    await world.running("p20")
    woken = [
        pod for pod in await world.pods() if "tonnage.io/woken" in pod["metadata"].get("annotations", {})
    ]
    assert len(woken) <= 5


async def test_room_that_comes_free_is_kept_for_the_most_important_pod(world):
    node = await world.add_node()
    await world.add_pod("old")
    await world.running("old")
    high = await world.add_exempt_pod("high", scheduler=BY_HAND, spec=await priority_class(world))
    low = await world.add_pod("low", scheduler=BY_HAND)
    assert (await world.filter(high))["NodeNames"] == []

    await world.delete("old")
    await world.until_pod("high", lambda pod: "tonnage.io/woken" in pod["metadata"].get("annotations", {}))

    assert (await world.filter(low))["NodeNames"] == []
    assert (await world.filter(high))["NodeNames"] == [node]


async def test_pods_that_never_come_back_do_not_keep_the_room(world):
    await world.add_node()
    await world.set_quota(mem=0)
    urgent = await priority_class(world)
    async with exempt(world.kube, world.namespace):
        for n in range(60):
            await world.filter(await world.add_pod(f"away{n}", mem=1000, scheduler=BY_HAND, spec=urgent))
    await world.add_pod("p", mem=1000)
    await world.waiting("p", "ResourceQuotaNotFit")

    await world.set_quota(mem=1000)

    await world.running("p")


async def test_a_refusal_costs_no_request_after_the_first(world, faulty):
    await world.add_node(memory=1000)
    pod = await world.add_pod("p", mem=2000, scheduler=BY_HAND)
    await world.hold(await world.add_pod("q", mem=1, scheduler=BY_HAND), world.nodes[0], faulty.url)
    answers = [await world.filter(pod, url=faulty.url) for _ in range(50)]
    await until(lambda: world.kubernetes_events("FilteringFailed"))
    await until(lambda: world.kubernetes_events("FilteringSucceed"))

    assert all(answer == answers[0] for answer in answers)
    assert [method for method, path in faulty.requests if world.namespace in path] == ["POST", "POST"]


async def priority_class(world):
    body = {"metadata": {"name": world.namespace}, "value": 1000}
    await world.kube.post("/apis/scheduling.k8s.io/v1/priorityclasses", body, dict)

    async def usable():
        manifest = world.manifest("probe", gpu=0, spec={"priorityClassName": world.namespace})
        [answer] = await asyncio.gather(
            world.kube.post(f"{world.pods_path}?dryRun=All", manifest, dict), return_exceptions=True
        )
        return isinstance(answer, dict)

    await until(usable)
    return {"priorityClassName": world.namespace}


@pytest.mark.parametrize("victim_has_the_card", [True, False])
async def test_preemption_goes_ahead_only_if_it_frees_a_slice_that_fits(world, victim_has_the_card):
    await world.add_node(cpu="4")
    urgent = await priority_class(world)
    await world.add_pod("victim", mem=12_000 if victim_has_the_card else 1000, cpu=4)
    await world.add_pod("peer", mem=1000 if victim_has_the_card else 12_000, spec=urgent)
    await world.running("victim")
    await world.running("peer")

    await world.add_pod("p", mem=12_000, cpu=4, spec=urgent)

    if victim_has_the_card:
        await world.running("p")
    else:
        await world.waiting("p", "Insufficient cpu")
        assert "nominatedNodeName" not in (await world.pod("p"))["status"]
        assert "deletionTimestamp" not in (await world.pod("victim"))["metadata"]
