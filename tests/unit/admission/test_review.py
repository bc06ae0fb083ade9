"""Admission's mutations and denials. Every admitted pod is reviewed again, which must change nothing."""

from copy import deepcopy

import pytest

from tests.builders import ALLOCATED, GPU_POLICY, NODE_POLICY, container, gpu, pod_json
from tests.support.admission import admit, admit_whole, env, with_spec
from tonnage.model.errors import Invalid

PRIVILEGED = {"securityContext": {"privileged": True}}


def routed(pod):
    return with_spec(pod, schedulerName="tonnage-scheduler")


@pytest.mark.parametrize(
    ("limits", "added"),
    [
        ({"gpu": 1}, {"gpucores": 100}),
        ({"gpu": 2, "gpumem_percentage": 100}, {"gpucores": 100}),
        ({"gpu": 1, "gpumem_percentage": 100, "gpumem": 1000}, {"gpucores": 100}),
        ({"gpu": 1, "gpumem_percentage": 50}, {}),
        ({"gpu": 1, "gpumem": "3k"}, {}),
        ({"gpu": 1, "gpumem": "1Ki"}, {}),
        ({"gpu": 1, "gpucores": 0}, {}),
        ({"gpu": 1, "gpucores": 100}, {}),
        ({"gpumem": 1000}, {"gpu": 1}),
        ({"gpucores": 50}, {"gpu": 1}),
        ({"gpumem_percentage": 100}, {"gpu": 1, "gpucores": 100}),
    ],
)
def test_default_limits_for_app_and_init_containers(limits, added):
    given, expected, plain = container(**limits), container(**limits, **added), {"name": "plain"}
    assert admit(pod_json(plain, given)) == routed(pod_json(plain, expected))
    assert admit(pod_json(plain, inits=[given])) == routed(pod_json(plain, inits=[expected]))


def test_the_default_count_is_a_setting_and_other_limits_survive():
    given = {"name": "app", "resources": {"limits": {"cpu": "500m", "nvidia.com/gpumem": "1"}}}
    (app,) = admit(pod_json(given), nvidia={"defaultGPUNum": 2})["spec"]["containers"]
    assert app["resources"]["limits"] == {"cpu": "500m", "nvidia.com/gpumem": "1", "nvidia.com/gpu": "2"}


@pytest.mark.parametrize(
    ("pod", "sections"),
    [
        (pod_json({"name": "plain"} | PRIVILEGED, node="n1", annotations={GPU_POLICY: "pack"}), {}),
        (pod_json(container(gpu=0, gpumem=1000)), {}),
        (pod_json(container(gpumem=1000)), {"nvidia": {"defaultGPUNum": 0}}),
        (pod_json(container()), {"nvidia": {"runtimeClassName": "nvidia"}}),
        (pod_json(container(gpu=1)), {"admission": {"ignoreNamespaces": ["ml"]}}),
    ],
)
def test_pods_that_pass_untouched(pod, sections):
    assert admit(pod, **sections) == pod


@pytest.mark.parametrize("name", ["", "default-scheduler", "hami-scheduler", "ours"])
def test_device_pods_go_to_our_scheduler(name):
    pod = with_spec(pod_json(gpu(1)), schedulerName=name)
    assert admit(pod, scheduler={"name": "ours"}) == with_spec(pod, schedulerName="ours")


@pytest.mark.parametrize(("own", "expected"), [({}, "nvidia"), ({"runtimeClassName": "kata"}, "kata")])
def test_the_runtime_class_is_set_only_if_unset(own, expected):
    pod = with_spec(pod_json(gpu(1)), **own)
    assert admit(pod, nvidia={"runtimeClassName": "nvidia"}) == routed(
        with_spec(pod, runtimeClassName=expected)
    )


@pytest.mark.parametrize(
    ("nvidia", "app", "expected"),
    [
        ({}, gpu(1, priority=0), env(CUDA_TASK_PRIORITY="0")),
        ({}, gpu(1, priority=1) | env(A="b"), env(A="b", CUDA_TASK_PRIORITY="1")),
        ({}, gpu(1, priority=1) | env(CUDA_TASK_PRIORITY="0", A="b"), env(CUDA_TASK_PRIORITY="1", A="b")),
        (
            {"gpuCorePolicy": "force"},
            gpu(1, priority=1),
            env(CUDA_TASK_PRIORITY="1", GPU_CORE_UTILIZATION_POLICY="force"),
        ),
        ({"gpuCorePolicy": "disable"}, container(), env(GPU_CORE_UTILIZATION_POLICY="disable")),
        ({"overwriteEnv": True}, container(), env(NVIDIA_VISIBLE_DEVICES="none")),
        ({"overwriteEnv": True}, container(gpu=0), env(NVIDIA_VISIBLE_DEVICES="none")),
        ({"overwriteEnv": True}, container(gpumem=1) | env(A="b"), env(A="b")),
    ],
)
def test_environment(nvidia, app, expected):
    assert admit(pod_json(app), nvidia=nvidia)["spec"]["containers"][0]["env"] == expected["env"]


@pytest.mark.parametrize(
    ("app", "own_class", "given_class", "value"),
    [
        (gpu(1), "", "", "none"),
        (gpu(1), "", "nvidia", "void"),
        (gpu(1), "nvidia", "", "void"),
        (container(), "nvidia", "", "void"),
        (container(), "", "nvidia", "none"),
    ],
)
def test_overwrite_env_sets_no_value_that_a_runtime_class_may_reject(app, own_class, given_class, value):
    pod = pod_json(app, container() | {"name": "helper"})
    pod["spec"] |= {"runtimeClassName": own_class} if own_class else {}
    result = admit_whole(pod, nvidia={"overwriteEnv": True, "runtimeClassName": given_class})

    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": value} in result["spec"]["containers"][1]["env"]


def test_the_variable_that_takes_effect_is_the_one_overwritten():
    hidden = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}
    indirect = {"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}
    result = admit(pod_json(container() | {"env": [hidden, indirect]}), nvidia={"overwriteEnv": True})
    assert result == pod_json(container() | {"env": [hidden, hidden]})


def test_a_manifest_copied_from_a_running_pod_loses_its_allocation():
    keys = ("vgpu-node", "vgpu-time", "bind-phase", "bind-time", "vgpu-devices-to-allocate")
    stale = {f"hami.io/{key}": "old" for key in keys} | {ALLOCATED: "GPU-a,NVIDIA,1,0:;"}
    stale |= {"tonnage.io/gang-seat": "n1,GPU-a", "tonnage.io/earmark": "n1,GPU-a;victim"}
    kept = {GPU_POLICY: "binpack"}
    copied = pod_json(gpu(1), annotations=stale | kept, labels={"hami.io/vgpu-node": "n1", "app": "a"})
    assert admit(copied) == routed(pod_json(gpu(1), annotations=kept, labels={"app": "a"}))


@pytest.mark.parametrize(
    ("pod", "message"),
    [
        (pod_json(), "^pod has no containers$"),
        (pod_json(gpu("16Gi")), "gpumem is '16Gi'.*the unit is MiB, not bytes, so write 16384$"),
        (pod_json(gpu("4Gi")), "the unit is MiB, not bytes, so write 4096$"),
        (pod_json(gpu("2Gi")), "the unit is MiB, not bytes, so write 2048$"),
        (pod_json(container(), inits=[gpu("1Gi", "init")]), "^container init: .*the unit is MiB"),
        (pod_json(gpu("512Mi")), "so write 512$"),
        (pod_json(gpu("1M")), "the unit is MiB"),
        (pod_json(gpu("1500m")), "not a whole number"),
        (pod_json(gpu(-1)), "not a whole number"),
        (pod_json(gpu(1, gpucores=150)), "gpucores is '150', not a whole number from 0 to 100$"),
        (pod_json(container(gpumem_percentage=101)), "gpumem-percentage is '101'"),
        (pod_json(container(gpu=1, gpumem_percentage=-1)), "gpumem-percentage is '-1'"),
        (pod_json(container(gpu="500m")), "gpu is '500m'"),
        (pod_json(container(gpu=65)), "gpu is '65'"),
        (pod_json(gpu(1) | PRIVILEGED), "^container app is privileged"),
        (pod_json(gpu(1), container("tool") | PRIVILEGED), "^container tool is privileged"),
        (pod_json(gpu(1), inits=[container("init") | PRIVILEGED]), "^container init is privileged"),
        (pod_json(gpu(1), annotations={GPU_POLICY: "numa,pack"}), "'pack'.*binpack, spread, numa, mutex"),
        (pod_json(gpu(1), annotations={NODE_POLICY: "pack"}), "'pack'.*binpack, spread, tight$"),
        (pod_json(gpu(1), annotations={"nvidia.com/numa-bind": "yes"}), "must be true or false"),
        (pod_json(gpu(1), annotations={"hami.io/device-scoring-weights": "1,1,1"}), "must be like slot=1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_denials(pod, message):
    with pytest.raises(Invalid, match=message):
        admit(pod)


def test_variables_that_would_override_the_slice_are_removed_from_device_containers():
    own = env(NVIDIA_VISIBLE_DEVICES="all", KEEP="1", CUDA_DEVICE_MEMORY_LIMIT_0="0m")
    pod = pod_json(gpu(100, priority=1) | own, container("cpu") | deepcopy(own))

    containers = admit(pod)["spec"]["containers"]

    assert [each["env"] for each in containers] == [
        env(KEEP="1", CUDA_TASK_PRIORITY="1")["env"],
        own["env"][1:],
    ]


def test_a_pod_may_have_a_thousand_containers():
    apps = [{"name": f"c{n}"} for n in range(1000)]
    assert admit(pod_json(*apps)) == pod_json(*apps)
    with pytest.raises(Invalid, match="more than 1000 containers"):
        admit(pod_json(*apps, inits=[{"name": "init"}]))


@pytest.mark.parametrize("place", ["annotations", "labels"])
def test_preemptible_is_true_or_false_as_an_annotation_or_a_label(place):
    for value in ("true", "false"):
        admit(pod_json(gpu(1000), **{place: {"tonnage.io/preemptible": value}}))
    for value in ("False", "no", ""):
        with pytest.raises(Invalid, match="preemptible must be true or false"):
            admit(pod_json(gpu(1000), **{place: {"tonnage.io/preemptible": value}}))


def test_a_topology_needs_a_size_unless_an_owner_may_declare_the_gang():
    def owned_by(kind):
        owner = {"kind": kind, "name": "train", "controller": True}
        return pod_json(
            gpu(1), annotations={"tonnage.io/preferred-topology": "rack"}, ownerReferences=[owner]
        )

    assert admit(owned_by("Job")) == routed(owned_by("Job"))
    with pytest.raises(Invalid, match="is for gangs"):
        admit(owned_by("ReplicaSet"))
