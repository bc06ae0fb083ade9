"""Quotas limit what they say, and their owners can see what they do."""

import asyncio

from tests.support.waiting import until
from tests.support.workloads import add_replicas, phases, until_running_and_waiting
from tests.support.world import container
from tonnage.inquiry.ledger_query import read_ledger
from tonnage.views.quota import quota_report

GPU, MEMORY, CORES = (f"limits.nvidia.com/{name}" for name in ("gpu", "gpumem", "gpucores"))
FULL = "ResourceQuotaNotFit"


def path_of(world, name=""):
    return f"/api/v1/namespaces/{world.namespace}/resourcequotas/{name}".rstrip("/")


async def add_quota(world, name, hard, model="", **spec):
    meta = {"name": name, "annotations": {"tonnage.io/device-type": model} if model else {}}
    await world.kube.post(path_of(world), {"metadata": meta, "spec": {"hard": hard} | spec}, dict)

    async def counted():
        return (await used(world, name)).keys() == hard.keys()

    await until(counted)


async def used(world, name):
    return (await world.kube.get(path_of(world, name), dict))["status"].get("used", {})


async def until_used(world, name, expected):
    async def equal():
        assert await used(world, name) == expected
        return True

    await until(equal)


async def test_a_cores_quota_limits_pods_that_set_no_cap(world):
    await world.add_node(cards=8, memory=24_000)
    await add_quota(world, "q", {CORES: "400"})

    await add_replicas(world, "whole", 8, container(mem=24_000))

    await until_running_and_waiting(world, 4, 4, FULL)
    await until_used(world, "q", {CORES: "400"})


async def test_a_count_quota_counts_each_card_of_each_container_and_shows_in_its_status(world):
    await world.add_node(cards=2, memory=24_000)
    await add_quota(world, "q", {GPU: "3", MEMORY: "20000"})
    await world.add_pod("pair", container("a", mem=500), container("b", mem=500))
    await world.running("pair")

    await add_replicas(world, "small", 3, container(mem=500))

    await until_running_and_waiting(world, 2, 2, FULL)
    await until_used(world, "q", {GPU: "3", MEMORY: "1500"})
    await world.delete("pair")
    await until_running_and_waiting(world, 3, 0, FULL)


async def test_a_count_quota_works_for_one_model_however_that_is_spelt(world):
    await world.add_node(model="NVIDIA H100 80GB HBM3")
    await add_quota(world, "q", {GPU: "2"}, "H-100")

    await add_replicas(world, "small", 4, container(mem=500))

    await until_running_and_waiting(world, 2, 2, FULL)


async def test_a_model_that_matches_no_card_is_reported_where_its_owner_looks(world):
    await world.add_node()
    await add_quota(world, "typo", {GPU: "2"}, "H10O")
    await add_quota(world, "own", {"requests.nvidia.com/gpu": "5"})
    await world.add_pod("p", mem=500)
    await world.running("p")

    [event] = await until(lambda: world.kubernetes_events("InvalidQuota"))
    stored = await world.kube.get(path_of(world, "typo"), dict)
    assert event["involvedObject"]["uid"] == stored["metadata"]["uid"]
    assert "'H10O' matches no card" in event["message"]

    async def shown():
        found = quota_report(await read_ledger(world.bus, namespace=world.namespace))
        rows = {(row.resource, row.used, row.unit, row.enforced_by) for row in found.quotas}
        assert rows >= {
            ("nvidia.com/gpu", 1, "cards", "tonnage"),
            ("nvidia.com/gpumem", 500, "MiB", "tonnage"),
            ("requests.nvidia.com/gpu", 1, "cards", "kubernetes"),
        }
        return [problem.source for problem in found.problems] == ["typo"]

    await until(shown)


async def test_a_deadline_that_is_added_to_a_running_pod_frees_no_quota_even_for_a_new_writer(world):
    await world.add_node(cards=2, memory=24_000)
    for scope in ("Terminating", "NotTerminating"):
        await add_quota(world, scope.lower(), {MEMORY: "6000"}, scopes=[scope])
    await world.add_pod("first", mem=6000)
    await world.running("first")

    await world.kube.patch(f"{world.pods_path}/first", {"spec": {"activeDeadlineSeconds": 9999}}, dict)
    await world.restart("accounting")
    await world.add_pod("second", mem=6000)
    await world.add_pod("batch", mem=6000, spec={"activeDeadlineSeconds": 9999})

    await until_running_and_waiting(world, 2, 1, "quota notterminating has none of its 6000 left")
    assert (await phases(world))["second"] == "Pending"


async def test_quotas_that_come_at_once_count_more_pods_than_are_priced_in_one_step(world):
    await world.add_node(cards=8, memory=24_000)
    await add_replicas(world, "small", 40, container(mem=100))
    await until_running_and_waiting(world, 40, 0, FULL)
    epoch = (await world.query(namespace=world.namespace))["epoch"]

    await asyncio.gather(*(add_quota(world, f"q{n}", {GPU: "40"}, f"A30, M{n}") for n in range(20)))

    for n in range(20):
        await until_used(world, f"q{n}", {GPU: "40"})
    page = await world.query(namespace=world.namespace)
    narrowed = [amount for account, amount in page["quotas"][0]["used"].items() if "[" in account]
    assert (page["epoch"], narrowed) == (epoch, [40] * 20)
