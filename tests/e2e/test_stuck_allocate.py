"""A device plugin that does not serve a pod delays only the pods that fit nowhere else."""

import asyncio

from tests.support.waiting import until
from tests.support.world import BY_HAND

HOSTNAME = "kubernetes.io/hostname"
SHARE = {"mem": 2000, "cpu": "1", "memory": "1Gi"}


async def hang(world, node):
    """The node has no kubelet, so the pod keeps its lock. It also makes the node the better one to pack."""
    pod = await world.add_pod("hung", mem=8000, scheduler=BY_HAND)
    assert await world.bind(pod, node) == ""


async def nodes_of(world, names):
    return {(await world.running(name))["spec"]["nodeName"] for name in names}


async def assert_none_waited_out_the_lock(world):
    assert not [
        each for each in await world.kubernetes_events("BindingFailed") if "locked" in each["message"]
    ]
    async with world.http.get(f"{world.urls['scheduler']}/metrics") as response:
        [stuck] = [
            line for line in (await response.text()).splitlines() if line.startswith("tonnage_nodes_st")
        ]
    assert float(stuck.split()[-1]) == 0


async def test_a_burst_behind_a_hung_allocate_starts_on_the_idle_node(world):
    hung, idle = await world.add_node(cards=8, kubelet=False), await world.add_node(cards=8)
    names = [f"p{number}" for number in range(20)]
    # With the quota full, a pod that gave up its hold would lose its turn to the one that waits.
    await world.set_quota(mem=8000 + 21 * 2000)
    await hang(world, hung)

    # This one is first in the node's queue, and cannot leave it.
    await world.add_pod("pinned", spec={"nodeSelector": {HOSTNAME: hung}}, **SHARE)
    await asyncio.gather(*(world.add_pod(name, **SHARE) for name in names))
    await world.add_pod("over-quota", **SHARE)

    assert await nodes_of(world, names) == {idle}
    await assert_none_waited_out_the_lock(world)
    await world.annotate("hung", {"hami.io/bind-phase": "success"})
    await world.until_pod("pinned", lambda pod: pod["spec"].get("nodeName") == hung)
    await world.until_ledger_equals_recount()


async def test_a_queued_pod_leaves_when_room_appears_and_later_pods_never_join_it(world):
    hung = await world.add_node(cards=8, kubelet=False)
    await hang(world, hung)
    idle = await world.add_node(cards=8)
    await world.add_pod("filler", gpu=8, mem=16000, spec={"nodeSelector": {HOSTNAME: idle}})
    await world.running("filler")
    await world.add_pod("queued", **SHARE)
    await until(lambda: [event for event in world.heard("claim.held") if event["pod"] == "queued"])

    await world.delete("filler", grace=30)

    assert await nodes_of(world, ["queued"]) == {idle}
    later = await world.add_pod("later", scheduler=BY_HAND, **SHARE)
    assert (await world.filter(later))["NodeNames"] == [idle]
    await assert_none_waited_out_the_lock(world)


async def test_a_burst_on_working_nodes_is_packed_on_one(world):
    await world.add_node(cards=8), await world.add_node(cards=8)
    names = [f"p{number}" for number in range(20)]

    await asyncio.gather(*(world.add_pod(name, **SHARE) for name in names))

    assert len(await nodes_of(world, names)) == 1
