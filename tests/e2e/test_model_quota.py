"""Quotas that count one model of card, or some of the pods, under the real kube-scheduler."""

from tests.support.gangs import explain, nodes_of, priority
from tests.support.waiting import until

MEMORY = "nvidia.com/gpumem"


async def add_quota(world, name, memory, model="", **spec):
    meta = {"name": name, "annotations": {"tonnage.io/device-type": model} if model else {}}
    body = {"metadata": meta, "spec": {"hard": {f"limits.{MEMORY}": str(memory)}} | spec}
    await world.kube.post(f"/api/v1/namespaces/{world.namespace}/resourcequotas", body, dict)

    async def known():
        return name in [limit["source"] for limit in (await world.limits()).values()]

    await until(known)


async def test_a_pod_that_is_out_of_one_models_quota_goes_to_another(world):
    a10, a100 = [await world.add_node(model=f"NVIDIA {name}") for name in ("A10", "A100-SXM4-80GB")]
    only = {"nodeSelector": {"kubernetes.io/hostname": a10}}
    await world.add_pod("first", mem=6000, spec=only)
    await world.running("first")
    await add_quota(world, "a10", 8000, "A10")

    await world.add_pod("choosy", mem=6000, spec=only)
    await world.add_pod("easy", mem=6000)

    assert await nodes_of(world, ["easy"]) == [a100]
    await world.waiting("choosy", f"{MEMORY}[A10], but quota a10 has only 2000 of its 8000 left")
    advice = [c["text"] for each in (await explain(world, "choosy"))["suggestions"] for c in each["changes"]]
    assert f"raise limits.{MEMORY} in quota a10 to 12000" in advice
    [account] = (await world.query(namespace=world.namespace))["quotas"]
    assert (account["used"][MEMORY], account["used"][f"{MEMORY}[A10]"]) == (12_000, 6000)

    await world.delete("first")
    assert await nodes_of(world, ["choosy"]) == [a10]


async def test_a_scope_counts_only_its_own_pods(world):
    await world.add_node()
    high = await priority(world, 7)
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": list(high.values())}
    await add_quota(world, "high", 3000, scopeSelector={"matchExpressions": [scope]})

    await world.add_pod("plain", mem=8000)
    await world.add_pod("one", mem=2000, spec=high)
    await nodes_of(world, ["plain", "one"])
    await world.add_pod("two", mem=2000, spec=high)

    await world.waiting("two", "quota high has only 1000 of its 3000 left")
