"""Pods that leave kube-scheduler a choice, and the autoscaler's filter, which must hold nothing either."""

import asyncio
from collections import Counter

import pytest

from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage_cli.simulation.nodes import simulated_node

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
HOST = "kubernetes.io/hostname"


def prefers(*nodes):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": list(nodes)}]}
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}}


@pytest.fixture
async def nodes(world):
    """By how full they are, fullest first. Binpack alone would take the first."""
    names = [await world.add_node() for _ in range(3)]
    for name, memory in zip(names, (8000, 4000), strict=False):
        await world.add_pod(
            f"on-{name}", mem=memory, spec={"nodeSelector": {HOST: name}}, labels={"at": name}
        )
        await world.running(f"on-{name}")
    return names


async def node_of(world, name):
    return (await world.running(name))["spec"]["nodeName"]


async def test_preferred_node_affinity_outweighs_the_node_policy(world, nodes):
    await world.add_pod("p", mem=1000, spec=prefers(nodes[2]))

    assert await node_of(world, "p") == nodes[2]
    await world.until_ledger_equals_recount()


@pytest.mark.parametrize(("policy", "expected"), [("binpack", 1), ("spread", 2)])
async def test_the_node_policy_chooses_among_the_preferred(world, nodes, policy, expected):
    annotations = {"hami.io/node-scheduler-policy": policy}

    await world.add_pod("p", mem=1000, spec=prefers(*nodes[1:]), annotations=annotations)

    assert await node_of(world, "p") == nodes[expected]


async def test_a_preferred_node_without_room_is_passed_over(world, nodes):
    await world.add_pod("p", mem=10_000, spec=prefers(nodes[0]))

    assert await node_of(world, "p") == nodes[1]


@pytest.mark.parametrize(("kind", "target", "expected"), [("podAffinity", 1, 1), ("podAntiAffinity", 0, 1)])
async def test_preferred_company(world, nodes, kind, target, expected):
    term = {"labelSelector": {"matchLabels": {"at": nodes[target]}}, "topologyKey": HOST}

    await world.add_pod(
        "p", mem=1000, spec={"affinity": {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}}
    )

    assert await node_of(world, "p") == nodes[expected]


async def test_a_burst_is_spread_as_its_constraint_would_like(world, nodes):
    spread = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "ScheduleAnyway"}
    spec = {"topologySpreadConstraints": [spread | {"labelSelector": {"matchLabels": {"app": "web"}}}]}

    await asyncio.gather(
        *(world.add_pod(f"p{n}", mem=100, spec=spec, labels={"app": "web"}) for n in range(18))
    )

    assert Counter([await node_of(world, f"p{n}") for n in range(18)]) == dict.fromkeys(nodes, 6)


async def test_a_deployment_that_would_be_happy_anywhere_is_still_packed(world, nodes):
    template = world.manifest("", mem=100, spec=prefers(*nodes), labels={"app": "web"})
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    path = f"/apis/apps/v1/namespaces/{world.namespace}/replicasets"
    await world.kube.post(path, {"metadata": {"name": "web"}, "spec": spec}, dict)

    async def placed():
        found = [
            pod["spec"].get("nodeName") for pod in await world.pods() if "ownerReferences" in pod["metadata"]
        ]
        return len(found) == 3 and all(found) and found

    assert await until(placed) == [nodes[0]] * 3
    await world.kube.delete(f"{path}/web")


async def test_with_one_node_that_fits_there_is_no_choice_to_wait_for(world, nodes):
    pod = await world.add_pod("p", mem=15_000, spec=prefers("any"), scheduler=BY_HAND)

    assert (await world.filter(pod))["NodeNames"] == [nodes[2]]
    assert (await world.claims())["p"]["state"] == "held"


async def test_a_burst_that_reserves_at_bind_stops_at_the_quota(world):
    names = [await world.add_node(), await world.add_node()]
    await world.set_quota(mem=20_000)

    await asyncio.gather(*(world.add_pod(f"p{n}", mem=4000, spec=prefers(names[1])) for n in range(12)))

    await world.until_accounts(
        ({world.card(names[0]): (1, 4000, 0), world.card(names[1]): (4, 16_000, 0)}, (20_000, 125))
    )
    await world.until_ledger_equals_recount()


async def test_filter_gives_every_node_that_fits_and_holds_nothing_until_bind(world, nodes):
    pod = await world.add_pod("p", mem=10_000, spec=prefers("any"), scheduler=BY_HAND)

    assert (await world.filter(pod))["NodeNames"] == nodes[1:]
    assert await world.call("prioritize", {"Pod": pod, "NodeNames": nodes}) == [
        {"Host": node, "Score": score} for node, score in zip(nodes, (0, 10, 0), strict=True)
    ]
    assert "p" not in await world.claims()

    assert await world.bind(pod, nodes[2]) == ""
    assert (await world.claims())["p"]["node"] == nodes[2]


async def test_a_pod_with_preferences_that_fits_nowhere_is_woken(world):
    node = await world.add_node()
    await world.set_quota(mem=0)
    await world.add_pod("p", mem=100, spec=prefers(node))
    await world.waiting("p", "ResourceQuotaNotFit")

    await world.set_quota(mem=100)

    await world.running("p")


async def test_containers_are_rearranged_when_the_first_would_take_the_wrong_card(world):
    await world.add_node(cards=2)

    await world.add_pod("p", container("a", mem=6000), container("b", mem=6000), container("c", mem=16_000))

    await world.running("p")
    assert sorted((await world.until_ledger_equals_recount()).values()) == [(1, 16_000, 0), (2, 12_000, 0)]


@pytest.mark.parametrize("also_names", [False, True])
async def test_a_filter_with_whole_nodes_reserves_nothing(world, also_names):
    names = {"NodeNames": [await world.add_node(memory=24_000)]} if also_names else {}
    pod = await world.add_pod("p", mem=20_000, scheduler=BY_HAND)
    small, big = simulated_node("small", memory=16_000), simulated_node("big")

    answer = await world.call("filter", {"Pod": pod, "Nodes": {"items": [small, big]}} | names)

    assert answer["Nodes"] == {"items": [big]}
    answer = await world.call("filter", {"Pod": pod, "Nodes": {"items": [small]}} | names)
    assert answer["FailedAndUnresolvableNodes"]["small"].startswith("CardInsufficientMemory on 4 of 4 cards")
    assert await world.claims() == {}


async def test_no_imagined_node_helps_a_pod_that_is_out_of_quota(world):
    await world.add_node()
    await world.set_quota(mem=1500)
    await world.add_pod("first", mem=1000)
    await world.running("first")
    pod = await world.add_pod("p", mem=1000, scheduler=BY_HAND)

    async def refused():
        answer = await world.call("filter", {"Pod": pod, "Nodes": {"items": [simulated_node("new")]}})
        return answer["FailedAndUnresolvableNodes"]

    assert "has only 500 of its 1500 left" in (await until(refused))["new"]
