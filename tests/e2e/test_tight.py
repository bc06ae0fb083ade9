"""The node policy `tight` under the real kube-scheduler, on a stack whose workload is this file's alone."""

import pytest

from tests.support.replicas import replica
from tests.support.waiting import until
from tests.support.world import container

HOST = "kubernetes.io/hostname"

pytestmark = pytest.mark.stack("scheduler: {nodePolicy: tight}")


async def node_of(world, name):
    return (await world.running(name))["spec"]["nodeName"]


async def test_pods_keep_off_the_cpus_that_free_cards_need(world, stack):
    """kube-scheduler would choose `poor`, which has the larger share of its CPUs free; so would binpack."""
    poor, rich = await world.add_node(cards=3, cpu="28"), await world.add_node(cards=3, cpu="400")
    await world.add_pod("web", container(gpu=0, cpu=300), spec={"nodeSelector": {HOST: rich}})
    await world.add_pod("usual", container(mem=16_000, cpu=8), spec={"nodeSelector": {HOST: poor}})
    await world.running("web")
    await world.running("usual")
    await world.until_ledger_equals_recount()

    async def web_is_counted():
        spare = (await world.query(node=rich))["nodes"][0].get("spare") or {}
        return spare.get("cpu") == 100_000

    await until(web_is_counted)

    steered = await world.add_pod("steered", container(gpu=0, cpu=5), scheduler="tonnage-scheduler")
    assert await node_of(world, "steered") == rich

    # One that loads a snapshot knows as much as one that followed the journal.
    async with replica(stack, "scheduler") as late:
        await until(lambda: "ledger loaded" in late.log.read_text())
        scores = await world.call("prioritize", {"Pod": steered, "NodeNames": [poor, rich]}, late.url)
    assert [each["Score"] for each in scores] == [0, 10]

    await world.add_pod("greedy", container(mem=16_000, cpu=18))
    assert await node_of(world, "greedy") == rich
