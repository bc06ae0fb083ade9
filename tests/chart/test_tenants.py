"""What a tenant can do, and learn from our ports, under the chart."""

import json
import ssl
import urllib.error
import urllib.request

import pytest

from tests.chart.api import Denied
from tests.chart.helm import render
from tests.chart.release import AGENT_NODE, FABRIC_NODES
from tests.support.tenant import tenant_of
from tests.support.visible_devices import ALL, HIDDEN, visible
from tests.support.waiting import until
from tests.support.world import container
from tonnage.kube.client import Rejected


def call(release, service, port, path, body=None, token=None):
    """The status and text that a pod elsewhere in the cluster would get."""
    trust = ssl.create_default_context(cadata=release.api.secret("tonnage-ca")["tls.crt"])
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
    )
    url = f"{'https' if port == 'https' else 'http'}://localhost:{release.pod(service).port(port)}{path}"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    try:
        with direct.open(request, timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


async def test_each_guard_is_in_force(world):
    node = await world.add_node()
    binding = {"metadata": {"name": "other"}, "target": {"name": node}}
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "16Gi"}}}
    denied = {
        "pod has node assigned": {"labels": {"hami.io/webhook": "ignore"}, "spec": {"nodeName": node}},
        "write the annotation tonnage.io/gang-size": {"annotations": {"tonnage.io/gangsize": "2"}},
        "may write tonnage.io/granted-scope": {"gpu": 0, "annotations": {"tonnage.io/granted-scope": "x"}},
        "devices that it was not granted": {"gpu": 0, "annotations": {"cdi.k8s.io/x": "nvidia.com/gpu=all"}},
    }
    async with tenant_of(world) as tenant:
        for message, options in denied.items():
            with pytest.raises(Rejected, match=message):
                await tenant.post(world.pods_path, world.manifest("p", **options), dict)
        plain = await tenant.post(world.pods_path, world.manifest("plain", container(gpu=0) | ALL), dict)
        await tenant.post(world.pods_path, world.manifest("other", spec={"schedulerName": "volcano"}), dict)
        app = container(mem=1000) | {"envFrom": [{"secretRef": {"name": "mine"}}]}
        await tenant.post(world.pods_path, world.manifest("slice", app), dict)

    assert visible(plain["spec"]["containers"][0]) == HIDDEN
    annotations = (await world.running("slice"))["metadata"]["annotations"]
    assert annotations["cards.slice.tonnage.io/app"] == world.card(node)
    with pytest.raises(Rejected, match="only Tonnage grants those of node"):
        await world.kube.post(f"{world.pods_path}/other/binding", binding, dict)
    with pytest.raises(Rejected, match="write 16384"):
        await world.kube.post(f"/api/v1/namespaces/{world.namespace}/resourcequotas", quota, dict)


def test_the_agents_token_reaches_only_its_own_node(release):
    agent = release.api.as_account("tonnage-agent", pod=release.pod("agent").name)
    patch = {"metadata": {"annotations": {"hami.io/node-nvidia-score": "[]"}}}

    agent("PATCH", f"/api/v1/nodes/{AGENT_NODE}?dryRun=All", patch)
    with pytest.raises(Denied, match="only the node that its token names"):
        agent("PATCH", f"/api/v1/nodes/{FABRIC_NODES[0]}", patch)


async def test_only_the_service_monitors_token_opens_the_names_of_tenants(release, world):
    await world.add_node()
    await world.set_quota(mem=4321)
    await world.add_pod("secret-project", mem=1000)
    await world.running("secret-project")
    monitor = render({"telemetry": {"serviceMonitor": {"enabled": True}}})["ServiceMonitor", "tonnage"]
    source = monitor["spec"]["endpoints"][0]["authorization"]["credentials"]
    token = release.api.secret(source["name"])[source["key"]]

    await until(
        lambda: "secret-project" in call(release, "accounting", "telemetry", "/metrics", token=token)[1]
    )

    ports = [(name, "telemetry") for name in release.pods if name != "nats"]
    for service, port in (*ports, ("admission", "https"), ("refit", "https")):
        status, text = call(release, service, port, "/metrics")
        assert (status, "secret-project" in text) == (200, False)
        assert f'"{world.namespace}"' not in text
        assert call(release, service, port, "/metrics", token=token)[0] == 200


def test_only_the_api_server_knows_the_path_that_tells_of_tenants(release):
    review = {"request": {"uid": "1", "namespace": "other"}}
    token = release.api.secret("tonnage-admission-token")["token"]

    paths = "/validate", "/validate/", f"/validate/{token[:-1]}", f"/validate/{token}"

    assert [call(release, "admission", "https", path, review)[0] for path in paths] == [404, 404, 404, 200]
