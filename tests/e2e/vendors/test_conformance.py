"""Every vendor on the real stack. Each test runs them all at once, in a namespace each."""

import asyncio
from contextlib import AsyncExitStack
from datetime import datetime

import pytest

from tests.support.vendors import BUILT_IN, LOCK, MANY, MLU_LOCK
from tests.support.waiting import until
from tests.support.world import waiting_reason, world_in
from tonnage_cli.cluster import create
from tonnage_cli.simulation.nodes import SIMULATED_LABEL

QUOTA = "ResourceQuotaNotFit"
PLAIN = {"name": "plain", "image": "none"}


@pytest.fixture
async def for_each(stack):
    """Runs `check(world, row)` for every row, and returns the results by name."""

    async def run(check):
        found = await asyncio.gather(*(check(worlds[r.name], r) for r in BUILT_IN), return_exceptions=True)
        results = dict(zip(worlds, found, strict=True))
        if failed := [
            f"{name}: {error!r}" for name, error in results.items() if isinstance(error, Exception)
        ]:
            pytest.fail("\n".join(failed))
        return results

    async with AsyncExitStack() as exits:
        worlds = {row.name: await exits.enter_async_context(world_in(stack)) for row in BUILT_IN}
        yield run


async def add_node(world, row, *, cards=MANY, kubelet=True):
    name = f"{world.namespace}-{len(world.nodes)}"
    world.nodes.append(name)
    node = row.node(name, cards)
    node["metadata"]["labels"] |= {"test": world.namespace, SIMULATED_LABEL: str(kubelet).lower()}
    await create(world.kube, node)
    return name


async def set_quota(world, row, amount):
    path, spec = f"/api/v1/namespaces/{world.namespace}/resourcequotas", {"spec": {"hard": row.hard(amount)}}
    if await world.limits():
        await world.kube.patch(f"{path}/q", spec, dict)
    else:
        await world.kube.post(path, {"metadata": {"name": "q"}} | spec, dict)

    async def seen():
        return (await world.limits()).get(row.quota, {}).get("amount") == amount * row.unit

    await until(seen)


async def used(world, row):
    (quota,) = (await world.query(namespace=world.namespace))["quotas"]
    return quota["used"].get(row.quota, 0) / row.unit


async def test_a_burst_stops_at_the_quota(for_each):
    async def check(world, row):
        for _ in range(2):
            await add_node(world, row)
        await set_quota(world, row, 3 * row.cost)

        await asyncio.gather(*(world.add_pod(f"p{n}", row.container()) for n in range(8)))

        async def all_answered():
            pods = await world.pods()
            running = sum(pod["status"]["phase"] == "Running" for pod in pods)
            refused = sum(QUOTA in waiting_reason(pod) for pod in pods)
            assert running >= 3, [pod["status"] for pod in pods]
            return running + refused == 8 and pods

        # No pod was deleted, so no moment had more bound than this one.
        assert sum("nodeName" in pod["spec"] for pod in await until(all_answered, 90)) == 3
        assert await used(world, row) == 3 * row.cost

    await for_each(check)


async def test_a_request_for_several_cards_is_weighed_whole(for_each):
    async def check(world, row):
        await add_node(world, row)
        await set_quota(world, row, row.many_cost - 1)
        await world.add_pod("p", row.container(many=True))
        await world.waiting("p", QUOTA)
        assert await used(world, row) == 0

        await set_quota(world, row, row.many_cost)

        await world.running("p")
        assert await used(world, row) == row.many_cost

    await for_each(check)


async def test_an_init_only_request_takes_its_vendors_lock(for_each):
    async def check(world, row):
        node = await add_node(world, row, kubelet=False)

        await world.add_pod("p", PLAIN, inits=[row.container("init")])

        pod = await world.until_pod("p", lambda pod: "nodeName" in pod["spec"])
        assert pod["metadata"]["annotations"][row.allocated].endswith(":;;")
        notes = (await world.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"].get("annotations", {})
        holders = {key: notes[key].split(",")[1:] for key in (LOCK, MLU_LOCK) if key in notes}
        assert holders == {LOCK: {LOCK: [world.namespace, "p"]}, MLU_LOCK: {MLU_LOCK: []}, None: {}}[row.lock]

    await for_each(check)


async def test_a_restart_rebuilds_the_same_claims(for_each, world):
    async def fill(world, row):
        await add_node(world, row, cards=8)
        inits = [row.container("sidecar", sidecar=True), row.container("init")]
        await world.add_pod("many", row.container(many=True))
        await world.running("many")
        await world.add_pod("shaped", PLAIN, row.container(), inits=inits)
        await world.running("shaped")
        started = {
            pod["metadata"]["name"]: datetime.fromisoformat(pod["status"]["startTime"]).timestamp()
            for pod in await world.pods()
        }

        async def settled():
            claims = await world.claims()
            shrinks = row.each.keys() <= {row.count}  # otherwise its kubelet keeps memory and cores too
            return (
                claims["shaped"].get("shrunk", False) == shrinks
                and all(claim["state"] == "bound" for claim in claims.values())
                and {name: claim.get("started") for name, claim in claims.items()} == started
                and claims
            )

        return await until(settled)

    async def compare(world, row):
        assert await world.claims() == before[row.name]
        assert not world.heard("pod.invalid")

    before = await for_each(fill)
    epoch = (await world.query(namespace=world.namespace))["epoch"]

    await world.restart("accounting")

    await world.until_ready("accounting")
    assert (await world.query(namespace=world.namespace))["epoch"] != epoch
    await for_each(compare)
