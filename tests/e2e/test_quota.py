"""Checking a quota and reserving under it are one step, on the cards finally chosen."""

import asyncio

import pytest

from tests.support.recount import slices
from tests.support.waiting import until
from tests.support.world import BY_HAND, container, waiting_reason
from tonnage_cli.stack.extras import extra_kube_scheduler, extra_replica

QUOTA = "ResourceQuotaNotFit"


@pytest.fixture(scope="module")
def second(stack):
    with extra_replica(stack, "scheduler", "scheduler-2") as url, extra_kube_scheduler(stack, "second", url):
        yield url


@pytest.mark.parametrize("run", range(3))
async def test_200_pods_racing_through_two_schedulers_for_a_quota_of_10(world, second, run):
    for _ in range(4):
        await world.add_node(cards=8)
    await world.set_quota(mem=10_000)

    await asyncio.gather(
        *(world.add_pod(f"p{n}", mem=1000, scheduler="second" if n % 2 else None) for n in range(200))
    )

    async def all_answered():
        pods = await world.pods()
        running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
        refused = [pod for pod in pods if QUOTA in waiting_reason(pod)]
        return len(running) >= 10 and len(running) + len(refused) == 200 and pods

    pods = await until(all_answered, 90)
    # No pod was deleted, so no moment had more bound than this one.
    assert sum("nodeName" in pod["spec"] for pod in pods) == 10
    await world.until_ledger_equals_recount()


async def test_200_filters_at_the_same_instant_hold_exactly_the_quota(world, second):
    node = await world.add_node(cards=8, memory=80_000, slots=100)
    await world.set_quota(mem=10_000)
    pods = await asyncio.gather(*(world.add_pod(f"p{n}", mem=1000, scheduler=BY_HAND) for n in range(200)))

    answers = await asyncio.gather(
        *(world.filter(pod, url=second if n % 2 else None) for n, pod in enumerate(pods))
    )

    assert sum(answer.get("NodeNames") == [node] for answer in answers) == 10
    assert (await world.accounts())[1][0] == 10_000


@pytest.mark.parametrize(
    ("containers", "resource", "cost"),
    [
        pytest.param([container(percent=25)], "mem", 4000, id="percentage"),
        pytest.param([container()], "mem", 16_000, id="whole card"),
        pytest.param([container()], "cores", 100, id="whole card's cores"),
        pytest.param([container(gpu=2, mem=3000)], "mem", 6000, id="two cards"),
        pytest.param(
            [container(gpu=2, mem=100, cores=30), container("b", mem=100, cores=10)], "cores", 70, id="cores"
        ),
        pytest.param([container(percent=50), container("b", mem=1000)], "mem", 9000, id="two containers"),
    ],
)
@pytest.mark.field("HAMi#2157")
async def test_a_pod_needs_exactly_its_resolved_cost(world, containers, resource, cost):
    await world.add_node(cards=4)
    await world.set_quota(**{resource: cost - 1})
    await world.add_pod("p", *containers)
    await world.waiting("p", QUOTA)
    assert await world.accounts() == ({}, (0, 0))

    await world.set_quota(**{resource: cost})

    await world.running("p")
    await world.until_ledger_equals_recount()
    assert (await world.accounts())[1][resource == "cores"] == cost


async def test_cards_that_were_only_candidates_cost_nothing(world):
    await world.add_node(cards=8)
    await world.set_quota(mem=2000)

    await world.add_pod("p", gpu=2, mem=1000, annotations={"hami.io/gpu-scheduler-policy": "topology-aware"})

    assert len(slices(await world.running("p"))["app"]) == 2


async def test_a_share_goes_to_the_card_that_the_quota_can_afford(world):
    await world.add_node(memory=80_000)
    small = await world.add_node(memory=16_000)
    await world.set_quota(mem=10_000)

    await world.add_pod("p", percent=50)

    assert slices(await world.running("p")) == {"app": [(world.card(small), 8000, 0)]}


@pytest.mark.parametrize("order", [("tight", "loose"), ("loose", "tight")])
async def test_the_lowest_of_several_quotas_counts(world, order):
    await world.add_node()
    for name in order:
        await world.set_quota(name, mem={"tight": 1000, "loose": 5000}[name])
    await world.add_pod("p", mem=3000)
    assert "quota tight allows only 1000 in total" in await world.waiting("p", QUOTA)

    await world.kube.delete(f"/api/v1/namespaces/{world.namespace}/resourcequotas/tight")

    await world.running("p")
    await world.add_pod("q", mem=3000)
    assert "quota loose has only 2000 of its 5000 left" in await world.waiting("q", QUOTA)


@pytest.mark.parametrize("resource", ["mem", "cores"])
@pytest.mark.field("HAMi#2312")
async def test_a_quota_of_zero_blocks(world, resource):
    await world.add_node()
    await world.set_quota(**{resource: 0})

    await world.add_pod("p", mem=1)

    assert "allows none" in await world.waiting("p", QUOTA)


async def test_a_quota_lowered_below_its_use_evicts_nothing_and_grants_nothing(world):
    await world.add_node()
    await world.add_pod("old", mem=4000)
    await world.running("old")

    await world.set_quota(mem=3000)
    await world.add_pod("new", mem=1)

    await world.waiting("new", QUOTA)
    assert (await world.pod("old"))["status"]["phase"] == "Running"
    events = await until(lambda: world.heard("quota.exceeded"))
    assert [event["quota"] for event in events] == [{"nvidia.com/gpumem": 4000}]
