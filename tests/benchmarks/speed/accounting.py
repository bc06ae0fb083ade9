"""Accounting alone: reservations a second, its memory, and how long a takeover lasts."""

import asyncio
import statistics
import time
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

import msgspec
from nats.errors import NoRespondersError

from tests.benchmarks.speed import bare, workload
from tests.benchmarks.speed.cluster import together
from tests.builders import VENDORS
from tonnage.api import subjects
from tonnage.api.accounting import Release, Reply, Reserve
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage_cli.cluster import wait_for

CALLERS = 64
_ROUNDS = 5
# The scheduler sends one with every request, even when no trace is kept.
_HEADERS = {"traceparent": f"00-{1:032}-{1:016}-00"}
_HOLDS_PER_NODE = 8
_RECOUNT_AFTER_SECONDS = 5


async def reservation_rates(cluster):
    """Grants a second, and the bare loop's replies to the same requests: medians of alternate rounds."""
    small = (shape for shape in map(workload.shape_of, count()) if shape.percent <= 25)
    reserves = [
        Reserve(f"hold-{n}", workload.NAMESPACE, f"hold-{n}", cluster.nodes[n % len(cluster.nodes)], demand)
        for n, demand in enumerate(map(_demand, islice(small, _HOLDS_PER_NODE * len(cluster.nodes))))
    ]
    releases = [Release(reserve.uid, reserve.node) for reserve in reserves]
    ours, floor = [], []
    async with cluster.running(
        cluster.service("accounting"), cluster.helper("bare", cluster.stack.root, cluster.commands.nats_url)
    ):
        await wait_for("the bare loop", lambda: _answer(cluster.bus, bare.SUBJECT))
        await cluster.quiet()
        for _ in range(_ROUNDS):
            replies, seconds = await _ask_all(cluster.bus, bare.SUBJECT, reserves)
            floor.append(len(replies) / seconds)
            replies, seconds = await _ask_all(cluster.bus, subjects.RESERVE, reserves)
            decoded = (msgspec.json.decode(reply, type=Reply) for reply in replies)
            ours.append(sum(reply.claim is not None for reply in decoded) / seconds)
            await _ask_all(cluster.bus, subjects.RELEASE, releases)
    return statistics.median(ours), statistics.median(floor)


async def takeover(cluster):
    """Seconds for the lists alone and for a takeover in each round, and the most bytes resident.

    The API server's own garbage collection adds a second to some lists, so one of each says little.
    """
    lists, takeovers, resident = [], [], 0
    for round_ in range(1, _ROUNDS + 1):
        await cluster.quiet()
        lists.append(await _list_seconds(cluster.kube))
        await cluster.quiet()
        # A recount gives no sign of its end. It is one list, a wait for the watch, and a comparison.
        recount = 2 * _RECOUNT_AFTER_SECONDS + 1.5 * max(lists) if round_ == _ROUNDS else 0
        seconds, resident = await _take_over(cluster, recount)
        takeovers.append(seconds)
    return lists, takeovers, resident


async def _take_over(cluster, linger):
    markers = await cluster.bus.subscribe(subjects.JOURNAL_FEED)
    opened = await cluster.bus.subscribe(f"{subjects.EVENTS}.ledger.opened")

    async def timed():
        await markers.next_msg(300)
        began = time.monotonic()
        await opened.next_msg(300)
        return time.monotonic() - began

    program = cluster.service("accounting", TONNAGE_ACCOUNTING__AUDIT_SECONDS=str(_RECOUNT_AFTER_SECONDS))
    async with asyncio.TaskGroup() as group:
        timing = group.create_task(timed())
        async with cluster.running(program):
            seconds = await timing
            await asyncio.sleep(linger)
            resident = _most_resident(cluster.children["accounting"].process.pid)
    await markers.unsubscribe()
    await opened.unsubscribe()
    return seconds, resident


def _most_resident(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def _demand(shape):
    return VENDORS.demand(msgspec.convert(workload.pod("hold", shape), Pod), Policy())


async def _answer(bus, subject):
    with suppress(NoRespondersError):
        return await bus.request(subject, b"{}", 5)


async def _ask_all(bus, subject, requests):
    payloads, replies = list(map(msgspec.json.encode, requests)), []

    async def ask(payload):
        replies.append((await bus.request(subject, payload, 30, headers=_HEADERS)).data)

    began = time.perf_counter()
    await together(ask, payloads, CALLERS)
    return replies, time.perf_counter() - began


class _Page(msgspec.Struct):
    metadata: dict


async def _list_seconds(kube):
    """The requests that a takeover makes, with nothing read from a page but where the next begins."""
    began = time.monotonic()
    for kind in ("nodes", "pods", "resourcequotas"):
        query = {"limit": "500"}
        while more := (await kube.get(f"/api/v1/{kind}", _Page, query)).metadata.get("continue"):
            query["continue"] = more
    return time.monotonic() - began
