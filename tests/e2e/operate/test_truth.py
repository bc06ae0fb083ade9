"""`top` and `explain` on closed nodes, failed cards, and room that is held where no container shows it."""

import json

from tests.e2e.operate.cli import data, text
from tests.support.waiting import until
from tests.support.world import container
from tonnage_cli.simulation.nodes import REGISTER


async def top(world):
    return await data("top", "--node", f"{world.namespace}-*", "--dir", world.stack.root)


async def remarks(world, name, *kinds):
    """Their sentences and the whole text, once `explain` has remarks of just these kinds."""
    command = "explain", f"{world.namespace}/{name}", "--dir", world.stack.root

    async def told():
        found = await data(*command)
        assert sorted(each["kind"] for each in found["remarks"]) == sorted(kinds), found
        return found

    found, printed = await until(told), await text(*command)
    assert all(each["text"] in printed for each in found["remarks"])
    return [each["text"] for each in found["remarks"]], printed


async def set_status(world, node, **status):
    await world.kube.patch(f"/api/v1/nodes/{node}/status", {"status": status}, dict)


async def test_closed_nodes_are_not_idle_and_explain_says_why(world):
    cordoned, away, bare = [await world.add_node() for _ in range(3)]
    await world.kube.patch(f"/api/v1/nodes/{cordoned}", {"spec": {"unschedulable": True}}, dict)
    await set_status(world, away, conditions=[{"type": "Ready", "status": "Unknown"}])
    await set_status(world, bare, allocatable={"nvidia.com/gpu": "0"})

    async def closed():
        seen = await top(world)
        assert [card["state"] for card in seen["cards"]] == ["node-cordoned", "node-not-ready", "no-plugin"]
        return seen["total"]

    total = await until(closed)
    assert (total["idle"], total["closed"], total["failed"]) == (0, 3, 0)

    await world.add_pod("p")
    await world.waiting("p", "CardNotHealth")
    said, printed = await remarks(world, "p", *["closed-node"] * 3)
    assert said == [
        f"{cordoned} is closed: cordoned.",
        f"{away} is closed: not Ready.",
        f"{bare} is closed: no device plugin has registered with the kubelet.",
    ]
    assert f"make node {away} Ready" in printed
    assert "repair" not in printed

    await world.kube.delete(f"/api/v1/nodes/{away}")
    _, printed = await remarks(world, "p", *["closed-node"] * 2)
    assert f"get the device plugin on {bare} registered" in printed


async def test_a_failed_card_is_told_to_its_pod_and_to_the_rest_of_the_gang(world):
    await world.add_node()
    await world.add_node()
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"tonnage.io/gang-size": "2"}}
    for name in "ab":
        await world.add_pod(name, cpu=1, **gang)
    node, _ = [(await world.running(name))["spec"]["nodeName"] for name in "ab"]
    await remarks(world, "b")

    [card] = json.loads(
        (await world.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"]["annotations"][REGISTER]
    )
    await world.annotate_node(node, {REGISTER: json.dumps([card | {"health": False}])})

    failed = f"Card {card['id']} on {node} has failed, under"
    assert (await remarks(world, "a", "failed-card"))[0] == [f"{failed} this pod."]
    assert (await remarks(world, "b", "failed-card"))[0] == [f"{failed} a, another member of its gang."]
    assert (await top(world))["total"]["failed"] == 1


async def test_explain_says_how_a_quota_counts_the_pod(world):
    await world.add_node(cards=4)
    await world.set_quota(gpu=1, cores=60)
    await world.add_pod("first", mem=8000)
    await world.running("first")

    await world.add_pod("capped", mem=4000, cores=10)
    await world.add_pod("uncapped", mem=4000)
    await world.waiting("uncapped", "ResourceQuotaNotFit")

    _, printed = await remarks(world, "capped", "card-count")
    assert "nvidia.com/gpu: it needs 1, but quota gpu has none of its 1 left" in printed
    _, printed = await remarks(world, "uncapped", "card-count", "uncapped")
    assert "nvidia.com/gpucores: it needs 25, but quota gpu has only 10 of its 60 left" in printed
    assert "raise limits.nvidia.com/gpucores in quota gpu to 75" in printed


async def test_a_pod_deleted_by_force_is_shown_while_it_holds_room(world):
    await world.add_node()
    await world.add_pod("old", spec={"terminationGracePeriodSeconds": 300})
    await world.running("old")
    await until(lambda: world.heard("claim.bound"))

    await world.delete_by_force("old")
    await world.add_pod("new")
    await world.waiting("new", "CardInsufficient")

    [said], printed = await remarks(world, "new", "deleted-pod")
    assert f"{world.namespace}/old, deleted by force" in said
    assert f"wait for {world.namespace}/old (deleted) to end" in printed
    [card] = (await top(world))["cards"]
    assert [(pod["name"], pod["deleted"]) for pod in card["pods"]] == [("old", True)]


async def test_a_slot_kept_for_a_finished_init_container_is_no_running_container(world):
    await world.add_node()
    await world.add_pod("p", container(gpu=0), inits=[container("init", mem=1000)])
    await world.running("p")

    async def kept():
        seen = await top(world)
        [card] = seen["cards"]
        assert (card["slots"]["used"], card["kept"], [pod["kept"] for pod in card["pods"]]) == (0, 1, [True])
        return seen

    assert (await until(kept))["total"]["idle"] == 1
    row = (await text("top", "-n", world.namespace, "--dir", world.stack.root)).splitlines()[-1]
    assert row.split()[-4:] == ["0+1/10", f"{world.namespace}/p", "(init", "done)"]
