"""Work that cannot go on does not hold up the rest: it costs no search, and it gives back its cards."""

import pytest

from tests.support.gangs import add_gang, nodes_of, priority
from tests.support.monitoring import value
from tests.support.rules import HOST, add_job, evicted, until_all_refused, until_count, worker
from tests.support.waiting import until
from tests.support.world import container
from tonnage.kube.client import Rejected

pytestmark = pytest.mark.stack("{preemption: {enabled: true}, gangs: {brokenSeconds: 6}}")


async def searches_while_pods_come_and_go(world, node):
    """Count the searches while five pods come and go, after a sixth.

    Each may cost one of its own. So may a workload that was last searched while one of them held its room.
    """
    counts = []
    for number in range(6):
        await world.add_pod(name := f"other-{number}", worker(mem=100), spec={"nodeSelector": {HOST: node}})
        await world.running(name)
        await world.delete(name)
        counts.append(await value(world, world.urls["scheduler"], "tonnage_cycle_searches_total"))
    assert counts[0]
    return counts[-1] - counts[0]


async def test_fifteen_waiting_pods_of_25_containers_are_not_searched_at_every_change(world):
    nodes = [await world.add_node(cards=8, memory=24_000) for _ in range(20)]
    for number in range(15):
        # No card takes four of these.
        containers = [container(f"c{n}", mem=6001 + 100 * n + number) for n in range(25)]
        await world.add_pod(f"large-{number}", *containers, labels={"app": "large"})
    await until_all_refused(world, "large", 15)

    assert await searches_while_pods_come_and_go(world, nodes[0]) <= 5 + 15


async def test_200_waiting_gangs_are_not_searched_at_every_change(world):
    node = await world.add_node(cards=1)
    for number in range(200):
        await add_gang(world, f"gang{number}", 2, labels={"app": "pair"}, mem=9000 + number, cpu="10m")
    await until_all_refused(world, "pair", 400)

    assert await searches_while_pods_come_and_go(world, node) <= 5 + 200


async def test_a_gang_that_a_lost_node_leaves_below_its_size_is_reported_and_then_evicted(world):
    for _ in range(4):
        await world.add_node()
    names = await add_gang(world, "train", 4, labels={"app": "train"})
    lost = (await nodes_of(world, names))[0]

    await world.kube.delete(f"/api/v1/nodes/{lost}")
    await world.delete(names[0])  # as Kubernetes' garbage collector does, after 40 s

    [report, *_] = await until(lambda: world.kubernetes_events("GangBelowSize"))
    assert "has only 3 of its 4 members" in str(report)
    await add_job(world, "next", 3, worker())
    await until_count(world, "next", 3)
    await until_count(world, "train", 0)


async def test_an_urgent_pod_is_admitted_to_a_quota_that_low_pods_fill(world):
    node = await world.add_node(cards=4)
    await world.set_quota(gpu=2)
    for name in ("low-0", "low-1"):
        await world.add_pod(name, worker())
        await world.running(name)
    with pytest.raises(Rejected, match="quota"):
        await world.add_pod("equal", worker())

    await world.add_pod("urgent", worker(), spec=await priority(world, 1000))

    assert (await world.running("urgent"))["spec"]["nodeName"] == node
    assert len(await until(lambda: evicted(world))) == 1
