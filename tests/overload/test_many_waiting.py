"""With hundreds waiting, a pod is refused in its old words, but never when it fits."""

import asyncio

import pytest

from tests.overload.sites import light_site
from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage.model.keys import WOKEN
from tonnage_cli.simulation.nodes import simulated_node

PODS = "/api/v1/namespaces/ml/pods"

pytestmark = pytest.mark.own_cluster


async def test_the_last_of_a_crowd_is_woken_for_room_that_fits_only_it(tmp_path):
    async with light_site(tmp_path, idle=False) as site:

        async def create(name, memory):
            spec = {"schedulerName": BY_HAND, "containers": [container(mem=memory)]}
            return await site.kube.post(PODS, {"metadata": {"name": name}, "spec": spec})

        def ask(pod, nodes=("small", "late")):
            return site.call("filter", {"Pod": pod, "NodeNames": nodes})

        async def placed(pod):
            return (await ask(pod))["NodeNames"]

        def woken(name):
            return WOKEN in site.kube.find(f"{PODS}/{name}")["metadata"].get("annotations", {})

        async def words(pod, nodes):
            return (await ask(pod, nodes))["FailedAndUnresolvableNodes"]

        await site.kube.post("/api/v1/nodes", simulated_node("small", cards=1, memory=1000))
        fits = await create("fits", 500)
        assert await until(lambda: placed(fits)) == ["small"]
        crowd = [await create(f"p{n}", 20_000 + n) for n in range(300)] + [await create("last", 9000)]
        before = [await words(pod, ["small"]) for pod in crowd]

        fits_too = await create("fits-too", 100)
        if not (nodes := await placed(fits_too)):
            # The cycle has yet to offer the node to the crowd. Polling would use up p0's fresh words.
            await until(lambda: woken("fits-too"))
            nodes = await placed(fits_too)
        assert nodes == ["small"]
        after = await asyncio.gather(*(words(pod, ["small", "late"]) for pod in crowd))
        assert all(answer.keys() == {"small", "late"} for answer in after)
        kept = [old["small"] == new["small"] for old, new in zip(before, after, strict=True)]
        assert not kept[0]
        assert any(kept)

        await site.kube.post("/api/v1/nodes", simulated_node("late", cards=1, memory=10_000))
        await until(lambda: woken("last"))
        assert await placed(crowd[-1]) == ["late"]
