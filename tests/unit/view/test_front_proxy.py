"""Only the API server is admitted, by its certificate, over real TLS."""

from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
import trustme

from tests.support.front_proxy import published, served
from tonnage.api.view import ROOT
from tonnage_view.access.callers import Caller, read_rules

ADMIN = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
NO_CONNECTION = "no connection"


@pytest.fixture
async def view(tmp_path):
    async with served(tmp_path) as running:
        yield running


async def outcome(session, path=ROOT, headers=ADMIN):
    try:
        async with session.get(path, headers=headers) as response:
            await response.read()
            return response.status
    except aiohttp.ClientConnectionError:
        return NO_CONNECTION


async def outcome_of_new(session, **options):
    async with session:
        return await outcome(session, **options)


async def test_the_api_server_is_admitted_if_it_names_a_user(view):
    assert await outcome_of_new(view.client(view.authority)) == 200
    assert await outcome_of_new(view.client(view.authority), headers={}) == 401


@pytest.mark.parametrize("path", [ROOT, f"{ROOT}/anything", "/openapi/v2"])
async def test_headers_without_a_certificate_are_refused_with_a_status(view, path):
    async with view.client() as session, session.get(path, headers=ADMIN) as response:
        body = await response.json()

    assert (response.status, body["kind"], body["reason"]) == (401, "Status", "Unauthorized")


async def test_probes_need_no_certificate(view):
    assert [await outcome_of_new(view.client(), path=path) for path in ("/healthz", "/readyz")] == [200, 200]


async def test_with_probes_elsewhere_a_stranger_cannot_even_send_headers(tmp_path):
    async with served(tmp_path, serves_probes=False) as view:
        assert await outcome_of_new(view.client(), path="/healthz") == NO_CONNECTION
        assert await outcome_of_new(view.client(view.authority)) == 200


async def test_another_ca_and_an_expired_certificate_are_refused(view):
    yesterday = datetime.now(UTC) - timedelta(days=1)

    assert await outcome_of_new(view.client(trustme.CA())) == NO_CONNECTION
    assert await outcome_of_new(view.client(view.authority, not_after=yesterday)) == NO_CONNECTION


async def test_another_name_is_refused_unless_no_names_are_listed(view):
    assert await outcome_of_new(view.client(view.authority, "a-kubelet")) == 401

    view.proxy.configure(published(view.authority, names=None))

    assert await outcome_of_new(view.client(view.authority, "a-kubelet")) == 200


async def test_a_listed_ca_need_not_be_a_root(view):
    view.proxy.configure(published(intermediate := trustme.CA().create_child_ca()))

    assert await outcome_of_new(view.client(intermediate)) == 200


async def test_a_ca_that_is_replaced_opens_nothing_even_on_a_connection_that_is_open(view):
    new = trustme.CA()
    async with view.client(view.authority) as old:
        assert await outcome(old) == 200

        view.proxy.configure(published(view.authority, new))
        assert (await outcome(old), await outcome_of_new(view.client(new))) == (200, 200)

        view.proxy.configure(published(new))
        assert (await outcome(old), await outcome_of_new(view.client(new))) == (NO_CONNECTION, 200)


@pytest.mark.parametrize(
    "change",
    [
        {"requestheader-client-ca-file": ""},
        {"requestheader-client-ca-file": "not PEM é"},
        {"requestheader-allowed-names": "front-proxy"},
    ],
)
async def test_rules_that_cannot_be_used_admit_nobody_until_they_are_mended(view, change):
    view.proxy.configure(published(view.authority) | change)

    assert await outcome_of_new(view.client(view.authority)) == 401
    assert await outcome_of_new(view.client(), path="/readyz") == 503

    view.proxy.configure(published(view.authority))
    assert await outcome_of_new(view.client(view.authority)) == 200


def test_only_the_published_headers_name_the_user():
    headers = [
        ("x-remote-user", "ada"),
        ("X-Remote-Uid", "7"),
        ("X-Remote-Group", "b, with a comma"),
        ("X-Remote-Group", "a"),
        ("X-Remote-Extra-Example.com%2fScopes", "One"),
        ("X-Remote-Extra-Example.com%2fScopes", "two"),
        ("X-Other-User", "eve"),
    ]
    extra = ("example.com/scopes", "One"), ("example.com/scopes", "two")
    other = {"requestheader-username-headers": '["X-None", "X-Other-User"]'}

    assert read_rules(published()).caller(headers) == Caller("ada", "7", ("b, with a comma", "a"), extra)
    assert read_rules(other).caller(headers) == Caller("eve")
