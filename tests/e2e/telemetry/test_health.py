"""The gauges that alerts read move when something is wrong."""

import asyncio
from contextlib import closing
from functools import partial

from tests.support.monitoring import scrape, value
from tests.support.replicas import replica
from tests.support.waiting import until
from tests.support.world import BY_HAND
from tests.support.writers import writer_behind_a_proxy
from tonnage_cli.stack.ports import Ports


async def test_a_watch_that_has_gone_quiet_is_found_out_and_the_ledger_repaired(world, tmp_path):
    node, brief = await world.add_node(kubelet=False), {"terminationGracePeriodSeconds": 1}
    assert await world.bind(await world.add_pod("leaves", mem=100, scheduler=BY_HAND, spec=brief), node) == ""
    async with writer_behind_a_proxy(world, tmp_path, ACCOUNTING__AUDIT_SECONDS=0.5) as (proxy, promote):
        proxy.on("GET", r"/pods\?.*watch", lambda forward: asyncio.Future())
        await promote()

        await world.delete("leaves")
        await world.add_exempt_pod("arrives", mem=700, spec={"nodeName": node})

        await until(partial(value, world, proxy.url, "tonnage_ledger_drift"))

        async def repaired():
            return (await world.accounts())[0] == {world.card(node): (1, 700, 0)}

        await until(repaired)
        assert await value(world, proxy.url, "tonnage_claims_withheld") >= 1

        async def agreed():
            return await value(world, proxy.url, "tonnage_ledger_drift") == 0

        await until(agreed)


async def test_a_lowered_quota_and_a_stuck_lock_are_counted(world, faulty):
    node = await world.add_node(kubelet=False)
    assert await world.bind(await world.add_pod("p", mem=100, scheduler=BY_HAND), node) == ""

    await world.set_quota(mem=99)

    await until(partial(value, world, world.urls["accounting"], "tonnage_limits_exceeded", kind="quota"))
    await until(partial(value, world, faulty.url, "tonnage_nodes_stuck"))


async def test_a_replica_that_hears_nothing_lags_and_stops_showing_cards(world):
    await world.add_node()
    url = world.urls["scheduler"]

    async def lagging():
        return await value(world, url, "tonnage_replica_lag_seconds") > 4.5

    with world.paused("accounting"):
        await until(lagging)
        assert "hami_gpu" not in await scrape(world, url)

    async def current():
        return not await lagging() and "hami_gpu" in await scrape(world, url)

    await until(current)


async def test_the_second_listener_has_no_route_that_acts(world):
    await world.add_node()
    with closing(Ports()) as ports:
        address = f"127.0.0.1:{ports['telemetry']}"
        options = {"TELEMETRY__LISTEN": address, "TELEMETRY__CARD_METRICS": "false"}
        async with replica(world.stack, "scheduler", **options):
            assert await world.status_of(f"http://{address}/readyz") == 200
            text = await scrape(world, f"http://{address}")
            async with world.http.post(f"http://{address}/bind", json={}) as response:
                assert response.status == 404

    assert "tonnage_pods_waiting" in text
    assert "hami_" not in text


async def test_a_collector_that_never_answers_delays_neither_a_pod_nor_a_stop(world):
    node = await world.add_node()
    held = []
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0) as silent:
        endpoint = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        async with replica(world.stack, "scheduler", TELEMETRY__OTLP_ENDPOINT=endpoint) as child:
            await world.hold(pod := await world.add_pod("p", mem=100, scheduler=BY_HAND), node, child.url)
            await until(lambda: held)
            assert await world.bind(pod, node, child.url) == ""
        for writer in held:
            writer.close()

    # The stack kills a process that outstays its grace.
    assert child.process.returncode == 0
