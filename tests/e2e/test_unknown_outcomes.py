"""A Binding whose fate the scheduler never learns. The card fits one pod, and a rival wants it."""

import asyncio

import pytest

from tests.support.proxy import apply_then_time_out, refuse
from tests.support.waiting import until
from tests.support.world import BY_HAND

FULL = "CardInsufficientMemory"


@pytest.fixture
async def pod(world, faulty):
    node = await world.add_node()
    await world.hold(pod := await world.add_pod("p", mem=10_000, scheduler=BY_HAND), node, faulty.url)
    return pod


async def only_one_on_the_card(world, name):
    await world.running(name)
    assert [p["metadata"]["name"] for p in await world.pods() if "nodeName" in p["spec"]] == [name]
    assert await world.until_ledger_equals_recount() == {world.card(world.nodes[0]): (1, 10_000, 0)}


async def test_applied_but_answered_with_a_timeout(world, faulty, pod):
    faulty.on("POST", "/binding", apply_then_time_out)

    assert await world.bind(pod, world.nodes[0], faulty.url) == ""

    await world.add_pod("rival", mem=10_000)
    await world.waiting("rival", FULL)
    await only_one_on_the_card(world, "p")


@pytest.mark.field("HAMi#2645")
async def test_applied_while_the_scheduler_believes_that_it_failed(world, faulty, pod):
    faulty.on("POST", "/binding", apply_then_time_out)
    faulty.on("GET", "/pods/p$", refuse(500))
    await world.add_pod("rival", mem=10_000)

    assert await world.bind(pod, world.nodes[0], faulty.url)

    await world.waiting("rival", FULL)
    await only_one_on_the_card(world, "p")
    assert not world.heard("claim.released")


async def test_arriving_after_the_scheduler_gave_up(world, faulty, pod):
    delayed = faulty.on("POST", "/binding", refuse(504))
    await world.add_pod("rival", mem=10_000)
    assert await world.bind(pod, world.nodes[0], faulty.url)
    await world.running("rival")

    statuses = [(await forward()).status for forward in delayed.hits]

    assert set(statuses) == {409}
    await only_one_on_the_card(world, "rival")


async def stall_the_binding_and_kill_the_scheduler(world, faulty, pod):
    stalled = faulty.on("POST", "/binding", lambda forward: asyncio.Future())
    bind = asyncio.create_task(world.bind(pod, world.nodes[0], faulty.url))
    await until(lambda: stalled.hits)
    faulty.child.process.kill()
    await asyncio.gather(bind, return_exceptions=True)
    return stalled.hits[0]


async def test_landing_late_after_its_scheduler_died(world, faulty, pod):
    deliver = await stall_the_binding_and_kill_the_scheduler(world, faulty, pod)
    await world.add_pod("rival", mem=10_000)
    await world.waiting("rival", FULL)

    assert (await deliver()).status == 201

    await only_one_on_the_card(world, "p")


async def test_overdue_after_its_scheduler_died(world, faulty, pod):
    deliver = await stall_the_binding_and_kill_the_scheduler(world, faulty, pod)
    await world.add_pod("rival", mem=10_000)
    await world.running("rival")

    assert (await deliver()).status == 409

    await only_one_on_the_card(world, "rival")


async def test_in_flight_while_the_writer_is_replaced(world, faulty, pod):
    deliver = await stall_the_binding_and_kill_the_scheduler(world, faulty, pod)

    await world.restart("accounting")
    await world.until_ready("accounting")

    # The new writer has never heard of the commit, so it must have made it harmless before it serves.
    assert (await deliver()).status == 409
    await world.add_pod("rival", mem=10_000)
    await only_one_on_the_card(world, "rival")
