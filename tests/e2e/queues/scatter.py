"""Half-card pods that leave no whole card free."""

from tests.support.recount import recount
from tests.support.rules import CARD, until_count, worker
from tests.support.waiting import until
from tests.support.workloads import add_replicas

SPREAD = {"hami.io/node-scheduler-policy": "spread"}


async def scatter(world, nodes):
    """Two cards, on one node or on two, with a ReplicaSet's half-card pod on each."""
    for _ in range(nodes):
        await world.add_node(cards=2 // nodes)
    await add_replicas(world, "halves", 2, worker(mem=CARD // 2), annotations=SPREAD)
    assert len(recount(await until_count(world, "halves", 2))) == 2


async def until_packed(world, whole="whole"):
    """Until the whole card's pod runs, and both halves share the other card after one eviction."""
    await world.running(whole)
    assert len(recount(await until_count(world, "halves", 2))) == 1
    await until_no_place_is_kept(world)
    assert len(world.heard("pod.preempted")) == 1
    await world.until_ledger_equals_recount()


async def kept_places(world):
    nodes = [await world.kube.get(f"/api/v1/nodes/{node}", dict) for node in world.nodes]
    return [
        key for node in nodes for key in node["metadata"]["annotations"] if key.startswith("kept.tonnage.io/")
    ]


async def until_no_place_is_kept(world):
    async def none():
        return not await kept_places(world)

    await until(none)
