"""The view's copy of the stream of events, over a service's own connection to a real NATS."""

import asyncio
import json
from urllib.parse import urlencode

import pytest
from aiohttp.test_utils import make_mocked_request

from tonnage.api import subjects
from tonnage.bus.connection import connect, until_connected
from tonnage.bus.rpc import Unavailable
from tonnage.model.errors import Invalid
from tonnage.runtime.settings import NatsSettings
from tonnage.views.audience import OPERATOR, Audience
from tonnage_view.events import recent, resource

TENANT = Audience("ml", sees_all=False)


class View:
    def __init__(self, client):
        self.streams, self.copy = client.jetstream(), recent.RecentEvents(client)
        self._answer = resource.routes(self.copy)[0].handler

    async def make_stream(self):
        await self.streams.add_stream(name=subjects.EVENTS_STREAM, subjects=[f"{subjects.EVENTS}.>"])

    async def publish(self, *messages, **fields):
        for message in messages:
            event = {"event": "claim.held", "namespace": "ml", "message": message} | fields
            await self.streams.publish(f"{subjects.EVENTS}.x", json.dumps(event).encode())

    async def page(self, audience=TENANT, **query):
        return json.loads(
            (await self._answer(make_mocked_request("GET", f"/?{urlencode(query)}"), audience)).body
        )

    async def messages(self, audience=TENANT, **query):
        return "".join(event["message"] for event in (await self.page(audience, **query))["events"])


@pytest.fixture
async def view(nats_url):
    async with connect(NatsSettings(nats_url), "view") as client:
        await until_connected(client)
        made = View(client)
        await made.make_stream()
        await made.publish("a", "b")
        running = asyncio.create_task(made.copy.run())
        yield made
        running.cancel()


async def test_past_events_are_filtered_before_the_tail_is_taken(view):
    await view.publish("c", pod="p", node="gpu-1")
    await view.publish("X", namespace="rival", pod="p")
    await view.publish("Y", namespace="", event="card.failed")

    assert await view.messages() == "abc"
    assert await view.messages(OPERATOR) == "abcXY"
    assert await view.messages(tail=2) == "bc"
    assert [
        await view.messages(**query) for query in ({"pod": "p"}, {"node": "gpu-*"}, {"kind": "card"})
    ] == ["c", "c", ""]


async def test_a_tenant_gets_only_the_fields_and_messages_that_are_known_to_be_its_own(view):
    await view.publish("for rival/p", event="pod.preempted")
    await view.publish("for rival/p", event="pod.preempted", tenantMessage="for another")
    await view.publish("rival", event="pod.later", culprit="rival")

    assert (await view.page(kind="pod"))["events"] == [
        {"event": "pod.preempted", "namespace": "ml", "message": "the pod is evicted"},
        {"event": "pod.preempted", "namespace": "ml", "message": "for another"},
        {"event": "pod.later", "namespace": "ml", "message": ""},
    ]
    assert (await view.page(OPERATOR))["events"][-1]["culprit"] == "rival"


async def test_a_watch_ends_with_its_next_events_or_its_time_and_loses_none(view, monkeypatch):
    cursor = (await view.page(tail=0))["cursor"]
    watch = asyncio.create_task(view.page(cursor=cursor, watch="true"))
    await view.publish("X", namespace="rival")
    await view.publish("c")
    assert [event["message"] for event in (await watch)["events"]] == ["c"]

    monkeypatch.setattr(resource, "_WAIT_SECONDS", 0.01)
    quiet = await view.page(cursor=(await watch)["cursor"], watch="true")
    monkeypatch.setattr(resource, "MOST_ON_A_PAGE", 2)
    await view.publish(*"def")
    full = await view.page(cursor=quiet["cursor"])

    assert [[event["message"] for event in page["events"]] for page in (quiet, full)] == [[], ["d", "e"]]
    assert await view.messages(cursor=full["cursor"]) == "f"
    with pytest.raises(Invalid, match="cursor"):
        await view.page(cursor="junk")


async def test_a_page_says_when_older_events_are_only_in_the_stream(view, monkeypatch):
    monkeypatch.setattr(recent, "MOST_EVENTS", 3)
    first = await view.page()
    await view.publish(*"cdef")

    pages = first, await view.page(tail=3), await view.page(tail=4), await view.page(cursor=first["cursor"])

    assert [(len(page["events"]), page["incomplete"]) for page in pages] == [
        (2, False),
        (3, False),
        (3, True),
        (3, True),
    ]


async def test_a_stream_that_is_made_anew_is_read_from_its_start(view):
    cursor = (await view.page())["cursor"]
    await view.streams.delete_stream(subjects.EVENTS_STREAM)
    with pytest.raises(Unavailable, match="there is no stream"):
        await view.page()

    await view.make_stream()
    assert await view.messages(cursor=cursor) == ""
    await view.publish("c")

    assert (await view.messages(cursor=cursor), await view.messages()) == ("c", "c")
