"""Whatever restarts or is lost, the ledger comes back equal to a recount from Kubernetes."""

import asyncio
import shutil
import signal

import pytest

from tests.support.proxy import refuse
from tests.support.replicas import replica
from tests.support.waiting import until
from tests.support.world import BY_HAND, HOLD, container
from tests.support.writers import writer_behind_a_proxy


@pytest.fixture
async def busy(world):
    """A full card: a running pod, a terminating one, one past its init and one still in it."""
    node = await world.add_node()
    await world.set_quota(mem=100_000)
    await world.add_pod("shrunk", container(mem=1000), inits=[container("init", mem=9000)])
    await world.running("shrunk")
    await world.add_pod("plain", mem=2000, cores=10)
    await world.add_pod("leaving", mem=8000, annotations={HOLD: "terminating"})
    await world.add_pod(
        "starting", container(mem=10), inits=[container("init", mem=5000)], annotations={HOLD: "init"}
    )
    for name in ("plain", "leaving", "starting"):
        await world.until_pod(name, lambda pod: "startTime" in pod["status"])
    await world.delete("leaving", grace=600)
    assert await world.until_ledger_equals_recount() == {world.card(node): (4, 16_000, 10)}
    return await world.accounts()


async def still_correct_and_scheduling(world, before):
    await world.until_ready("accounting", "scheduler", "admission")
    assert await world.accounts() == before
    await world.add_pod("newcomer", mem=8000)
    await world.waiting("newcomer", "CardInsufficientMemory")
    await world.annotate("leaving", {HOLD: None})
    await world.running("newcomer")
    await world.until_ledger_equals_recount()


async def epoch(world):
    return (await world.query(node="none"))["epoch"]


async def until_new_epoch(world, old):
    async def changed():
        return await epoch(world) != old

    await until(changed)


@pytest.mark.parametrize("service", ["accounting", "scheduler", "admission", "nats"])
@pytest.mark.field("HAMi#2812")
async def test_after_a_kill(world, busy, service):
    await world.restart(service)

    await still_correct_and_scheduling(world, busy)


async def test_after_nats_loses_its_storage(world, busy):
    old = await epoch(world)
    with world.paused("nats"):
        shutil.rmtree(world.stack.nats_storage / "jetstream")
        await world.restart("nats")

    await until_new_epoch(world, old)
    await still_correct_and_scheduling(world, busy)


async def test_a_hold_does_not_outlive_its_writer_and_the_bind_still_succeeds(world):
    node = await world.add_node()
    await world.hold(pod := await world.add_pod("p", mem=1000, scheduler=BY_HAND), node)

    await world.restart("accounting", signal.SIGTERM)
    await world.until_ready("accounting")

    assert await world.claims() == {}
    assert await world.bind(pod, node) == ""
    await world.running("p")


async def test_a_writer_paused_past_its_lease_is_replaced_and_then_stands_by(world, busy):
    old = await epoch(world)
    async with replica(world.stack, "accounting") as standby:
        assert await epoch(world) == old
        with world.paused("accounting"):
            await until(lambda: "ledger opened" in standby.log.read_text())
            log_start = len(world.stack.log("accounting").read_text())
        await until(lambda: "starting again" in world.stack.log("accounting").read_text()[log_start:])

        await still_correct_and_scheduling(world, busy)

        assert "ledger opened" not in world.stack.log("accounting").read_text()[log_start:]
        second = await epoch(world)
    await until_new_epoch(world, second)
    await world.until_ledger_equals_recount()


@pytest.mark.field("HAMi#2923")
async def test_a_pod_deleted_while_the_watch_was_down_is_found_by_the_relist(world, tmp_path):
    await world.add_node()
    # A pod that vanishes stays charged for its grace period.
    await world.add_pod("a", spec={"terminationGracePeriodSeconds": 1})
    await world.running("a")
    async with writer_behind_a_proxy(world, tmp_path) as (proxy, promote):
        await promote()
        outage = proxy.on("GET", r"/pods\?.*watch", refuse(503))
        proxy.cut_watches()
        await until(lambda: outage.hits)
        await world.delete("a")
        assert "a" in await world.claims()

        proxy.rules.clear()
        proxy.on("GET", r"/pods\?.*watch", refuse(410), times=1)

        await world.until_accounts(({}, (0, 0)))


async def test_with_a_watch_refused_it_lists_instead_and_is_not_ready(world, tmp_path):
    async with writer_behind_a_proxy(world, tmp_path) as (proxy, promote):
        proxy.on("GET", r"/resourcequotas\?.*watch", refuse(403))
        await promote()

        await world.set_quota(mem=0)

        assert await world.status_of(f"{proxy.url}/readyz") == 503


async def test_a_locked_pod_that_cannot_be_settled_closes_its_node_and_no_other(world, tmp_path, faulty):
    doubtful, other = await world.add_node(), await world.add_node()
    await world.hold(pod := await world.add_pod("p", scheduler=BY_HAND), doubtful, faulty.url)
    async with writer_behind_a_proxy(world, tmp_path) as (proxy, promote):
        proxy.on("PATCH", "/pods/p$", refuse(500))
        stalled = faulty.on("POST", "/binding", lambda forward: asyncio.Future())
        bind = asyncio.create_task(world.bind(pod, doubtful, faulty.url))
        await until(lambda: stalled.hits)
        faulty.child.process.kill()
        await asyncio.gather(bind, return_exceptions=True)

        await promote()

        await world.add_pod("q")
        assert (await world.running("q"))["spec"]["nodeName"] == other
        await world.add_pod("r")
        await world.waiting("r", "CardInsufficientMemory")
        assert (await stalled.hits[0]()).status == 201
        await world.running("p")
        await world.until_ledger_equals_recount()


async def test_a_label_that_a_crash_interrupted_is_added_by_the_next_process(world, faulty):
    node = await world.add_node()
    await world.hold(pod := await world.add_pod("p", mem=1000, scheduler=BY_HAND), node, faulty.url)
    faulty.on("PATCH", "/pods/p$", refuse(403))
    assert await world.bind(pod, node, faulty.url) == ""
    assert "labels" not in (await world.running("p"))["metadata"]

    await world.restart("scheduler")

    await world.until_pod("p", lambda pod: pod["metadata"].get("labels") == {"hami.io/vgpu-node": node})
