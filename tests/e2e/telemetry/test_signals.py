"""Traces and metrics, on a stack of their own so that every number is this test's doing."""

import asyncio
import re

import aiohttp
import pytest

from tests.support.monitoring import (
    ALERTS,
    PANELS,
    otlp_receiver,
    prometheus,
    promtool,
    samples,
    scrape,
    value,
)
from tests.support.waiting import until
from tests.support.world import BY_HAND
from tonnage.kube.client import Rejected
from tonnage_cli.stack.control import running_stack

MIB = 1 << 20

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def receiver():
    with otlp_receiver() as running:
        yield running


@pytest.fixture(scope="module")
def stack(tmp_path_factory, receiver):
    folder = tmp_path_factory.mktemp("telemetry")
    settings = f"telemetry: {{otlpEndpoint: '{receiver[0]}/'}}\nadmission: {{overQuota: wait}}"
    (config := folder / "settings.yaml").write_text(settings)
    with running_stack(folder / "stack", nodes=1, config=config) as running:
        yield running


async def test_one_trace_follows_a_pod_from_filter_to_binding(world, receiver):
    await world.add_node()
    uid = (await world.add_pod("p", mem=100))["metadata"]["uid"]

    def paths():
        spans = {
            s.span_id: (service, s) for service, s in receiver[1] if s.trace_id.hex() == uid.replace("-", "")
        }

        def path(span_id):
            service, span = spans[span_id]
            target = [a.value.string_value.rpartition("/")[2] for a in span.attributes if a.key == "url.path"]
            above = path(span.parent_span_id) if span.parent_span_id in spans else ()
            return (*above, " ".join([service.removeprefix("tonnage-"), span.name, *target]))

        reserve, commit = "tonnage.accounting.reserve", "tonnage.accounting.commit"
        assert {
            ("scheduler filter", f"scheduler {reserve}", f"accounting {reserve}"),
            ("scheduler bind", f"scheduler kubernetes PATCH {world.nodes[0]}"),
            ("scheduler bind", f"scheduler {commit}", f"accounting {commit}"),
            ("scheduler bind", "scheduler kubernetes POST binding"),
        } <= set(map(path, spans))
        return True

    await until(paths)


async def test_a_callers_own_trace_is_continued(world, receiver):
    pod = await world.add_pod("p", mem=100, scheduler=BY_HAND)
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}

    async with world.http.post(f"{world.urls['scheduler']}/filter", json={"Pod": pod}, headers=headers):
        pass

    await until(lambda: [s for _, s in receiver[1] if (s.trace_id.hex(), s.name) == ("ab" * 16, "filter")])


async def test_hamis_gauges_have_its_labels_and_units(world):
    node = await world.add_node()
    await world.set_quota(mem=5000)
    await world.add_pod("p", mem=4000, cores=30)
    await world.running("p")
    card = {"node": node, "device_uuid": world.card(node), "zone": "vGPU"}
    device = card | {"device_index": "0", "device_type": "NVIDIA A30"}
    container = card | {"namespace": world.namespace, "pod": "p", "container_index": "0"}
    quota = {"namespace": world.namespace, "quota_name": "nvidia.com/gpumem", "zone": "vGPU"}

    async def shown(url):
        found = [(s.name, s.labels, s.value) for s in samples(await scrape(world, url))]
        for expected in [
            ("hami_gpu_memory_limit_bytes", device, 16_000 * MIB),
            ("hami_gpu_memory_allocated_bytes", device | {"device_cores": "100"}, 4000 * MIB),
            ("hami_gpu_core_allocated_ratio", device, 30),
            ("hami_node_gpu_memory_allocated_ratio", device, 0.25),
            ("hami_gpu_shared_count", device, 1),
            ("hami_vgpu_memory_allocated_bytes", container, 4000 * MIB),
            ("hami_resource_quota_used", quota | {"limit": "5000"}, 4000),
            ("hami_resource_quota_limit", quota, 5000),
        ]:
            assert expected in found
        return True

    await until(lambda: shown(world.urls["scheduler"]))
    await until(lambda: shown(world.urls["accounting"]))


async def busy_scene(world):
    await world.add_node()
    await world.set_quota(mem=4000)
    await asyncio.gather(*(world.add_pod(f"p{n}", mem=1000) for n in range(5)))
    with pytest.raises(Rejected):
        await world.add_pod("denied", cores=150)
    scheduler = world.urls["scheduler"]
    await until(lambda: value(world, scheduler, "tonnage_refusals_total", reason="ResourceQuotaNotFit"))
    await until(lambda: value(world, scheduler, "tonnage_pods_waiting"))


async def test_promtool_accepts_what_each_service_exposes(world):
    await busy_scene(world)

    for service in ("accounting", "scheduler", "admission", "refit", "topology", "view"):
        result = await asyncio.to_thread(
            promtool, "check", "metrics", text=await scrape(world, world.urls[service])
        )
        # This name of HAMi's ends as only a histogram's should.
        remarks = [
            line for line in result.stderr.splitlines() if not line.startswith("hami_gpu_shared_count")
        ]
        assert remarks == [], service


async def test_every_panel_has_data_and_every_alert_its_metrics(world, tmp_path):
    with prometheus(world.stack, tmp_path) as url:

        async def series(expression):
            query = expression.replace("$node", ".*").replace("$__rate_interval", "1m")
            try:
                async with world.http.get(f"{url}/api/v1/query", params={"query": query}) as response:
                    assert response.status == 200, await response.text()
                    assert (await response.json())["data"]["result"], expression
            except aiohttp.ClientConnectionError:
                return False
            return True

        await busy_scene(world)

        panels = [target["expr"] for panel in PANELS for target in panel["targets"]]
        names = {name for rule in ALERTS.values() for name in re.findall(r"tonnage_\w+", rule["expr"])}
        # This stack has no queues. tests/e2e/queues/test_resource.py checks theirs.
        for expression in (each for each in (*panels, *names) if "tonnage_queue_" not in each):
            await until(lambda expression=expression: series(expression))
