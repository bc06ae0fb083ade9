"""A container that asks for no card is told to see none, whatever its manifest or image says."""

import pytest

from tests.support.tenant import tenant_of
from tests.support.visible_devices import ALL, ASCEND, HIDDEN, NVIDIA, visible
from tests.support.world import container
from tonnage.kube.client import Rejected
from tonnage_cli.cluster import wait_for_namespace
from tonnage_cli.stack.bootstrap import ensure

FROM_ELSEWHERE = {
    "envFrom": [{"configMapRef": {"name": "mine"}}],
    "env": [{"name": NVIDIA, "valueFrom": {"configMapKeyRef": {"name": "mine", "key": "cards"}}}],
}


async def stored(kube, path, pod):
    return (await kube.post(f"{path}?dryRun=All", pod, dict))["spec"]


@pytest.mark.parametrize("beside", [[], [container("slice", mem=1000)]], ids=["alone", "beside a slice"])
async def test_app_init_and_sidecar_containers_see_no_card(world, tenant, beside):
    shapes = [
        container("env", gpu=0, cpu="1") | ALL,
        container("source", gpu=0) | FROM_ELSEWHERE,
        container("image", gpu=0),
    ]
    for zero in ({}, {"nvidia.com/gpu": 0}):
        for opting in ({}, {"labels": {"hami.io/webhook": "ignore"}}, {"spec": {"schedulerName": "volcano"}}):
            inits = [container("init", gpu=0, **zero) | ALL, container("sidecar", gpu=0, sidecar=True)]
            spec = await stored(
                tenant, world.pods_path, world.manifest("p", *shapes, *beside, inits=inits, **opting)
            )

            assert [visible(each) for each in spec["initContainers"] + spec["containers"][:3]] == [HIDDEN] * 5


async def test_a_slice_sees_only_what_its_plugin_gives_it(world, tenant):
    spec = await stored(tenant, world.pods_path, world.manifest("p", container(mem=1000) | ALL))

    assert visible(spec["containers"][0]) == {NVIDIA: set(), ASCEND: {""}}


@pytest.mark.parametrize("cards", [0, 1])
async def test_an_ephemeral_container_sees_no_card(world, cards):
    await world.add_node()
    async with tenant_of(world, "pods/ephemeralcontainers") as tenant:
        await tenant.post(world.pods_path, world.manifest("p", gpu=cards), dict)
        await world.running("p")
        added = []
        for name, env in (("first", ALL), ("second", {})):
            patch = {"spec": {"ephemeralContainers": [*added, {"name": name, "image": "cuda"} | env]}}
            pod = await tenant.patch(f"{world.pods_path}/p/ephemeralcontainers", patch, dict)
            added = pod["spec"]["ephemeralContainers"]

    assert [visible(each) for each in added] == [HIDDEN] * 2


async def test_a_padded_pod_does_not_make_the_webhook_fail_open(world, tenant):
    # The API server sends each of these as six bytes.
    app = container(gpu=0) | ALL | {"args": ["<" * 1_450_000]}

    spec = await stored(tenant, world.pods_path, world.manifest("p", app))

    assert visible(spec["containers"][0]) == HIDDEN


@pytest.mark.parametrize(
    "path", ["/var/run/nvidia-container-devices/all", "var//run/nvidia-container-devices/0"]
)
async def test_a_card_cannot_be_named_by_a_mount(world, tenant, path):
    app = container(gpu=0) | {"volumeMounts": [{"name": "null", "mountPath": path}]}
    volumes = [{"name": "null", "hostPath": {"path": "/dev/null"}}]

    with pytest.raises(Rejected, match="mounts a volume at /var/run/nvidia-container-devices"):
        await stored(tenant, world.pods_path, world.manifest("p", app, spec={"volumes": volumes}))


async def test_privileged_containers_and_the_systems_pods_are_left_alone(world):
    app = container(gpu=0) | ALL
    as_written = visible(app)
    await ensure(world.kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "gpu-operator"}})

    privileged = world.manifest("p", app | {"securityContext": {"privileged": True}})
    assert visible((await stored(world.kube, world.pods_path, privileged))["containers"][0]) == as_written
    for namespace in ("kube-system", "gpu-operator", "tonnage"):
        await wait_for_namespace(world.kube, namespace)
        pod = world.manifest("p", app, labels={"hami.io/webhook": "ignore"} if namespace == "tonnage" else {})
        spec = await stored(world.kube, f"/api/v1/namespaces/{namespace}/pods", pod)
        assert visible(spec["containers"][0]) == as_written
