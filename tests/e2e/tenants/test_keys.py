"""Misspelt keys, keys that only Tonnage writes, and quotas that cannot work."""

import json
import subprocess

import pytest

from tests.support.tenant import tenant_of
from tests.support.world import container
from tonnage.kube.client import Rejected

LEDGERS = (
    "tonnage.io/granted-scope",
    "tonnage.io/possible-cards",
    "tonnage.io/gang-seat",
    "tonnage.io/earmark",
    "tonnage.io/idle-since",
)


async def test_a_near_miss_is_denied_with_the_right_spelling(world, tenant):
    for cards in (0, 1):
        for where in ("annotations", "labels"):
            pod = world.manifest("p", gpu=cards, **{where: {"tonnage.io/gangsize": "2"}})
            with pytest.raises(
                Rejected, match=r"would be ignored; write the annotation tonnage\.io/gang-size"
            ):
                await tenant.post(world.pods_path, pod, dict)


async def test_a_tenant_cannot_write_what_the_ledger_reads(world):
    async with tenant_of(world, "pods/status") as tenant:
        for key in (*LEDGERS, "hami.io/vgpu-devices-allocated"):
            routed = world.manifest("p", mem=1000, annotations={key: "x"})
            stored = await tenant.post(f"{world.pods_path}?dryRun=All", routed, dict)
            assert key not in stored["metadata"].get("annotations", {})
            with pytest.raises(Rejected, match=f"may write {key}"):
                await tenant.post(
                    world.pods_path, routed | {"spec": routed["spec"] | {"schedulerName": "x"}}, dict
                )

        await world.add_node()
        await tenant.post(world.pods_path, world.manifest("p", mem=1000), dict)
        await world.running("p")
        edits = [(key, "x") for key in LEDGERS] + [("tonnage.io/granted-scope", None)]
        for path in ("p", "p/status"):
            for key, value in edits:
                with pytest.raises(Rejected, match=f"may write {key}"):
                    await tenant.patch(
                        f"{world.pods_path}/{path}", {"metadata": {"annotations": {key: value}}}, dict
                    )


@pytest.mark.parametrize("key", ["cdi.k8s.io/mine", "nvidia.cdi.k8s.io/container.app"])
async def test_a_card_cannot_be_named_by_a_cdi_annotation(world, tenant, key):
    annotations = {key: "nvidia.com/gpu=all"}
    with pytest.raises(Rejected, match="devices that it was not granted"):
        await tenant.post(world.pods_path, world.manifest("p", gpu=0, annotations=annotations), dict)

    await tenant.post(world.pods_path, world.manifest("p", container(gpu=0)), dict)
    with pytest.raises(Rejected, match="devices that it was not granted"):
        await tenant.patch(f"{world.pods_path}/p", {"metadata": {"annotations": annotations}}, dict)


def apply_quota(world, hard, labels=None):
    """What kubectl prints as errors and warnings, and whether the quota was stored."""
    metadata = {"name": "cards", "namespace": world.namespace, "labels": labels or {}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
    stack = world.stack
    kubectl = [
        stack.bin / "kubectl",
        "--kubeconfig",
        stack.kubeconfig,
        "--cache-dir",
        stack.state / "kubectl",
    ]
    command = [*kubectl, "apply", "--validate=false", "-f", "-"]
    done = subprocess.run(command, input=json.dumps(quota), capture_output=True, text=True, timeout=60)
    return done.stderr, done.returncode == 0


async def test_a_quota_that_cannot_work_is_denied_and_a_doubtful_one_gets_a_warning(world):
    said, stored = apply_quota(world, {"limits.nvidia.com/gpumem": "16Gi"})
    assert ("write 16384" in said, stored) == (True, False)

    said, stored = apply_quota(world, {"requests.nvidia.com/gpumem": "16384"})
    assert ("Warning: requests.nvidia.com/gpumem counts only what pods state" in said, stored) == (True, True)


async def test_the_check_of_quotas_fails_open_and_an_old_mistake_stops_no_edit(world):
    wrong = {"limits.nvidia.com/gpumem": "16Gi"}
    with world.paused("admission"):
        assert apply_quota(world, wrong) == ("", True)

    said, stored = apply_quota(world, wrong, {"team": "a"})
    assert ("write 16384" in said, stored) == (True, True)
    said, stored = apply_quota(world, wrong | {"nvidia.com/gpu": "1"})
    assert ("write limits.nvidia.com/gpu" in said, stored) == (True, False)
