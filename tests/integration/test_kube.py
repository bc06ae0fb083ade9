"""The Kubernetes client, its watches and the lease, against the real API server through a faulty link."""

import asyncio

import pytest
from aiohttp import web

from tests.support.proxy import proxied, refuse
from tests.support.waiting import until
from tonnage.kube.client import Absent, Rejected, Unanswered, connect, pod_path
from tonnage.kube.events import Recorder
from tonnage.kube.lease import Lease, LeaseLost
from tonnage.kube.listing import Listed, list_all
from tonnage.kube.watch import Rewound, follow
from tonnage.model.objects import KubeObject, Metadata


@pytest.fixture
async def link(world, tmp_path):
    async with (
        proxied(world.stack, world.stack.kubeconfig, tmp_path) as proxy,
        connect(str(proxy.kubeconfig), qps=1000, burst=1000, timeout=5) as proxy.kube,
    ):
        proxy.path = f"/api/v1/namespaces/{world.namespace}/secrets"
        yield proxy


def named(name, **rest):
    return {"metadata": {"name": name}, **rest}


async def test_a_429_is_repeated_after_its_retry_after(link):
    throttled = link.on("POST", "/secrets", refuse(429, **{"Retry-After": "0"}), times=2)

    assert (await link.kube.post(link.path, named("a"), KubeObject)).metadata.name == "a"
    assert len(throttled.hits) == 2


@pytest.mark.parametrize(("status", "error"), [(403, Rejected), (408, Unanswered), (504, Unanswered)])
async def test_only_a_refusal_proves_that_a_write_was_not_applied(link, status, error):
    link.on("POST", "/secrets", refuse(status), times=1)

    with pytest.raises(error, match="injected"):
        await link.kube.post(link.path, named("a"), KubeObject)


@pytest.mark.parametrize("namespace", ["default", "never-made"])
@pytest.mark.parametrize("name", ["none", "no ne", "a/b"])
async def test_the_api_server_says_that_a_pod_is_absent(world, namespace, name):
    with pytest.raises(Absent):
        await world.kube.get(pod_path(namespace, name), KubeObject)
    with pytest.raises(Absent):
        await world.kube.patch(
            pod_path(namespace, name), {"metadata": {"annotations": {"a": "b"}}}, KubeObject
        )
    with pytest.raises(Absent):
        await world.kube.delete(pod_path(namespace, name))


async def test_no_other_404_says_that_an_object_is_absent(link):
    link.on("GET", "/secrets/behind-a-proxy", refuse(404))

    for path in (f"{link.path}/behind-a-proxy", "/apis/not.served/v1/things/a"):
        with pytest.raises(Rejected, match="404") as raised:
            await link.kube.get(path, KubeObject)
        assert not isinstance(raised.value, Absent)


async def test_a_redirect_is_not_taken_for_the_answer_to_a_write(link):
    link.on("POST", "/secrets", refuse(302, Location=link.path))

    with pytest.raises(Unanswered, match="302"):
        await link.kube.post(link.path, named("a"), KubeObject)


async def test_a_write_that_may_have_been_applied_is_not_repeated(link):
    link.on("POST", "/secrets", refuse(504, **{"Retry-After": "0"}), times=1)

    with pytest.raises(Unanswered):
        await link.kube.post(link.path, named("a"), KubeObject)


async def test_a_stalled_call_ends_at_its_deadline(link):
    link.on("GET", "/secrets", lambda forward: asyncio.Future())

    async with connect(str(link.kubeconfig), qps=10, burst=10, timeout=0.2) as kube:
        with pytest.raises(Unanswered, match=r"not answered in 0\.2 s"):
            await kube.get(link.path, KubeObject)


async def test_an_urgent_call_passes_queued_background_calls(link, spawn):
    async with connect(str(link.kubeconfig), qps=10, burst=1, timeout=5) as kube:
        background = [
            spawn(kube.post(link.path, named(f"b{n}"), KubeObject, background=True)) for n in range(100)
        ]
        await until(lambda: link.requests)

        await kube.post(link.path, named("urgent"), KubeObject)

        assert not background[-1].done()


async def test_a_list_follows_its_pages(world, link):
    await asyncio.gather(*(world.kube.post(link.path, named(f"s{n}"), KubeObject) for n in range(501)))

    listed = await list_all(link.kube, link.path, KubeObject, metadata_only=True)

    assert (len({item.metadata.name for item in listed.items}), len(link.requests)) == (501, 2)


async def test_a_list_hands_over_one_page_while_it_asks_for_the_next(world, link, monkeypatch):
    monkeypatch.setattr("tonnage.kube.listing._PAGE", 2)
    await asyncio.gather(*(world.kube.post(link.path, named(f"s{n}"), KubeObject) for n in range(3)))
    link.on("GET", "/secrets", lambda forward: forward(), times=1)
    link.on("GET", "/secrets", refuse(410))
    taken = []

    with pytest.raises(Rejected, match="410"):
        await list_all(link.kube, link.path, KubeObject, take=taken.extend)

    assert [item.metadata.name for item in taken] == ["s0", "s1"]


async def test_a_warning_does_not_wait_behind_routine_events(world, spawn, monkeypatch):
    monkeypatch.setattr("tonnage.kube.events._LULL_SECONDS", 3600)
    monkeypatch.setattr("tonnage.kube.events._REST_SECONDS", 3600)
    recorder, pod = Recorder(world.kube, "test"), Metadata("p", world.namespace, "uid")
    for _ in range(10):
        recorder.record("Pod", pod, "Routine", "")
    recorder.record("Pod", pod, "Trouble", "", warning=True)
    spawn(recorder.run())

    async def reasons():
        events = await world.kube.get(f"/api/v1/namespaces/{world.namespace}/events", dict)
        return [event["reason"] for event in events["items"]]

    assert await until(reasons) == ["Trouble"]


async def test_a_watch_resumes_after_a_cut_and_lists_again_after_a_410(world, link, spawn):
    seen = []

    async def watch():
        async for notice in follow(link.kube, link.path, KubeObject):
            items = notice.items if isinstance(notice, Listed) else [notice.item]
            seen.append((type(notice).__name__, [item.metadata.name for item in items]))

    spawn(watch())
    await until(lambda: seen)
    await world.kube.post(link.path, named("large", stringData={"x": "x" * 900_000}), KubeObject)
    await until(lambda: len(seen) == 2)
    link.cut_watches()
    await world.kube.delete(f"{link.path}/large")
    await world.kube.post(link.path, named("b"), KubeObject)
    await until(lambda: len(seen) == 4)

    async def expired(forward):
        return web.Response(text='{"type": "ERROR", "object": {"code": 410, "message": "too old"}}\n')

    link.on("GET", "watch", expired, times=1)
    link.cut_watches()

    await until(lambda: len(seen) == 5)
    assert seen == [
        ("Listed", []),
        ("Changed", ["large"]),
        ("Deleted", ["large"]),
        ("Changed", ["b"]),
        ("Listed", ["b"]),
    ]


async def test_a_lease_passes_on_when_it_is_released(world, spawn):
    first, second = (Lease(world.kube, world.namespace, "l", name, 3600) for name in "ab")
    await first.acquire()
    waiting = spawn(second.acquire())
    await until(lambda: second.held_by_other)
    await second.release()  # Not its to release.
    assert not waiting.done()

    async def passed_on():
        await first.release()  # It gives up silently after a second.
        return waiting.done()

    await until(passed_on)
    await waiting


async def test_a_holder_that_is_cut_off_gives_up_and_is_replaced(world, link, spawn):
    first = Lease(link.kube, world.namespace, "l", "a", 2)
    await first.acquire()
    keeping = spawn(first.keep())
    link.on("PATCH", "/leases", refuse(503))

    await asyncio.wait_for(Lease(world.kube, world.namespace, "l", "b", 2).acquire(), 30)

    with pytest.raises(LeaseLost):
        await asyncio.wait_for(keeping, 30)


@pytest.mark.parametrize("status", [200, 410, 503])
async def test_a_cluster_that_has_gone_back_in_time_ends_the_watch(link, status):
    async def end(forward):
        return web.Response(status=status)

    link.on("GET", "watch", end, times=1)

    with pytest.raises(Rewound):
        await asyncio.wait_for(anext(follow(link.kube, link.path, KubeObject, version=str(10**15))), 30)


async def test_a_pod_that_is_gone_is_absent_to_an_eviction_too(world):
    with pytest.raises(Absent):
        await world.kube.evict(world.namespace, "nobody", "uid", dry_run=True)
