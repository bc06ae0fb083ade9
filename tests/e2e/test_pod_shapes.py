"""Init containers, sidecars, and containers that want no card."""

import json

import pytest

from tests.support.recount import ALLOCATED
from tests.support.world import BY_HAND, HOLD, container

PLAIN = {"gpu": 0}


def given(pod):
    """By container: the memory limit that the stand-in plugin passed to it."""
    env = json.loads(pod["metadata"]["annotations"]["tonnage.io/simulated-env"])
    return {name: variables["CUDA_DEVICE_MEMORY_LIMIT_0"] for name, variables in env.items() if variables}


@pytest.mark.field("HAMi#2558")
async def test_a_request_in_an_init_container_alone_is_admitted_charged_and_freed(world):
    node = await world.add_node()
    await world.set_quota(mem=5000)

    pod = await world.add_pod(
        "p", container(**PLAIN), inits=[container("init", mem=5000)], annotations={HOLD: "init"}
    )

    assert pod["spec"]["schedulerName"] == "tonnage-scheduler"
    pod = await world.until_pod("p", lambda pod: "startTime" in pod["status"])
    assert given(pod) == {"init": "5000m"}
    await world.until_unlocked(node)
    await world.until_accounts(({world.card(node): (1, 5000, 0)}, (5000, 32)))

    await world.annotate("p", {HOLD: None})

    await world.until_accounts(({world.card(node): (1, 0, 0)}, (0, 0)))


async def test_a_request_in_an_init_container_alone_takes_the_lock(world):
    node = await world.add_node(kubelet=False)
    pod = await world.add_pod("p", container(**PLAIN), inits=[container("init", mem=5000)], scheduler=BY_HAND)

    assert await world.bind(pod, node) == ""

    assert (await world.lock(node)).endswith(f",{world.namespace},p")


@pytest.mark.field("HAMi#1773")
async def test_an_init_peak_is_not_added_to_the_app_and_is_given_back(world):
    node = await world.add_node(memory=24_000)
    inits = [container("init", mem=20_000)]
    await world.add_pod("p", container(mem=10_000), inits=inits, annotations={HOLD: "init"})
    await world.until_accounts(({world.card(node): (1, 20_000, 0)}, (20_000, 84)))
    await world.add_pod("next", mem=14_000)
    await world.waiting("next", "CardInsufficientMemory")

    await world.annotate("p", {HOLD: None})

    await world.running("next")
    assert await world.until_ledger_equals_recount() == {world.card(node): (2, 24_000, 0)}
    assert [event["pod"] for event in world.heard("claim.shrunk")] == ["p"]


async def test_a_sidecar_counts_beside_later_inits_and_beside_the_app(world):
    node = await world.add_node()
    inits = [
        container("early", mem=15_000),
        container("side", mem=6000, sidecar=True),
        container("late", mem=9500),
    ]
    await world.add_pod("p", container(mem=8000), inits=inits, annotations={HOLD: "init"})
    await world.until_accounts(({world.card(node): (2, 15_500, 0)}, (15_500, 98)))

    await world.annotate("p", {HOLD: None})

    await world.running("p")
    assert await world.until_ledger_equals_recount() == {world.card(node): (2, 14_000, 0)}
    await world.add_pod("next", mem=4000)
    await world.waiting("next", "CardInsufficientMemory")


@pytest.mark.field("HAMi#698")
async def test_containers_without_cards_keep_their_places(world):
    card = world.card(await world.add_node())
    apps = [container("a", mem=1000), container("b", **PLAIN), container("c", mem=3000, cores=5)]

    await world.add_pod("p", *apps, inits=[container("init", **PLAIN)])

    pod = await world.running("p")
    assert pod["metadata"]["annotations"][ALLOCATED] == f";{card},NVIDIA,1000,0:;;{card},NVIDIA,3000,5:;"
    assert given(pod) == {"a": "1000m", "c": "3000m"}
    assert await world.until_ledger_equals_recount() == {card: (2, 4000, 5)}


async def test_a_pod_that_wants_no_card_passes_through(world):
    await world.add_node()

    await world.add_pod("p", gpu=0, scheduler="tonnage-scheduler")

    assert ALLOCATED not in (await world.running("p"))["metadata"].get("annotations", {})
    assert await world.claims() == {}


async def test_pods_that_name_hamis_scheduler_and_skip_admission_are_scheduled(world):
    await world.add_node()

    await world.add_pod("launcher", gpu=0, scheduler="hami-scheduler")
    await world.add_exempt_pod("worker", mem=1000, scheduler="hami-scheduler")

    await world.running("launcher")
    assert given(await world.running("worker")) == {"app": "1000m"}
