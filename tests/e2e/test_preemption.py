"""Preemption under the real kube-scheduler, with the real disruption controller."""

import json
from contextlib import asynccontextmanager

import pytest

from tests.support.gangs import LEAF, add_gang, explain, nodes_of, priority
from tests.support.stacks import GANGS_AND_PREEMPTION
from tests.support.waiting import until
from tests.support.world import HOLD, container
from tonnage.kube.client import Absent, Rejected

pytestmark = pytest.mark.stack(GANGS_AND_PREEMPTION)


async def run(world, name, rank, **rest):
    await world.add_pod(name, spec=await priority(world, rank) | rest.pop("spec", {}), **rest)
    return (await world.running(name))["spec"]["nodeName"]


async def staying(world):
    return {
        pod["metadata"]["name"] for pod in await world.pods() if "deletionTimestamp" not in pod["metadata"]
    }


async def budget(world, app, least, spare):
    path = f"/apis/policy/v1/namespaces/{world.namespace}/poddisruptionbudgets"
    spec = {"minAvailable": least, "selector": {"matchLabels": {"app": app}}}
    await world.kube.post(path, {"metadata": {"name": app}, "spec": spec}, dict)

    async def counted():
        status = (await world.kube.get(f"{path}/{app}", dict))["status"]
        return (status["currentHealthy"], status["disruptionsAllowed"]) == (least + spare, spare)

    await until(counted)


@asynccontextmanager
async def unevictable(world, name):
    """Its eviction passes the dry run and is then refused, as when someone else spends a budget."""
    group, meta = "/apis/admissionregistration.k8s.io/v1", {"name": world.namespace}
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
    allowed = f"has(object.deleteOptions.dryRun) || !(request.name in ['{name}', 'probe'])"
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed}]}
    binding = {"policyName": world.namespace, "validationActions": ["Deny"]}
    await world.kube.post(f"{group}/validatingadmissionpolicies", {"metadata": meta, "spec": policy}, dict)
    await world.kube.post(
        f"{group}/validatingadmissionpolicybindings", {"metadata": meta, "spec": binding}, dict
    )

    async def in_force():
        with pytest.raises(Rejected) as refusal:
            await world.kube.evict(world.namespace, "probe", "none", dry_run=False)
        return not isinstance(refusal.value, Absent)

    try:
        await until(in_force)
        yield
    finally:
        await world.kube.delete(f"{group}/validatingadmissionpolicybindings/{world.namespace}")


async def until_staying(world, names):
    async def equal():
        assert await staying(world) == names
        return True

    await until(equal)


async def until_all_were_considered(world):
    """This one comes later and has a lower priority, so it is the last to preempt. Returns its node."""
    other = {"nodeSelector": {"kubernetes.io/hostname": await world.add_node(memory=4000)}}
    await run(world, "bait", 1, mem=4000, spec=other)
    return await run(world, "witness", 5, mem=4000, spec=other)


async def test_it_evicts_the_fewest_and_least_important_and_tells_them_why(world, stack):
    await world.add_node()
    for name, rank, memory in (
        ("small-a", 1, 3000),
        ("small-b", 1, 3000),
        ("large", 1, 5000),
        ("dear", 5, 5000),
    ):
        await run(world, name, rank, mem=memory)

    await run(world, "urgent", 10, mem=5000)

    assert await staying(world) == {"small-a", "small-b", "dear", "urgent"}
    [event] = await until(lambda: world.kubernetes_events("Preempted"))
    assert event["involvedObject"]["name"] == "large"
    assert f"Preempted by {world.namespace}/urgent" in event["message"]
    entries = map(json.loads, stack.audit_log.read_text().rpartition("\n")[0].splitlines())
    evictions = [e for e in entries if f"{world.pods_path}/large/eviction" in e["requestURI"]]
    assert len({entry["auditID"] for entry in evictions}) == 2, "a dry run, and then the eviction"
    await world.until_ledger_equals_recount()
    assert not world.heard("card.exceeded")


async def half_preempted(world):
    """Of `urgent`'s two victims one has ended, and a pod of yet higher priority wants its room."""
    await world.add_node()
    for name in ("quick", "slow"):
        await run(world, name, 1, mem=8000)
    await world.annotate("slow", {HOLD: "terminating"})
    await world.add_pod("urgent", mem=16_000, spec=await priority(world, 10))

    async def one_left():
        return (await explain(world, "urgent")).get("victims") == [f"{world.namespace}/slow"]

    await until(one_left)
    await world.add_pod("thief", mem=8000, spec=await priority(world, 20, "Never"))
    await world.waiting("thief", "CardInsufficientMemory")


async def test_nobody_else_gets_what_the_victims_leave_until_the_preemptor_goes(world):
    await half_preempted(world)
    assert (await explain(world, "urgent"))["state"] == "preempting"

    await world.delete("urgent")
    await world.running("thief")


async def test_a_new_writer_keeps_what_the_victims_have_left(world):
    await half_preempted(world)

    # So it is not the scheduler that makes the earmark again.
    with world.paused("scheduler"):
        await world.restart("accounting")
        await world.until_ready("accounting")
        assert (await world.claims())["urgent"]["victims"] == [(await world.pod("slow"))["metadata"]["uid"]]

    await world.delete("slow")
    await world.running("urgent")
    assert "nodeName" not in (await world.pod("thief"))["spec"]


async def test_an_earmark_is_not_carried_on_where_the_pod_may_no_longer_go(world):
    node = await world.add_node()
    await run(world, "low", 1, mem=16_000)
    await world.add_node(memory=1000)
    with world.paused("scheduler"):
        await world.kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": {"test": None}}}, dict)
        note = f"{node},0:{world.card(node)};{(await world.pod('low'))['metadata']['uid']}"
        await world.add_pod("urgent", mem=16_000, spec=await priority(world, 10))
        await world.annotate("urgent", {"tonnage.io/earmark": note})
        await world.restart("accounting")
        await world.until_ready("accounting")
        assert (await world.claims())["urgent"]["victims"]
    await world.waiting("urgent", "CardInsufficientMemory")

    await until_all_were_considered(world)

    assert await staying(world) == {"low", "urgent", "witness"}


async def test_it_evicts_nobody_for_a_pod_that_may_not_preempt_or_would_not_fit(world):
    node = await world.add_node()
    await run(world, "low", 1, mem=8000)
    await run(world, "peer", 10, mem=8000)
    await world.add_pod("polite", mem=8000, spec=await priority(world, 10, "Never"))
    await world.add_pod("huge", mem=16_000, spec=await priority(world, 10))
    for name in ("polite", "huge"):
        await world.waiting(name, "CardInsufficientMemory")
    assert "preemptionPolicy is Never" in (await explain(world, "polite"))["preemption"]

    assert await until_all_were_considered(world) != node

    assert await staying(world) == {"low", "peer", "polite", "huge", "witness"}


async def test_a_budget_that_allows_one_does_not_lose_one_for_nothing(world):
    """Each of the two would pass its dry run."""
    guarded = {"nodeSelector": {"kubernetes.io/hostname": await world.add_node()}}
    for name in ("web-a", "web-b"):
        await run(world, name, 1, mem=8000, labels={"app": "web"}, spec=guarded)
    await world.add_node()
    await run(world, "db", 2, mem=16_000, labels={"app": "db"})
    await world.add_node()
    await run(world, "batch", 3, mem=16_000)
    await budget(world, "web", 1, spare=1)
    await budget(world, "db", 1, spare=0)

    await run(world, "urgent", 10, mem=16_000)

    assert await staying(world) == {"web-a", "web-b", "db", "urgent"}


async def test_a_gang_is_a_victim_whole(world):
    for _ in range(2):
        await world.add_node()
    await nodes_of(world, await add_gang(world, "train", 2, spec=await priority(world, 1)))

    await run(world, "urgent", 10, mem=16_000)

    assert await staying(world) == {"urgent"}


async def test_a_gang_that_has_lost_a_member_loses_the_rest_though_the_preemptor_has_gone(world):
    for _ in range(2):
        await world.add_node()
    await nodes_of(world, await add_gang(world, "train", 2, spec=await priority(world, 1)))

    async def earmark_gone():
        return "urgent" not in await world.claims()

    async with unevictable(world, "train-1"):
        await world.add_pod("urgent", mem=16_000, spec=await priority(world, 10))
        await until(lambda: world.kubernetes_events("Preempted"))
        await world.delete("urgent")
        await until(earmark_gone)
        assert await staying(world) == {"train-1"}

    await until_staying(world, set())


async def test_a_member_preempts_nobody_outside_its_gangs_domain(world):
    home = await world.add_node(labels={LEAF: "a"})
    high = await priority(world, 10)
    await nodes_of(world, await add_gang(world, "train", 1, required=LEAF, spec=high))
    await world.kube.patch(f"/api/v1/nodes/{home}", {"spec": {"unschedulable": True}}, dict)
    await world.add_node(labels={LEAF: "b"})
    await run(world, "low", 1, mem=16_000)
    [extra] = await add_gang(world, "train", 1, only=[1], required=LEAF, spec=high)
    await world.waiting(extra, "GangDomainMismatch")

    await until_all_were_considered(world)

    assert await staying(world) == {"train-0", "train-1", "low", "witness"}


async def test_kube_scheduler_may_not_break_a_gang_for_cpus(world):
    nodes = [await world.add_node(cpu="4") for _ in range(3)]
    low = await priority(world, 1)
    members = await add_gang(world, "train", 2, spec=low)
    uids = {
        (pod := await world.running(name))["spec"]["nodeName"]: pod["metadata"]["uid"] for name in members
    }
    victims = {node: {"Pods": [{"UID": uids.get(node, "other")}]} for node in nodes}
    body = {"Pod": {"spec": {"containers": [container(gpu=0, cpu=4)]}}, "NodeNameToMetaVictims": victims}

    assert set((await world.call("preempt", body))["NodeNameToMetaVictims"]) == set(nodes) - set(uids)


async def test_it_frees_quota_on_another_node(world):
    await world.add_node(memory=8000)
    await world.set_quota(mem=16_000)
    await run(world, "low", 1, mem=8000)
    roomy = await world.add_node()

    assert await run(world, "urgent", 10, mem=12_000) == roomy
    assert await staying(world) == {"urgent"}
