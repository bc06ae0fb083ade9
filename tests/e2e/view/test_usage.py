"""`tonnage usage` on the real stack, as an administrator and as a tenant, and through the view's death."""

import csv
import io
import json
import time

import pytest

from tests.e2e.operate.cli import data, error, kubeconfig_with, text, tonnage
from tests.support import stacks
from tests.support.queued_cluster import queue_json
from tests.support.replicas import replica
from tests.support.tenant import tenant_of
from tests.support.waiting import until
from tests.support.world import container, world_in
from tonnage.api.view import view_path
from tonnage.kube.client import Rejected
from tonnage.model.queue import QUEUES_PATH
from tonnage.model.timestamps import unix_seconds

pytestmark = pytest.mark.stack(stacks.QUEUES)

USE = "tonnage.io/simulated-use"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/tonnage/leases/tonnage-view"


async def run_pod(world, name, use="", **amounts):
    app = container(**amounts)
    app["resources"]["requests"] = {"cpu": "100m", "memory": "128Mi"}
    await world.add_pod(name, app, annotations={USE: use} if use else {})
    await world.running(name)


async def stored_after(world, moment):
    """The namespace's report, once it reaches past a Unix time."""

    async def reached():
        await world.until_ready("view")
        code, out, err = await tonnage(
            "usage", "--dir", world.stack.root, "-n", world.namespace, "-o", "json"
        )
        assert code == 0, err
        report = json.loads(out)
        return (unix_seconds(report["recordedUntil"]) or 0) > moment and report

    return await until(reached)


async def test_a_tenant_sees_its_own_hours_and_idle_slices_and_an_administrator_everyones(world, tmp_path):
    admin = "--dir", world.stack.root
    queue = queue_json(world.namespace) | {"apiVersion": "tonnage.io/v1", "kind": "Queue"}
    await world.kube.post(QUEUES_PATH, queue, dict)
    world.controllers.append(f"{QUEUES_PATH}/{world.namespace}")
    async with world_in(world.stack) as other, tenant_of(world):
        await world.add_node(cards=2)
        await other.add_node()
        await run_pod(world, "notebook", "memory=3000,cores=0,idle=7200", mem=8000, cores=50)
        await run_pod(world, "unmeasured", mem=4000)
        await run_pod(other, "secret", "memory=1000,cores=40,observed=7200", mem=16000, cores=50)
        account = f"/api/v1/namespaces/{world.namespace}/serviceaccounts/tenant/token"
        token = (await world.kube.post(account, {"spec": {}}, dict))["status"]["token"]
        config = kubeconfig_with(world.stack.kubeconfig, tmp_path / "config", user={"token": token})
        own = "--kubeconfig", config, "-n", world.namespace

        async def measured():
            rows = (await data("usage", *admin))["rows"]
            found = {row["namespace"]: row for row in rows if row["measured"] > 0.0005}
            return {world.namespace, other.namespace} <= found.keys() and found

        rows = await until(measured)
        mine, theirs = rows[world.namespace], rows[other.namespace]
        assert (mine["queue"], theirs["queue"]) == (world.namespace, "(implicit)")
        assert (mine["used"], theirs["used"] / theirs["measured"]) == (0, pytest.approx(0.4, abs=0.01))
        assert mine["measured"] < mine["granted"]

        (holder,) = (await data("usage", "--idle", *own))["holders"]
        assert (holder["pod"], holder["cards"], holder["idleSeconds"] >= 7200) == ("notebook", 0.5, True)
        assert holder["suggestion"] == {"nvidia.com/gpumem": 3840, "nvidia.com/gpucores": 5}
        assert f"{other.namespace}/secret/app" in await text("usage", "--idle", *admin)

        for options in ([], ["--idle"], ["--by", "day,queue,namespace"]):
            for output in ("text", "json", "csv"):
                code, out, err = await tonnage("usage", *options, *own, "-o", output)
                assert (code, world.namespace in out, other.namespace in out + err) == (0, True, False)
        assert "may not see" in await error("usage", "--kubeconfig", config, "-n", other.namespace)

    _, out, _ = await tonnage("usage", *own, "--by", "namespace", "--price", "2", "-o", "csv")
    (row,) = csv.DictReader(io.StringIO(out))
    assert float(row["cost"]) == 2 * float(row["granted_card_hours"]) > 0
    assert (await data("usage", *own, "--month", "2001-01"))["rows"] == []
    async with world.http.get(f"{world.urls['view']}/metrics", ssl=False) as response:
        assert f'usage_granted_card_seconds_total{{namespace="{world.namespace}"' in await response.text()


@pytest.mark.parametrize(
    "query", [{"from": "2026-02-30"}, {"from": "2026-03-02", "to": "2026-03-01"}, {"by": ""}]
)
async def test_a_bad_query_is_refused(world, query):
    await stored_after(world, 0)
    with pytest.raises(Rejected) as refusal:
        await world.kube.get(view_path("usage"), dict, query)
    assert refusal.value.status == 400


async def test_the_total_is_right_through_a_kill_and_a_takeover(world):
    async def holder():
        return (await world.kube.get(LEASE, dict))["spec"].get("holderIdentity")

    await world.add_node()
    await stored_after(world, 0)
    earliest_start = time.time()
    await run_pod(world, "train", mem=16000)
    latest_start = time.time()

    await world.restart("view")
    await stored_after(world, time.time())
    first = await holder()
    async with replica(world.stack, "view") as standby:
        with world.paused("view"):
            await until(lambda: "recording usage" in standby.log.read_text())
            assert await holder() != first
        await stored_after(world, time.time())
    earliest_end = time.time()
    await world.delete("train")
    await world.until_accounts(({}, (0, 0)))
    latest_end = time.time()

    seconds = 3600 * (await stored_after(world, latest_end + 2))["total"]["granted"]
    assert earliest_end - latest_start - 2 < seconds < latest_end - earliest_start + 2
