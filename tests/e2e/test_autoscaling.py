"""The listener for autoscalers: real nodes as they are, templates as they would be, and nothing reserved."""

import json
from contextlib import closing

import pytest

from tests.support.replicas import replica
from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage_cli.simulation.nodes import simulated_node
from tonnage_cli.stack.ports import Ports

T4 = {"gpu": "on", "nvidia.com/gpu.product": "Tesla-T4"}


def template(name, labels, cards=1):
    amounts = {"cpu": "8", "memory": "32Gi", "pods": "110", "nvidia.com/gpu": str(cards)}
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": amounts, "allocatable": amounts},
    }


@pytest.fixture
async def url(world):
    with closing(Ports()) as ports:
        settings = {
            "SCHEDULER__AUTOSCALER_LISTEN": f"127.0.0.1:{ports['autoscaler']}",
            "SCHEDULER__TEMPLATE_LABELS": json.dumps({"gpu": "on"}),
        }
        async with replica(world.stack, "scheduler", **settings):
            yield ports.url("autoscaler")


async def ask(world, url, pod, *nodes):
    """The names that fit, or else the refusals."""
    answer = await world.call("filter", {"Pod": pod, "Nodes": {"items": nodes}}, url)
    fitting = [node["metadata"]["name"] for node in answer["Nodes"]["items"]]
    return fitting or answer["FailedAndUnresolvableNodes"]


async def test_a_full_node_is_not_taken_for_an_idle_one(world, url):
    name = await world.add_node(memory=16_000)
    await world.add_pod("first", container(mem=10_000, cpu="100m", memory="64Mi"))
    await world.running("first")
    real = await world.kube.get(f"/api/v1/nodes/{name}", dict)
    large = await world.add_pod("large", mem=10_000, scheduler=BY_HAND)
    small = await world.add_pod("small", mem=1000, scheduler=BY_HAND)

    async def refused():
        return await ask(world, url, large, real) == {name: "CardInsufficientMemory on 1 of 1 card"}

    await until(refused)
    assert await ask(world, url, large, real, simulated_node("copy")) == ["copy"]
    assert await ask(world, url, small, simulated_node("copy"), real) == [name]
    assert (await world.filter(small, [name], url))["NodeNames"] == [name]
    assert len(await world.claims()) == 1


async def test_a_group_at_zero_is_judged_by_its_labels_and_capacity(world, url):
    t4, unsized = template("t4", T4), template("unsized", {"gpu": "on"}, cards=4)
    l4 = template("l4", {"gpu": "on", "cloud.google.com/gke-accelerator": "nvidia-l4"})
    no_agent = template("no-agent", {"nvidia.com/gpu.product": "NVIDIA-H200"})
    sliced = await world.add_pod("sliced", mem=20_000, scheduler=BY_HAND)
    whole = await world.add_pod("whole", container(gpu=2), scheduler=BY_HAND)
    by_model = {"nvidia.com/use-gputype": "Tesla T4"}
    choosy = await world.add_pod("choosy", mem=1000, scheduler=BY_HAND, annotations=by_model)

    assert await ask(world, url, sliced, t4, unsized, no_agent, l4) == ["l4"]
    assert await ask(world, url, whole, t4, l4, unsized) == ["unsized"]
    assert await ask(world, url, choosy, l4, t4) == ["t4"]
    refused = await ask(world, url, sliced, t4, unsized, no_agent)
    assert refused["t4"] == "CardInsufficientMemory on 1 of 1 card"
    assert "label it with nvidia.com/gpu.memory" in refused["unsized"]
    assert "gpu=on" in refused["no-agent"]

    # A node that exists and registers no cards is another plugin's, whatever its labels say.
    theirs = template(f"{world.namespace}-theirs", T4)
    world.nodes.append(theirs["metadata"]["name"])
    await world.kube.post("/api/v1/nodes", theirs, dict)

    async def unregistered():
        return await ask(world, url, choosy, theirs) == {world.nodes[-1]: "node unregistered"}

    await until(unregistered)
    assert await world.claims() == {}


async def test_it_offers_no_other_route_and_tells_no_figures(world, url):
    await world.set_quota(mem=1500)
    pod = await world.add_pod("p", mem=2000, scheduler=BY_HAND)

    async def out_of_quota():
        return await ask(world, url, pod, template("t4", T4)) == {"t4": "ResourceQuotaNotFit on 1 of 1 card"}

    await until(out_of_quota)
    for route in ("bind", "preempt", "prioritize"):
        async with world.http.post(f"{url}/{route}", json={}) as response:
            assert response.status == 404
    assert await world.status_of(f"{url}/metrics") == 404
    too_many = await world.filter(pod, [f"n{index}" for index in range(10_001)], url)
    assert too_many == {"Error": "a simulation takes at most 10000 nodes"}
