"""The console's guards and relay, against a stand-in API server that records what reaches it."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest
import stamina
import trustme
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from tests.support.waiting import until
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import ConsoleSettings, Settings, TelemetrySettings, load_settings
from tonnage_cli.stack.ports import Ports
from tonnage_console.local import local_console
from tonnage_console.main import serve
from tonnage_console.site import SCREENS

ROOT = "/apis/view.tonnage.io/v1"
OWN_TOKEN = "the-kubeconfigs-token"


@pytest.fixture
async def api(tmp_path):
    async def answer(request):
        server.seen.append((request, await request.read()))
        if "stall" in request.query:
            await server.resume.wait()
        if "refuse" in request.query:
            return web.json_response({"kind": "Status", "code": 403, "message": "no"}, status=403)
        if request.headers.get("If-None-Match") == '"one"':
            return web.Response(status=304)
        headers = {"ETag": '"one"', "Set-Cookie": "a=b", "Audit-Id": "1"}
        return web.Response(text='{"v":1}', content_type="text/html", headers=headers)

    app, authority = web.Application(), trustme.CA()
    app.router.add_route("*", "/{path:.*}", answer)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server = TestServer(app)
    await server.start_server(ssl=tls, max_field_size=64 << 10)
    server.seen, server.address, server.ca_file = [], f"https://127.0.0.1:{server.port}", tmp_path / "ca.crt"
    server.resume = asyncio.Event()
    authority.cert_pem.write_to_path(server.ca_file)
    yield server
    await server.close()


@pytest.fixture
def kubeconfig(api, tmp_path):
    cluster = {"server": api.address, "certificate-authority": str(api.ca_file)}
    content = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "ml"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": OWN_TOKEN}}],
    }
    (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(content))
    return path


@pytest.fixture
async def console(kubeconfig):
    async with local_console([kubeconfig], "", "", 0) as running:
        yield running


async def fetch(url, method="GET", **options):
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, allow_redirects=False, **options) as response,
    ):
        response.body = await response.read()
        return response


def at(console, path, query=""):
    address = URL(console.address)
    return URL(f"{address.origin()}{path}?{query}{'&' * bool(query)}{address.query_string}", encoded=True)


async def test_a_question_reaches_the_view_as_the_user_and_nothing_else_crosses(api, console):
    headers = {"Authorization": "Bearer other", "Impersonate-User": "admin", "Cookie": "a=b"}

    reply = await fetch(at(console, "/api/namespaces/ml/fleet", "find=a%26b"), headers=headers)

    ((request, _),) = api.seen
    assert (request.path, dict(request.query)) == (f"{ROOT}/namespaces/ml/fleet", {"find": "a&b"})
    assert request.headers["Authorization"] == f"Bearer {OWN_TOKEN}"
    assert not {"Impersonate-User", "Cookie"} & set(request.headers)
    assert (reply.status, reply.content_type, reply.body) == (200, "application/json", b'{"v":1}')
    assert not {"Set-Cookie", "Audit-Id"} & set(reply.headers)


async def test_the_views_refusal_and_an_unchanged_answer_are_passed_on(console):
    refused = await fetch(at(console, "/api/overview", "refuse=1"))
    etag = (await fetch(at(console, "/api/fleet"))).headers["ETag"]
    unchanged = await fetch(at(console, "/api/fleet"), headers={"If-None-Match": etag})

    assert (refused.status, json.loads(refused.body)["message"]) == (403, "no")
    assert unchanged.status == 304


@pytest.mark.parametrize("query", ["", "?token=", "?token=guess", "?token=%C3%A9"])
async def test_nothing_is_served_without_the_token(api, console, query):
    origin = URL(console.address).origin()

    for path in ("/", "/fleet", "/session", "/api/overview"):
        assert (await fetch(f"{origin}{path}{query}")).status == 403
    assert api.seen == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:80"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://["}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
    ],
)
async def test_only_its_own_page_at_a_loopback_name_is_answered(api, console, headers, status):
    assert (await fetch(at(console, "/api/overview"), headers=headers)).status == status
    assert bool(api.seen) == (status == 200)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/api/v1/secrets"),
        ("GET", "/api/namespaces/ml/secrets"),
        ("GET", "/api/namespaces/%2E%2E/overview"),
        ("GET", "/api/nodes/..%2F..%2F..%2F..%2Fapi%2Fv1%2Fsecrets"),
        ("GET", "/api/nodes"),
        ("POST", "/api/usereports"),
        ("POST", "/api/overview"),
        ("DELETE", "/api/nodes/a"),
        ("GET", "/static/../site.py"),
    ],
)
async def test_no_other_path_or_method_is_relayed(api, console, method, path):
    assert (await fetch(at(console, path), method, json={})).status in (400, 404)
    assert api.seen == []


async def test_a_placement_is_relayed_only_as_json_of_a_modest_size(api, console):
    url = at(console, "/api/namespaces/ml/placements")

    assert (await fetch(url, "POST", data="{}")).status == 415
    assert (await fetch(url, "POST", json="x" * 70_000)).status == 413
    assert (await fetch(url, "POST", json={"pod": {}})).status == 200
    assert [body for _, body in api.seen] == [b'{"pod": {}}']


async def test_every_screen_is_confined_and_none_holds_the_users_credentials(console):
    for path in (*SCREENS, "session", "nothing"):
        reply = await fetch(at(console, f"/{path}"))

        assert reply.status == (404 if path == "nothing" else 200)
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert OWN_TOKEN.encode() not in reply.body


async def test_a_cluster_that_is_down_is_a_status_that_says_so(api, console):
    await api.close()

    reply = await fetch(at(console, "/api/overview"))

    assert (reply.status, json.loads(reply.body)["reason"]) == (502, "Unreachable")


async def test_requests_past_the_limit_are_refused_at_once(api, console, monkeypatch):
    monkeypatch.setattr("tonnage_console.relay._MAX_IN_PROGRESS", 1)
    stalled = asyncio.create_task(fetch(at(console, "/api/overview", "stall=1")))
    await until(lambda: api.seen)

    refused = await fetch(at(console, "/api/overview"))
    api.resume.set()

    assert (refused.status, (await stalled).status) == (503, 200)
    assert (await fetch(at(console, "/api/overview"))).status == 200


async def test_the_browsers_address_works_once(console):
    wrong = await fetch(console.one_time_address + "x")
    first, second = await fetch(console.one_time_address), await fetch(console.one_time_address)

    assert (wrong.status, first.status, second.status) == (403, 303, 403)
    assert console.address.endswith(first.headers["Location"])


async def test_a_port_in_use_is_a_clear_error(console, kubeconfig):
    port = URL(console.address).port

    with pytest.raises(SettingsError, match=f"cannot listen on 127.0.0.1:{port}: Address already in use"):
        async with local_console([kubeconfig], "", "", port):
            pass


@asynccontextmanager
async def behind_proxy(api, **keys):
    with closing(Ports()) as ports:
        listen, probes = (f"127.0.0.1:{ports[name]}" for name in ("console", "probes"))
        config = ConsoleSettings(listen, api_server=api.address, ca_file=str(api.ca_file), **keys)
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(serve(Settings(console=config, telemetry=TelemetrySettings(probes))))
            async for attempt in stamina.retry_context(aiohttp.ClientError, attempts=None, wait_max=0.1):
                with attempt:
                    await fetch(f"http://{probes}/readyz")
            yield f"http://{listen}"
            task.cancel()


async def test_behind_a_proxy_it_has_only_each_callers_own_token(api):
    long = "a." * 10_000
    async with behind_proxy(api) as url:
        for headers, status in [
            ({"Authorization": "Bearer ann", "Host": "gpus.example"}, 200),
            ({}, 401),
            ({"Authorization": "Basic YW5uOg=="}, 401),
            ({"Authorization": "Bearer ann", "Origin": "https://other.example"}, 403),
            ({"Authorization": f"Bearer {long}", "Cookie": f"session={long}"}, 200),
        ]:
            assert (await fetch(f"{url}/api/overview", headers=headers)).status == status
        assert (await fetch(f"{url}/metrics", headers={"Authorization": "Bearer ann"})).status == 404

    assert [request.headers["Authorization"] for request, _ in api.seen] == ["Bearer ann", f"Bearer {long}"]


async def test_the_proxy_may_use_another_header(api):
    async with behind_proxy(api, token_header="X-Forwarded-Access-Token") as url:
        await fetch(f"{url}/api/overview", headers={"Authorization": "Bearer bob"})
        await fetch(f"{url}/api/overview", headers={"X-Forwarded-Access-Token": "ann"})

    assert [request.headers["Authorization"] for request, _ in api.seen] == ["Bearer ann"]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("LISTEN", "0.0.0.0:9447", "loopback"), ("API_SERVER", "http://api.example", "https://")],
)
def test_tokens_never_cross_the_network_in_the_clear(variable, value, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(None, {f"TONNAGE_CONSOLE__{variable}": value})
