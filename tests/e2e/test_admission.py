"""The webhook behind a real API server, on a stack that denies over-quota pods, with HAMi's options set."""

import ssl

import pytest

from tests.support.recount import ALLOCATED, slices
from tests.support.replicas import replica
from tests.support.tenant import tenant_of
from tests.support.waiting import until
from tests.support.world import container
from tonnage.kube.client import Rejected
from tonnage_cli.stack import credentials
from tonnage_cli.stack.layout import Stack

FACTOR = 10
SETTINGS = f"nvidia: {{memoryFactor: {FACTOR}, overwriteEnv: true, gpuCorePolicy: force}}"

pytestmark = pytest.mark.stack(SETTINGS)


@pytest.mark.field("HAMi#2558")
async def test_a_pod_over_quota_is_denied_and_the_factor_scales_both_sides(world):
    node = await world.add_node()
    await world.set_quota(mem=500, factor=FACTOR)
    await world.add_pod("first", mem=300)
    assert slices(await world.running("first")) == {"app": [(world.card(node), 3000, 0)]}

    with pytest.raises(
        Rejected, match=r"exceeding resource quota: .*needs 2010 .* has only 2000 of its 5000 left"
    ):
        await world.add_pod("second", container(gpu=0), inits=[container("init", mem=201)])

    await world.add_pod("third", mem=200)
    await world.running("third")


async def test_a_direct_caller_learns_nothing_of_a_quota(world):
    await world.add_node()
    await world.set_quota(mem=500, factor=FACTOR)
    review = {"request": {"uid": "1", "namespace": world.namespace, "object": world.manifest("p", mem=501)}}
    url, token = world.urls["admission"], credentials.admission_token(world.stack)

    assert (await world.call("webhook", review, url))["response"]["allowed"] is True
    for path in ("validate", "validate/guess"):
        async with world.http.post(f"{url}/{path}", json=review) as response:
            assert response.status == 404
    assert "5000" in (await world.call(f"validate/{token}", review, url))["response"]["status"]["message"]


async def test_a_tenant_is_denied_what_the_ledger_would_refuse_of_cards_and_uncapped_cores(world):
    await world.add_node(cards=4, memory=10_000)
    path = f"/api/v1/namespaces/{world.namespace}/resourcequotas"
    hard = {"limits.nvidia.com/gpu": "2", "limits.nvidia.com/gpucores": "50"}
    await world.kube.post(path, {"metadata": {"name": "cards"}, "spec": {"hard": hard}}, dict)
    await until(world.limits)

    async with tenant_of(world) as tenant:
        with pytest.raises(Rejected, match=r"exceeding resource quota: .*nvidia\.com/gpu\b"):
            await tenant.post(world.pods_path, world.manifest("three", gpu=3, mem=1), dict)
        await tenant.post(world.pods_path, world.manifest("half", mem=500), dict)
        await world.running("half")
        with pytest.raises(Rejected, match=r"exceeding resource quota: .*nvidia\.com/gpucores"):
            await tenant.post(world.pods_path, world.manifest("uncapped", mem=1), dict)


@pytest.mark.field("HAMi#2929")
async def test_defaults_are_filled_in_and_a_second_admission_adds_nothing(world):
    shared = container("shared", gpu=0, mem=100)
    shared["resources"]["limits"]["nvidia.com/priority"] = "1"
    pod = await world.add_pod(
        "p", container("whole"), shared, container("cpu", gpu=0), scheduler="hami-scheduler"
    )

    policy = {"GPU_CORE_UTILIZATION_POLICY": "force"}
    assert pod["spec"]["schedulerName"] == "tonnage-scheduler"
    assert [
        (
            {key[11:]: value for key, value in c["resources"].get("limits", {}).items()},
            {e["name"]: e["value"] for e in c["env"] if e["name"].startswith(("NVIDIA", "CUDA", "GPU"))},
        )
        for c in pod["spec"]["containers"]
    ] == [
        ({"gpu": "1", "gpucores": "100"}, policy),
        ({"gpu": "1", "gpumem": "100", "priority": "1"}, {"CUDA_TASK_PRIORITY": "1"} | policy),
        ({}, policy | {"NVIDIA_VISIBLE_DEVICES": "none"}),
    ]
    copy = {
        "metadata": {"name": "copy", "annotations": {ALLOCATED: "GPU-x,NVIDIA,1,0:;"}},
        "spec": pod["spec"],
    }
    again = await world.kube.post(world.pods_path, copy, dict)
    assert again["spec"] == pod["spec"]
    assert "annotations" not in again["metadata"]


PRIVILEGED = container("helper", gpu=0) | {"securityContext": {"privileged": True}}


@pytest.mark.parametrize(
    ("containers", "options", "message"),
    [
        ([container(), PRIVILEGED], {}, "container helper is privileged"),
        ([container()], {"spec": {"nodeName": "n1"}}, "pod has node assigned.*kubernetes.io/hostname"),
        ([container(cores=150)], {}, "gpucores is '150', not a whole number from 0 to 100"),
        ([container()], {"annotations": {"hami.io/gpu-scheduler-policy": "pack"}}, "valid names are binpack"),
        ([container()], {"annotations": {"hami.io/numa-alignment": "yes"}}, "must be strict or best-effort"),
    ],
)
@pytest.mark.field("HAMi#2783", "HAMi#1931", "HAMi#611", "HAMi#960")
async def test_denials(world, containers, options, message):
    with pytest.raises(Rejected, match=message):
        await world.add_pod("p", *containers, **options)


async def test_with_the_ledger_away_a_pod_is_admitted_and_meets_the_quota_later(world):
    await world.add_node()
    await world.set_quota(mem=0)

    with world.paused("accounting"):
        await world.add_pod("p", mem=100)

    await world.waiting("p", "ResourceQuotaNotFit")


@pytest.mark.field("HAMi#653")
async def test_a_new_certificate_is_served_without_a_restart(world, tmp_path):
    other = Stack(tmp_path)
    other.state.mkdir()
    cert, key = tmp_path / "served.crt", tmp_path / "served.key"
    cert.write_bytes(world.stack.cert_file.read_bytes())
    key.write_bytes(world.stack.key_file.read_bytes())
    credentials.write_keys(other)
    async with replica(world.stack, "admission", ADMISSION__CERT_FILE=cert, ADMISSION__KEY_FILE=key) as child:
        cert.write_bytes(other.cert_file.read_bytes())
        await until(lambda: "keeping the old certificate" in child.log.read_text())
        assert await world.status_of(f"{child.url}/healthz") == 200

        key.write_bytes(other.key_file.read_bytes())

        await until(lambda: "certificate reloaded" in child.log.read_text())
        trust = ssl.create_default_context(cafile=other.ca_file)
        async with world.http.get(f"{child.url}/healthz", ssl=trust) as response:
            assert response.status == 200
