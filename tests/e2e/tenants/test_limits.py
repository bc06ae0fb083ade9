"""Nothing in a manifest lifts a slice's limits, under a plugin that does nothing to stop it."""

import re

import pytest

from tests.support.world import container
from tonnage.kube.client import Rejected

LIFTING = {
    "NVIDIA_VISIBLE_DEVICES": "all",
    "CUDA_DEVICE_MEMORY_LIMIT_0": "0",
    "CUDA_DEVICE_MEMORY_LIMIT_1": "99g",
    "CUDA_DEVICE_SM_LIMIT": "0",
    "CUDA_DEVICE_SM_LIMIT_1": "100",
    "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/mine",
    "CUDA_REDIRECT": "/usr/lib/libcuda.so",
    "GPU_CORE_UTILIZATION_POLICY": "disable",
    "ACTIVE_OOM_KILLER": "false",
}
SOURCE = {"envFrom": [{"configMapRef": {"name": "mine"}}]}


def own_env(pod):
    """What the kubelet makes of the first container's `env`, which outranks its `envFrom`."""
    env = {}
    for entry in pod["spec"]["containers"][0]["env"]:
        path = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
        key = re.fullmatch(r"metadata\.annotations\['(.*)']", path)
        env[entry["name"]] = pod["metadata"]["annotations"][key[1]] if key else entry.get("value", "")
    return env


def with_env(app, variables):
    return app | {"env": [{"name": name, "value": value} for name, value in variables.items()]}


async def dry_run(world, tenant, *containers, **rest):
    return await tenant.post(f"{world.pods_path}?dryRun=All", world.manifest("p", *containers, **rest), dict)


@pytest.mark.parametrize("amounts", [{"mem": 1000, "cores": 30}, {"percent": 100, "cores": 30}])
async def test_variables_that_lift_a_limit_are_removed(world, tenant, amounts):
    variables = LIFTING | {"CUDA_DISABLE_CONTROL": "true", "MINE": "kept"}

    pod = await dry_run(world, tenant, with_env(container(**amounts), variables))

    assert own_env(pod).keys() & variables.keys() == {"MINE"}


async def test_a_whole_card_may_do_without_the_library_and_a_slice_may_tighten_its_limit(world, tenant):
    whole = await dry_run(world, tenant, with_env(container(), {"CUDA_DISABLE_CONTROL": "true"}))
    forced = with_env(container(mem=1000, cores=30), {"GPU_CORE_UTILIZATION_POLICY": "force"})

    assert own_env(whole)["CUDA_DISABLE_CONTROL"] == "true"
    assert own_env(await dry_run(world, tenant, forced))["GPU_CORE_UTILIZATION_POLICY"] == "force"


@pytest.mark.parametrize("memory", [{"mem": 4000}, {"percent": 25}])
async def test_a_slice_with_env_from_runs_and_keeps_its_cards_and_limits(world, tenant, memory):
    node = await world.add_node(cards=2, memory=16000)
    app = container(gpu=2, cores=30, cpu="1", **memory) | SOURCE
    await tenant.post(world.pods_path, world.manifest("p", app, inits=[container("init", gpu=0)]), dict)

    pod = await world.running("p")

    env = LIFTING | own_env(pod)
    assert set(env.pop("NVIDIA_VISIBLE_DEVICES").split(",")) == {world.card(node, 0), world.card(node, 1)}
    assert {name: env[name] for name in LIFTING if name in env} == {
        "CUDA_DEVICE_MEMORY_LIMIT_0": "4000m",
        "CUDA_DEVICE_MEMORY_LIMIT_1": "4000m",
        "CUDA_DEVICE_SM_LIMIT": "30",
        "CUDA_DEVICE_SM_LIMIT_1": "30",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/usr/local/vgpu/app.cache",
        "CUDA_REDIRECT": "",
        "GPU_CORE_UTILIZATION_POLICY": "default",
        "ACTIVE_OOM_KILLER": "",
    }
    for value in ("all", None):
        edit = {"metadata": {"annotations": {"cards.slice.tonnage.io/app": value}}}
        with pytest.raises(Rejected, match=r"may write cards\.slice\.tonnage\.io/app"):
            await tenant.patch(f"{world.pods_path}/p", edit, dict)
    del pod["spec"]["nodeName"]
    copy = {"metadata": {"name": "copy", "annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
    await tenant.post(world.pods_path, copy, dict)
    assert own_env(await world.running("copy"))["CUDA_DEVICE_MEMORY_LIMIT_1"] == "4000m"


@pytest.mark.parametrize(
    ("app", "annotations", "message"),
    [
        (container(mem=1000), {"nvidia.com/vgpu-mode": "mig"}, "on a MIG instance"),
        (container(mem=1000), {"hami.io/numa-alignment": "strict"}, "numa-alignment has moved it"),
        (container(gpu=0, **{"huawei.com/Ascend310P": 1}), {}, "could set ASCEND_VISIBLE_DEVICES"),
        (container(gpu=0, **{"amd.com/gpu": 1}), {}, "override its AMD cards"),
    ],
)
async def test_env_from_needs_a_prefix_where_only_the_node_knows_the_cards(
    world, tenant, app, annotations, message
):
    def prefixed(prefix):
        return app | {"envFrom": [{"prefix": prefix, "secretRef": {"name": "mine"}}]}

    for prefix in ("", "A" if not annotations else "CUDA_DEVICE_MEMORY_LIMIT_"):
        with pytest.raises(Rejected, match=f"{message}.*give each envFrom a prefix"):
            await dry_run(world, tenant, prefixed(prefix), annotations=annotations)
    await dry_run(world, tenant, prefixed("APP_"), annotations=annotations)


async def test_nothing_may_be_mounted_over_the_librarys_files(world, tenant):
    volumes = {"volumes": [{"name": "mine", "emptyDir": {}}]}

    def mounting(path):
        return container(mem=1000) | {"volumeMounts": [{"name": "mine", "mountPath": path}]}

    paths = "/overrideEnv", "etc//./ld.so.preload", "/usr/local/vgpu/libvgpu.so", "/tmp/vgpulock/"
    logging = container(mem=1000) | {"terminationMessagePath": "/etc/ld.so.preload"}
    for app in (*map(mounting, paths), logging):
        with pytest.raises(Rejected, match="would lift the limits of its slice"):
            await dry_run(world, tenant, container("cpu", gpu=0), inits=[app], spec=volumes)
    for path in ("/tmp", "/etc/app", "/usr/local/vgpu-notes"):
        await dry_run(world, tenant, mounting(path), spec=volumes)
