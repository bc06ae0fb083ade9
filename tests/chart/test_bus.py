"""What each NATS user can and cannot do, on the release's own servers."""

import asyncio
import json
from uuid import uuid4

import nats
import pytest

from tests.chart.bus import ask, connected
from tests.support.waiting import until
from tonnage.api import subjects

APPEND, FEED = (subject.replace("*", "term") for subject in (subjects.JOURNAL_APPEND, subjects.JOURNAL_FEED))
WRITES = [subjects.RESERVE, subjects.COMMIT, subjects.RELEASE, subjects.MOVE, APPEND]
WRITES += [subjects.RESERVE_GANG, subjects.GANG_PART, subjects.RELEASE_GANG, subjects.EARMARK]
STREAMS = subjects.JOURNAL_STREAM, subjects.EVENTS_STREAM
ASK = {
    "container": 0,
    "name": "app",
    "role": "app",
    "vendor": "NVIDIA",
    "count": 1,
    "memory": 100,
    "cores": 0,
}


def reservation(world, node):
    return {
        "uid": uuid4().hex,
        "namespace": world.namespace,
        "name": "p",
        "node": node,
        "demand": {"asks": [ASK]},
    }


async def refusals(client, count):
    await client.flush()
    await until(lambda: len(client.errors) >= count)
    return [error.partition("permissions violation for ")[2] for error in client.errors]


async def strays(release, cause):
    """What reaches the journal or its feed while `cause` runs, besides the writer's own batches."""
    heard = []

    async def hear(message):
        heard.append(message.data)

    async with connected(release, "scheduler") as listener:
        await listener.subscribe(subjects.JOURNAL_FEED, cb=hear)
        await listener.flush()
        await cause()
        # Two more heartbeats of the writer: whatever was appended before them has been repeated.
        seen = len(heard)
        await until(lambda: len(heard) >= seen + 2)
    return [data for data in heard if not data or not {"epoch", "changes"} <= json.loads(data).keys()]


@pytest.mark.parametrize("options", [{"user": None, "password": None}, {"password": "guess"}])
async def test_a_stranger_is_turned_away(release, options):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        async with connected(release, "scheduler", **options):
            pass


async def test_the_server_talks_only_tls(release):
    reader, writer = await asyncio.open_connection("127.0.0.1", release.pod("nats").port("client"))
    info = json.loads((await reader.readline()).removeprefix(b"INFO"))
    writer.close()

    assert (info["tls_required"], info.get("connect_urls")) == (True, None)


async def test_the_scheduler_can_reserve(release, world):
    node = await world.add_node()
    async with connected(release, "scheduler") as client:
        reply = await ask(client, subjects.RESERVE, reservation(world, node))

    assert reply["claim"]["state"] == "held"


@pytest.mark.parametrize(
    "subject", [subjects.RESERVE_GANG, subjects.GANG_PART, subjects.RELEASE_GANG, subjects.EARMARK]
)
async def test_the_scheduler_is_heard_about_gangs_and_earmarks(release, subject):
    async with connected(release, "scheduler") as client:
        assert "missing required field" in (await ask(client, subject, {}))["error"]


@pytest.mark.parametrize(
    ("user", "subject"), [("reader", subjects.DEFRAG), ("operator", subjects.DEFRAG_APPLY)]
)
async def test_people_are_heard_about_moves(release, user, subject):
    async with connected(release, user) as client:
        assert "invalid request" in (await ask(client, subject, {"needOffer": "text"}))["error"]


@pytest.mark.parametrize(
    ("user", "subjects_"),
    [
        ("topology", [*WRITES, "tonnage.events.claim.bound", "_INBOX.tonnage.scheduler.x.1"]),
        ("reader", [*WRITES, subjects.TOPOLOGY_RECONCILE, subjects.TOPOLOGY_RELAY, "tonnage.events.x"]),
        ("reader", [subjects.DEFRAG_APPLY]),
        ("operator", [*WRITES, subjects.TOPOLOGY_RELAY]),
        ("view", [*WRITES, subjects.DEFRAG_APPLY, subjects.TOPOLOGY_RECONCILE, "tonnage.events.x"]),
        ("reader", [subjects.USE_RELAY]),
        ("admission", WRITES),
        ("refit", [subjects.RESERVE, subjects.COMMIT, APPEND]),
        ("scheduler", [APPEND]),
    ],
)
async def test_a_user_cannot_publish_what_is_not_its_own(release, user, subjects_):
    forbidden = [*subjects_, FEED]
    async with connected(release, user) as client:
        for subject in forbidden:
            await client.publish(subject, b"{}")

        assert await refusals(client, len(forbidden)) == [f'publish to "{s.lower()}"' for s in forbidden]


@pytest.mark.parametrize("user", ["topology", "reader", "operator", "admission", "refit"])
async def test_a_user_cannot_listen_in_or_answer_for_accounting(release, user):
    forbidden = ["_INBOX.tonnage.scheduler.>", subjects.RESERVE, FEED]
    async with connected(release, user) as client:
        for subject in forbidden:
            await client.subscribe(subject)

        assert await refusals(client, 3) == [f'subscription to "{s.lower()}"' for s in forbidden]


@pytest.mark.parametrize(
    ("user", "requests"),
    [
        (
            "reader",
            [subjects.QUERY, subjects.TOPOLOGY_GRAPH, "$SRV.PING", "$JS.API.STREAM.INFO.TONNAGE_EVENTS"],
        ),
        ("view", [subjects.QUERY, subjects.QUEUE, "$JS.API.STREAM.INFO.TONNAGE_EVENTS"]),
        ("topology", [subjects.TOPOLOGY_RELAY, "tonnage.events.topology.probe"]),
    ],
)
async def test_a_reply_cannot_be_sent_into_the_journal(release, user, requests):
    async def cause():
        async with connected(release, user) as client:
            for subject in requests:
                for target in (APPEND, FEED):
                    await client.publish(subject, b"{}", reply=target)
            await client.flush()
            assert client.errors == []

    assert await strays(release, cause) == []


async def test_a_consumer_cannot_deliver_to_the_journal_or_the_ledger(release, world):
    node = await world.add_node()
    subject = f"tonnage.events.topology.{world.namespace}"
    async with connected(release, "topology") as topology:
        await topology.publish(subject, json.dumps(reservation(world, node) | {"event": "x"}).encode())
        await topology.flush()

    async def consume(target):
        config = {"deliver_subject": target, "filter_subject": subject, "ack_policy": "none"}
        body = {"stream_name": subjects.EVENTS_STREAM, "config": config | {"inactive_threshold": 60 * 10**9}}
        return (await ask(world.bus, "$JS.API.CONSUMER.CREATE.TONNAGE_EVENTS", body))["name"]

    names = []

    async def cause():
        names.extend([await consume(target) for target in (subjects.RESERVE, APPEND)])
        # The same consumer does deliver to a subject of the reader's own.
        own = await world.bus.subscribe(world.bus.new_inbox())
        await consume(own.subject)
        assert json.loads((await own.next_msg(20)).data)["node"] == node

    assert await strays(release, cause) == []
    for name in names:
        info = await ask(world.bus, f"$JS.API.CONSUMER.INFO.TONNAGE_EVENTS.{name}")
        assert (info["num_pending"], info["delivered"]["consumer_seq"]) == (1, 0)
    assert await world.claims() == {}


async def test_a_reader_cannot_have_an_answer_taken_for_a_topology_request(release, world):
    heard = []

    async def hear(message):
        heard.append(message.data)

    async with connected(release, "topology") as topology, connected(release, "operator") as operator:
        await topology.subscribe(subjects.TOPOLOGY_RECONCILE, cb=hear)
        await topology.flush()
        for subject in (subjects.QUERY, "$JS.API.STREAM.INFO.TONNAGE_EVENTS"):
            await world.bus.publish(subject, b"{}", reply=subjects.TOPOLOGY_RECONCILE)
            await ask(world.bus, subject)
        await ask(operator, subjects.TOPOLOGY_RECONCILE)
        await until(lambda: b"{}" in heard)

    assert heard == [b"{}"]


@pytest.mark.parametrize("user", ["scheduler", "topology", "view", "reader", "operator"])
async def test_only_accounting_has_a_say_over_streams(release, user):
    async def created():
        async with connected(release, "accounting") as accounting:
            infos = [await ask(accounting, f"$JS.API.STREAM.INFO.{stream}") for stream in STREAMS]
        return [info["created"] for info in infos]

    before = await created()
    async with connected(release, user) as client:
        for stream in STREAMS:
            await client.publish(f"$JS.API.STREAM.DELETE.{stream}", reply=client.new_inbox())
        await client.flush()

    assert await created() == before


@pytest.mark.parametrize("user", ["reader", "operator", "view"])
async def test_people_and_the_view_can_replay_events(release, world, user):
    await world.add_node()
    await world.add_pod("p", mem=1000)
    await until(lambda: world.heard("claim.bound"))

    async with connected(release, user, server=1) as client:
        history = await client.jetstream().subscribe(
            "tonnage.events.claim.bound", stream=subjects.EVENTS_STREAM, ordered_consumer=True
        )
        while (event := json.loads((await history.next_msg(20)).data))["namespace"] != world.namespace:
            pass

    assert (event, client.errors) == (world.heard("claim.bound")[0], [])


async def test_admission_can_check_a_quota(release, world):
    await world.set_quota(mem=10)
    async with connected(release, "admission") as client:
        reply = await ask(client, subjects.CHECK, {"namespace": world.namespace, "demand": {"asks": [ASK]}})

    assert reply["refused"] == "no-fit"
