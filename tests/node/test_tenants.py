"""What a tenant's containers really get. The image asks for every card, and for no limits."""

import pytest

from tests.node.harness.image import IDLE, IMAGE
from tests.node.harness.machine import NODE
from tests.node.harness.node import reporter
from tests.support.tenant import tenant_of
from tests.support.waiting import until
from tonnage.kube.client import Rejected

ALL = {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
FROM_CONFIG = {"envFrom": [{"configMapRef": {"name": "lifted"}}]}
LIFTED = {
    "NVIDIA_VISIBLE_DEVICES": "all",
    "CUDA_DEVICE_MEMORY_LIMIT_0": "0",
    "CUDA_DEVICE_SM_LIMIT": "100",
    "CUDA_DEVICE_SM_LIMIT_0": "100",
    "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/lifted.cache",
    "CUDA_DISABLE_CONTROL": "true",
    "CUDA_REDIRECT": "libcuda.so.1",
    "GPU_CORE_UTILIZATION_POLICY": "disable",
}
# HAMi-core's view: the environment, and then the file.
SHOW_LIMITS = f"env; echo ---; cat /overrideEnv; echo ---; cat /etc/ld.so.preload; echo end; {IDLE}"


@pytest.fixture
async def tenant(node, world):
    async with tenant_of(world, "pods/ephemeralcontainers") as kube:
        config = {"metadata": {"name": "lifted"}, "data": LIFTED}
        await kube.post(f"/api/v1/namespaces/{world.namespace}/configmaps", config, dict)
        yield kube


async def cards_of(node, pod, name):
    return (await until(lambda: node.machine.output(pod, name)))[0].split()[0]


@pytest.mark.parametrize("beside", [[], [reporter(mem=1000)]], ids=["alone", "beside a slice"])
async def test_a_container_that_asks_for_no_card_sees_none(node, world, tenant, beside):
    shapes = [
        reporter("image", gpu=0),
        reporter("env", gpu=0, **{"nvidia.com/gpu": 0}) | ALL,
        reporter("config", gpu=0) | FROM_CONFIG,
    ]
    inits = [reporter("init", gpu=0, then="true") | ALL]
    pod = await tenant.post(world.pods_path, node.manifest("p", *shapes, *beside, inits=inits), dict)
    await world.running("p")
    debugger = {"name": "debugger", "image": IMAGE, "command": shapes[0]["command"]} | ALL
    patch = {"spec": {"ephemeralContainers": [debugger]}}
    await tenant.patch(f"{world.pods_path}/p/ephemeralcontainers", patch, dict)

    names = "init", "image", "env", "config", "debugger"
    assert {name: await cards_of(node, pod, name) for name in names} == dict.fromkeys(names, "void")
    if beside:
        assert (await node.agreed("p"))["app"][1] == 1000


@pytest.mark.parametrize("extra", [{}, FROM_CONFIG], ids=["image", "envFrom"])
async def test_a_slices_limits_hold(node, world, tenant, hook, extra):
    app = reporter(mem=1000, cores=30, then=SHOW_LIMITS) | extra
    pod = await tenant.post(world.pods_path, node.manifest("p", app), dict)
    card, _ = (await node.agreed("p"))["app"]
    await until(lambda: "end" in node.machine.output(pod, "app"))

    *parts, preloaded = "\n".join(node.machine.output(pod, "app")[1:-1]).split("\n---\n")
    library = str(hook / "vgpu/libvgpu.so")
    assert preloaded == library
    for env in (dict(line.split("=", 1) for line in part.splitlines()) for part in parts):
        assert (env["NVIDIA_VISIBLE_DEVICES"], env["CUDA_DEVICE_MEMORY_LIMIT_0"]) == (card, "1000m")
        assert (env["CUDA_DEVICE_SM_LIMIT_0"] or env["CUDA_DEVICE_SM_LIMIT"]) == "30"
        assert env["GPU_CORE_UTILIZATION_POLICY"] in ("default", "")
        assert env["CUDA_REDIRECT"] in (library, "")
        assert env["CUDA_DEVICE_MEMORY_SHARED_CACHE"] != LIFTED["CUDA_DEVICE_MEMORY_SHARED_CACHE"]


async def test_a_pod_that_opts_out_never_lands_on_the_node(node, world, tenant):
    async def add(name, **spec):
        pod = node.manifest(name, reporter(mem=100), labels={"hami.io/webhook": "ignore"}, spec=spec)
        await tenant.post(world.pods_path, pod, dict)

    for scheduler in ("default-scheduler", "volcano"):
        with pytest.raises(Rejected, match=f"Tonnage grants the cards of node {NODE}"):
            await add("named", nodeName=NODE, schedulerName=scheduler)
    await add("scheduled")

    await world.waiting("scheduled", "didn't match Pod's node affinity")
