"""What the view's server does around any handler, with real SubjectAccessReviews."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from msgspec import Struct

from tests.support.front_proxy import served
from tests.support.proxy import proxied, refuse
from tests.support.waiting import until
from tonnage.api.view import view_path
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Unanswered
from tonnage.model.errors import Invalid
from tonnage.runtime.http import json_response
from tonnage_cli.cluster import administer
from tonnage_view import server
from tonnage_view.access import reviews
from tonnage_view.access.callers import Caller
from tonnage_view.access.reviews import ALLOWED_SECONDS, Reviews
from tonnage_view.routing import Failure, Route, read_query

ADMIN = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
ADA = Caller("ada")


class Query(Struct):
    limit: int = 0


async def echo(request, audience):
    return json_response([audience.namespace, audience.sees_all, read_query(request, Query).limit])


async def allow_ada(world):
    """Returns the binding's path, once it has taken effect."""
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{world.namespace}/rolebindings"
    role, subject = {"kind": "ClusterRole", "name": "view"}, {"kind": "User", "name": "ada"}
    await world.kube.post(path, {"metadata": {"name": "ada"}, "roleRef": role, "subjects": [subject]}, dict)
    await until(lambda: sees(Reviews(world.kube), world.namespace))
    return f"{path}/ada"


async def sees(reviewer, namespace):
    try:
        return bool(await reviewer.audience(ADA, namespace))
    except Failure:
        return False


async def test_a_handler_gets_its_audience_and_each_failure_becomes_a_status(world, tmp_path):
    errors = {
        "missing": Failure(404, "no such thing"),
        "invalid": Invalid("bad"),
        "down": Unavailable("no ledger"),
        "kube": Unanswered("pod other-tenant/secret"),
    }

    async def fail(request, _audience):
        raise errors[request.match_info["name"]]

    async def get(path, headers=ADMIN):
        async with session.get(path, headers=headers) as response:
            return response.status, await response.json()

    await allow_ada(world)
    routes = [Route("echoes", echo), Route("errors", fail, named=True, needs_namespace=True)]
    async with served(tmp_path, Reviews(world.kube), routes) as view, view.client(view.authority) as session:
        own = view_path("echoes", world.namespace)
        assert await get(f"{own}?limit=3", {"X-Remote-User": "ada"}) == (200, [world.namespace, False, 3])
        assert await get(own) == (200, [world.namespace, True, 0])
        assert await get(view_path("echoes")) == (200, ["", True, 0])
        for path in (f"{own}?limit=x", view_path("echoes", "Not_A_Name"), view_path("errors", name="down")):
            assert (await get(path))[1]["reason"] == "BadRequest"
        answers = {name: (await get(view_path("errors", "default", name)))[1] for name in errors}

    assert [each["code"] for each in answers.values()] == [404, 400, 503, 503]
    assert answers["missing"]["details"] == {"group": "view.tonnage.io", "kind": "errors", "name": "missing"}
    assert "other-tenant" not in str(answers)


async def test_one_tenants_slow_requests_delay_nobody_else(world, tmp_path):
    release = asyncio.Event()

    async def slow(request, audience):
        await release.wait()
        return await echo(request, audience)

    async def get(resource, headers):
        async with session.get(view_path(resource, world.namespace), headers=headers) as response:
            return response.status

    await allow_ada(world)
    routes = [Route("echoes", echo), Route("slow", slow)]
    async with served(tmp_path, Reviews(world.kube), routes) as view, view.client(view.authority) as session:
        flood = [asyncio.create_task(get("slow", {"X-Remote-User": "ada"})) for _ in range(40)]
        try:
            await until(lambda: sum(task.done() for task in flood) == 8, 20)
            assert await get("echoes", ADMIN) == 200
        finally:
            release.set()

        assert sorted(await asyncio.gather(*flood)) == [200] * 32 + [429] * 8


async def test_a_stream_ends_when_its_caller_loses_the_right_to_it(world, tmp_path, monkeypatch):
    async def endless(request, _audience):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"line\n")
            await asyncio.sleep(0.05)

    for module in (server, reviews):
        monkeypatch.setattr(module, "ALLOWED_SECONDS", 0.05)
    binding, path = await allow_ada(world), view_path("lines", world.namespace)
    async with (
        served(tmp_path, Reviews(world.kube), [Route("lines", endless, streams=True)]) as view,
        view.client(view.authority) as session,
        session.get(f"{path}?watch=true", headers={"X-Remote-User": "ada"}) as response,
    ):
        assert [await response.content.readline() for _ in range(5)] == [b"line\n"] * 5
        await world.kube.delete(binding)

        with pytest.raises(aiohttp.ClientPayloadError):
            await asyncio.wait_for(response.read(), 20)


async def test_a_review_is_remembered_briefly_and_only_so_many_are(world, monkeypatch):
    async def denied():
        return not await sees(Reviews(world.kube), world.namespace)

    now, binding = [0], await allow_ada(world)
    monkeypatch.setattr(reviews, "_MAX_REMEMBERED", 4)
    timed, crowded = (Reviews(world.kube, lambda: now[0]) for _ in range(2))
    assert [await sees(each, world.namespace) for each in (timed, crowded)] == [True, True]
    await world.kube.delete(binding)
    await until(denied)

    assert [await sees(each, world.namespace) for each in (timed, crowded)] == [True, True]
    for number in range(4):
        await sees(crowded, f"other-{number}")
    assert not await sees(crowded, world.namespace)
    now[0] = ALLOWED_SECONDS
    assert not await sees(timed, world.namespace)


async def test_a_review_names_all_of_the_user_and_one_that_fails_allows_nothing(world, tmp_path):
    caller = Caller("ada", "7", ("system:masters",), (("scopes", "a"), ("scopes", "b")))
    async with (
        proxied(world.stack, world.stack.kubeconfig_of("view"), tmp_path) as proxy,
        administer(proxy.kubeconfig) as kube,
    ):
        reviewer = Reviews(kube)
        proxy.on("POST", "subjectaccessreviews", refuse(500), times=1)
        with pytest.raises(Unanswered):
            await reviewer.audience(caller, "")
        assert (await reviewer.audience(caller, "")).sees_all

    assert json.loads(proxy.bodies[-1])["spec"] == {
        "user": "ada",
        "uid": "7",
        "groups": ["system:masters"],
        "extra": {"scopes": ["a", "b"]},
        "resourceAttributes": {"verb": "list", "version": "v1", "resource": "pods", "namespace": ""},
    }
