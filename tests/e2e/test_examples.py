"""The manifests in docs/examples, applied with kubectl to the stack that `tonnage up` makes."""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.waiting import until
from tests.support.world import HOLD, waiting_reason

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"

pytestmark = pytest.mark.stack("{preemption: {enabled: true}, reservations: {afterSeconds: 2}}", nodes=2)


async def run(*command):
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


@pytest.fixture
async def kubectl(world, stack):
    async def call(*words):
        flags = (
            "--kubeconfig",
            stack.kubeconfig,
            "--cache-dir",
            stack.state / "kubectl",
            "-n",
            world.namespace,
        )
        return await run(stack.bin / "kubectl", *flags, *words)

    yield call
    await call("delete", "jobs,deployments", "--all", "--cascade=foreground")


def tonnage(world, *words):
    return run(sys.executable, "-m", "tonnage_cli", *words, "--dir", world.stack.root)


async def until_phases(world, expected):
    """`expected` counts pods by the first word of their name, and their phase."""

    async def reached():
        pods = await world.pods()
        assert Counter((p["metadata"]["name"].split("-")[0], p["status"]["phase"]) for p in pods) == expected
        return pods

    return await until(reached)


async def test_the_gang(world, kubectl):
    await kubectl("apply", "-f", EXAMPLES / "gang.yaml")

    pods = await until_phases(world, {("train", "Running"): 4})
    told = await tonnage(world, "explain", f"{world.namespace}/{pods[0]['metadata']['name']}")
    assert "train: 4 members needed; 4 bound, 0 pending" in told
    assert "fabric.topograph.run/tier-0: leaf-0" in told


async def test_preemption(world, kubectl):
    await kubectl("apply", "-f", EXAMPLES / "preemption.yaml")
    await until_phases(world, {("backfill", "Running"): 16})

    await kubectl("scale", "deployment", "serving", "--replicas", "1")

    await until_phases(
        world, {("backfill", "Running"): 15, ("backfill", "Pending"): 1, ("serving", "Running"): 1}
    )
    assert len(await until(lambda: world.kubernetes_events("Preempted"))) == 1


async def test_the_reservation(world, kubectl):
    async def room_is_kept():
        work = json.loads(await tonnage(world, "queue", "-o", "json"))["work"]
        # Room may be kept from lower priorities at once, but from the gang's own only after `afterSeconds`.
        return any(each["name"] == "train" and each.get("kept") and each["ageSeconds"] > 2 for each in work)

    await kubectl("apply", "-f", EXAMPLES / "reservation.yaml", "-l", "step=1")
    await until_phases(world, {("first", "Running"): 1, ("train", "Pending"): 2})
    await until(room_is_kept)

    await kubectl("apply", "-f", EXAMPLES / "reservation.yaml", "-l", "step=2")
    await world.running("short")
    await world.waiting("endless", "Queued")

    await kubectl("delete", "pod", "first", "short")
    await until_phases(world, {("train", "Running"): 2, ("endless", "Pending"): 1})


async def test_the_model_quota(world, kubectl):
    await kubectl("apply", "-f", EXAMPLES / "model-quota.yaml")

    async def one_refused():
        return any(
            "quota a30 has none of its 16000 left" in waiting_reason(pod) for pod in await world.pods()
        )

    await until_phases(world, {("model", "Running"): 2, ("model", "Pending"): 1})
    await until(one_refused)
    assert "nvidia.com/gpumem[A30]" in await tonnage(world, "quota", "-n", world.namespace)

    await world.add_node(model="NVIDIA A100")

    await until_phases(world, {("model", "Running"): 3})
    rows = json.loads(await tonnage(world, "quota", "-n", world.namespace, "-o", "json"))["quotas"]
    found = {row["resource"]: (row["used"], row["limit"], row["source"]) for row in rows}
    assert found["nvidia.com/gpumem"] == (24_000, None, None)
    assert found["nvidia.com/gpumem[A30]"] == (16_000, 16_000, "a30")
    assert json.loads(await tonnage(world, "audit", "-o", "json"))["drift"] == []


async def test_vllm_on_slices_rolls_out_at_full_quota(world, kubectl):
    async def one_waits_for_quota():
        return any("quota gpu" in waiting_reason(pod) for pod in await world.pods())

    await kubectl("apply", "-f", EXAMPLES / "vllm-slices.yaml")
    old = {pod["metadata"]["name"] for pod in await until_phases(world, {("vllm", "Running"): 4})}

    await kubectl("annotate", "pods", "--all", f"{HOLD}=terminating")
    try:
        await kubectl("set", "image", "deployment/vllm", "vllm=vllm/vllm-openai:next")
        await until(one_waits_for_quota)
        assert set(await world.claims()) == old
    finally:
        # The one that is stopping goes last, because the rollout then deletes the others.
        for pod in sorted(await world.pods(), key=lambda pod: "deletionTimestamp" in pod["metadata"]):
            await world.annotate(pod["metadata"]["name"], {HOLD: None})

    await kubectl("rollout", "status", "deployment/vllm", "--timeout=90s")
    new = {pod["metadata"]["name"] for pod in await until_phases(world, {("vllm", "Running"): 4})}
    assert not new & old
    assert set(await world.claims()) == new
