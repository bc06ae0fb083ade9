import asyncio
import itertools
import json

import pytest
from aiohttp import web

from tests.e2e.operate.cli import error, text, tonnage
from tests.support.proxy import proxied, refuse
from tests.support.recount import ALLOCATED
from tests.support.world import container

PODS = r"^/api/v1/pods\?"


@pytest.fixture
async def proxy(stack, tmp_path):
    async with proxied(stack, stack.kubeconfig, tmp_path) as made:
        yield made


def without(name):
    """As if the pod had been deleted and the ledger had not heard."""

    async def action(forward):
        listed = json.loads((await forward()).body)
        items = [pod for pod in listed["items"] if pod["metadata"]["name"] != name]
        return web.json_response(listed | {"items": items})

    return action


async def audit(world, *options):
    """With only this test's problems, since the stack is shared."""
    code, out, err = await tonnage("audit", "-o", "json", *options)
    assert err == ""
    report = json.loads(out)
    assert code == (1 if report["drift"] else 3 if report["problems"] else 0)
    return report | {"problems": [each for each in report["problems"] if world.namespace in each["name"]]}


async def test_no_alarm_while_pods_come_and_go(world):
    await world.add_node(cards=2)

    async def churn(lane):
        for number in itertools.count():
            await world.add_pod(name := f"p{lane}-{number}", mem=1000)
            await world.until_pod(name, lambda pod: "nodeName" in pod["spec"])
            await world.delete(name, grace=1)

    async with asyncio.TaskGroup() as group:
        lanes = [group.create_task(churn(lane)) for lane in range(4)]
        while len(world.heard("claim.released")) < 12:
            report = await audit(world, "--dir", world.stack.root, "--confirm", 60)
            assert (report["installed"], report["drift"], report["problems"]) == (True, [], [])
        for lane in lanes:
            lane.cancel()


async def test_a_difference_is_drift_only_if_it_lasts(world, proxy):
    node, through = await world.add_node(), ("--kubeconfig", proxy.kubeconfig)
    await world.add_pod("ghost", mem=3000)
    await world.running("ghost")
    await world.until_ledger_equals_recount()

    passing = proxy.on("GET", PODS, without("ghost"), times=2)
    assert "The ledger equals the recount" in (await tonnage("audit", *through))[1]
    assert len(passing.hits) == 2

    proxy.on("GET", PODS, without("ghost"))
    (drift,) = (await audit(world, "--confirm", 0.3, *through))["drift"]
    assert (drift["kind"], drift["name"], drift["recount"]) == ("pod", f"{world.namespace}/ghost", "nothing")
    assert f"bound on {node}: {world.card(node)} 3000 MiB" in drift["ledger"]

    proxy.on("GET", "^/api/v1/nodes", refuse(403))
    assert "HTTP 403" in await error("audit", *through, status=2)


async def test_a_hami_cluster_is_only_read(world, proxy):
    node = await world.add_node(kubelet=False)
    card, through = world.card(node), ("--kubeconfig", proxy.kubeconfig)
    await world.set_quota(mem=1500)
    for name, allocation in (("a", f"{card},NVIDIA,9000,0:;"), ("b", f"{card},NVIDIA,9000,0:;"), ("c", "?")):
        await world.add_exempt_pod(
            name,
            container(mem=900),
            annotations={ALLOCATED: allocation},
            spec={"nodeName": node},
        )
    config = {"device-config.yaml": "nvidia: {memoryFactor: 10, aKeyOfALaterRelease: 1}"}
    path = f"/api/v1/namespaces/{world.namespace}/configmaps"
    await world.kube.post(path, {"metadata": {"name": "hami-scheduler-device"}, "data": config}, dict)

    async def absent(forward):
        details = {"kind": "mutatingwebhookconfigurations", "name": "tonnage"}
        return web.json_response({"details": details}, status=404)

    proxy.on("GET", "mutatingwebhookconfigurations/tonnage", absent)
    proxy.on("GET", "view.tonnage.io", absent)

    earlier = len(proxy.requests)
    without_looking = await audit(world, *through, "--no-ledger")
    assert not [path for _, path in proxy.requests[earlier:] if "webhook" in path]
    report = await audit(world, *through)

    await world.kube.delete(f"{path}/hami-scheduler-device")
    assert report["problems"] == without_looking["problems"]
    assert (report["installed"], report["drift"]) == (False, [])
    assert report["settings"] == f"ConfigMap {world.namespace}/hami-scheduler-device"
    overbooked, over_quota, unreadable = report["problems"]
    assert overbooked == {
        "kind": "overbooked",
        "name": f"{node}/{card}",
        "message": "pods hold 18000 of 16000 MiB",
        "pods": [f"{world.namespace}/a", f"{world.namespace}/b"],
    }
    assert over_quota["message"] == "pods hold 18000, and quota gpu allows 15000"
    assert (unreadable["kind"], unreadable["name"]) == ("allocation", f"{world.namespace}/c")
    assert "by the defaults" in await text("audit", *through, status=3)
    assert "Tonnage is not installed" in await error("top", *through)
    assert {method for method, _ in proxy.requests} == {"GET"}
    assert not [path for _, path in proxy.requests if "secrets" in path]
