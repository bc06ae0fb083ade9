"""On a NATS of the test's own, so that the stream can be filled and deleted."""

import json
import os

import nats
import pytest

from tests.e2e.operate.cli import error, next_line, started, text, tonnage
from tonnage.inquiry import event_stream

STREAM = "TONNAGE_EVENTS"


@pytest.fixture
async def bus(nats_url):
    async def ignore(error):
        pass

    client = await nats.connect(
        nats_url, reconnect_time_wait=0.05, max_reconnect_attempts=600, error_cb=ignore
    )
    yield client
    await client.close()


async def make_stream(bus, **limits):
    await bus.jetstream().add_stream(name=STREAM, subjects=["tonnage.events.>"], **limits)


def event(pod, number):
    return json.dumps({"event": "claim.held", "pod": pod, "message": str(number)}).encode()


async def publish(bus, pod, number):
    await bus.jetstream().publish("tonnage.events.claim.held", event(pod, number))


async def test_history_is_the_newest_that_match_however_far_back(bus, nats_url):
    async def numbers(*options):
        out = await text("events", "-o", "json", *options, TONNAGE_NATS__URL=nats_url)
        return [int(json.loads(line)["message"]) for line in out.splitlines()]

    assert f"there is no stream {STREAM}" in await error("events", TONNAGE_NATS__URL=nats_url)
    await make_stream(bus, max_msgs=5000)
    assert await tonnage("events", TONNAGE_NATS__URL=nats_url) == (0, "", "No events.\n")
    for number in range(6000):
        await bus.publish("tonnage.events.claim.held", event("common" if number % 900 else "rare", number))
    await bus.publish("tonnage.events.junk", b"not JSON")
    await publish(bus, "common", 6000)

    assert await numbers() == list(range(5951, 6001))
    assert await numbers("--tail", 1000) == list(range(5001, 6001))
    assert await numbers("--pod", "rare") == [1800, 2700, 3600, 4500, 5400]
    assert await numbers("--pod", "rare", "--tail", 3) == [3600, 4500, 5400]


async def test_following_loses_nothing_when_the_stream_is_made_anew(bus, nats_url):
    await make_stream(bus)
    await publish(bus, "p", 1)
    async with started(
        "events", "-f", "-o", "json", env=os.environ | {"TONNAGE_NATS__URL": nats_url}
    ) as events:

        async def heard():
            return int(json.loads(await next_line(events.stdout))["message"])

        assert await heard() == 1
        await publish(bus, "p", 2)
        assert await heard() == 2

        await bus.jetstream().delete_stream(STREAM)
        await make_stream(bus)
        for number in (3, 4, 5):
            await publish(bus, "p", number)

        assert [await heard() for _ in range(3)] == [3, 4, 5]


async def test_a_gap_where_two_windows_meet_repeats_nothing(bus, nats_url, monkeypatch):
    monkeypatch.setattr(event_stream, "_FIRST_WINDOW", 3)
    await make_stream(bus)
    for number, pod in enumerate("pqqpqq", 1):
        await publish(bus, pod, number)
    await bus.jetstream().delete_msg(STREAM, 3)

    out = await text("events", "--pod", "p", "--tail", 3, TONNAGE_NATS__URL=nats_url)

    assert [line.split()[-1] for line in out.splitlines()] == ["1", "4"]
