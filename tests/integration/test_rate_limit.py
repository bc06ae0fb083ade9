"""Which limit a topology process ends up with, and that all its requests draw on it."""

import asyncio

import pytest

from tonnage.kube import client
from tonnage.kube.limiter import Limiter
from tonnage.runtime.settings import load_settings
from tonnage_topology import main


class Started(Exception):
    pass


@pytest.mark.parametrize(
    ("file", "environ", "limit"),
    [
        ("", {}, (5, 10)),
        ("kubeClient: {qps: 50, burst: 70}", {}, (50, 70)),
        ("kubeClient: {qps: 50, burst: 70}", {"KUBE_QPS": " 7.5 "}, (7.5, 70)),
        ("", {"KUBE_QPS": "0", "KUBE_BURST": "3"}, (5, 3)),
        ("", {"KUBE_QPS": "7", "KUBE_BURST": "", "TONNAGE_KUBE_CLIENT__QPS": "9"}, (9, 10)),
    ],
)
async def test_the_settings_reach_the_one_bucket(stack, tmp_path, monkeypatch, file, environ, limit):
    buckets = []
    monkeypatch.setattr(
        "tonnage.kube.limiter.AsyncLimiter", lambda burst, period: buckets.append((burst / period, burst))
    )

    def listen(*args, **options):
        raise Started

    monkeypatch.setattr(main, "listen", listen)
    (path := tmp_path / "settings.yaml").write_text(file)
    environ = environ | {"TONNAGE_KUBE_CLIENT__KUBECONFIG": str(stack.kubeconfig_of("topology"))}

    with pytest.raises(Started):
        await main.serve(load_settings(path, environ))

    assert buckets == [pytest.approx(limit)]


@pytest.mark.parametrize(
    ("asked", "limit"), [((0, 0), (5, 10)), ((99, 99), (5, 10)), ((2, 0), (2, 10)), ((99, 3), (5, 3))]
)
def test_a_request_can_only_lower_the_limit(asked, limit):
    lowered = Limiter(5, 10).lowered(*asked)

    assert (lowered.qps, lowered.burst) == limit


async def test_every_kind_of_request_takes_a_token_from_the_process_bucket(world, monkeypatch):
    async with client.connect(str(world.stack.kubeconfig), qps=1000, burst=1000, timeout=5) as kube:
        taken = []

        async def take(background):
            taken.append(background)

        monkeypatch.setattr(kube._limiter, "_take", take)
        slowed, path = kube.slowed(500, 500), f"/api/v1/namespaces/{world.namespace}/secrets"

        await slowed.post(path, {"metadata": {"name": "a"}}, dict, background=True)
        await slowed.patch(f"{path}/a", {}, dict)
        await slowed.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", dict)
        lines = slowed.lines(path, {"watch": "true"}, accept="application/json", silence=5)
        await anext(lines)
        await lines.aclose()
        await slowed.delete(f"{path}/a", background=True)

    assert taken == [True, False, False, False, True]


async def test_retry_after_holds_background_work_back_and_nothing_urgent(spawn):
    process = Limiter(1000, 1000)
    process.lowered(500, 500).back_off(300)

    background = spawn(process.take(background=True))
    await asyncio.sleep(0)
    await process.take()

    assert not background.done()
