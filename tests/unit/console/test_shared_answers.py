"""That the view works out the console's answers once for all who ask the same, and for nobody else."""

import asyncio
import gzip
import json
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from tests.benchmarks.console.large_fleet import LargeFleet
from tests.builders import VENDORS
from tonnage.bus.replica import Replica
from tonnage.runtime.settings import Settings
from tonnage.views.audience import OPERATOR, Audience
from tonnage_view import fleet
from tonnage_view.routing import Failure
from tonnage_view.sources import Sources


@pytest.fixture
def ask(monkeypatch):
    monkeypatch.setattr(fleet, "_FRESH_SECONDS", 3600)
    replica = Replica(None, VENDORS, lambda *_: None)
    replica.synced.set()
    cluster = LargeFleet(replica.accounts, 60, 600)
    routes = fleet.routes(Sources(Settings(), None, None, replica, cluster.use, cluster.labels))

    def ask(resource, audience=OPERATOR, query="", name="", **headers):
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        request = make_mocked_request("GET", f"/?{query}", headers, match_info={"name": name})
        return next(route for route in routes if route.resource == resource).handler(request, audience)

    return ask


@pytest.mark.parametrize("resource", ["overview", "fleet"])
async def test_viewers_share_an_answer_only_with_their_own_audience(ask, resource):
    tenant = Audience("team-1", sees_all=False)

    first, second, tenants = await asyncio.gather(ask(resource), ask(resource), ask(resource, tenant))

    assert first.body is second.body
    assert b'"team-' in first.body.replace(b'"team-1', b"")
    assert b"team-" not in tenants.body.replace(b'team-1"', b"").replace(b"team-1/", b"")


async def test_a_viewer_who_hangs_up_does_not_fail_the_others(ask):
    leaver, stayer = asyncio.create_task(ask("fleet")), asyncio.create_task(ask("fleet"))
    await asyncio.sleep(0)
    leaver.cancel()

    assert json.loads((await stayer).body)["nodeCount"] == 60


async def test_a_survey_that_was_held_up_is_not_passed_off_as_current_for_long(ask, monkeypatch):
    # The first survey takes a minute, and the second question comes ten seconds after its end.
    monkeypatch.setattr(fleet, "time", SimpleNamespace(monotonic=iter([0, 60, 70, 70]).__next__))
    monkeypatch.setattr(fleet, "_FRESH_SECONDS", 1)

    assert (await ask("fleet")).body is not (await ask("fleet")).body


async def test_an_answer_is_compressed_on_request_and_not_sent_again(ask):
    plain = await ask("fleet")

    assert gzip.decompress((await ask("fleet", Accept_Encoding="gzip")).body) == plain.body
    assert (await ask("fleet", If_None_Match=plain.headers["ETag"])).status == 304
    assert (await ask("fleet", query="find=team-1", If_None_Match=plain.headers["ETag"])).status == 200


@pytest.mark.parametrize(
    ("resource", "more", "status"),
    [
        ("nodes", {"name": "nowhere"}, 404),
        ("fleet", {"query": "show=all"}, 400),
        ("fleet", {"query": "find=" + "x" * 321}, 400),
    ],
)
async def test_a_bad_question_is_refused(ask, resource, more, status):
    with pytest.raises(Failure) as refusal:
        await ask(resource, **more)

    assert refusal.value.status == status
