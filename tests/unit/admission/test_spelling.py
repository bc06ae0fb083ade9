import pytest

from tests.builders import gpu, pod_json
from tests.support.admission import admit
from tonnage.model.errors import Invalid


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("tonnage.io/gangsize", "tonnage.io/gang-size"),
        ("tonnage.io/gang_size", "tonnage.io/gang-size"),
        ("tonnage.io/gangSize", "tonnage.io/gang-size"),
        ("tonnage.io/gang-szie", "tonnage.io/gang-size"),
        ("tonage.io/gang-size", "tonnage.io/gang-size"),
        ("tonnage.com/gang-size", "tonnage.io/gang-size"),
        ("hami.io/gang-size", "tonnage.io/gang-size"),
        ("tonnage.io/require-topology", "tonnage.io/required-topology"),
        ("tonnage.io/prefered-topology", "tonnage.io/preferred-topology"),
        ("tonnage.io/gpu-scheduler-policy", "hami.io/gpu-scheduler-policy"),
        ("hami.io/node-schedule-policy", "hami.io/node-scheduler-policy"),
        ("hami.io/numa-align", "hami.io/numa-alignment"),
        ("tonnage.io/queues", "tonnage.io/queue"),
        ("tonnage.io/qeue", "tonnage.io/queue"),
        ("tonage.io/queue", "tonnage.io/queue"),
        ("hami.io/web-hook", "hami.io/webhook"),
        ("hami.io/use-gputype", "nvidia.com/use-gputype"),
        ("nvidia.com/use-gpu-type", "nvidia.com/use-gputype"),
        ("nvidia.com/no-use-gpuuuid", "nvidia.com/nouse-gpuuuid"),
        ("nvidia.com/use-gpuuid", "nvidia.com/use-gpuuuid"),
    ],
)
@pytest.mark.parametrize("where", ["annotations", "labels"])
def test_a_near_miss_is_denied(where, written, meant):
    with pytest.raises(Invalid, match=f"'{written}' would be ignored; write the [a-z]+ {meant}$"):
        admit(pod_json(gpu(1), **{where: {written: "1"}}))


def test_the_queue_is_named_in_a_label_and_not_in_an_annotation():
    with pytest.raises(Invalid, match=r"the annotation .* ignored; write the label tonnage\.io/queue$"):
        admit(pod_json(gpu(1), annotations={"tonnage.io/queue": "vision"}))


def test_a_label_may_repeat_an_annotation_but_not_stand_for_it():
    policy = {"hami.io/gpu-scheduler-policy": "spread"}

    admit(pod_json(gpu(1), labels=policy, annotations=policy))
    with pytest.raises(Invalid, match=r"the label .* write the annotation"):
        admit(pod_json(gpu(1), labels=policy))


@pytest.mark.parametrize(
    "key",
    [
        "gang-size",
        "example.com/gang-size",
        "kami.io/webhook",
        "tonnage.io/queue",
        "kai.scheduler/queue",
        "kueue.x-k8s.io/queue-name",
        "scheduling.k8s.io/group-name",
        "kueue.x-k8s.io/podset-required-topology",
        "hami.io/scheduler-role",
        "hami.io/use-Ascend910B2-uuid",
        "hami.io/node-handshake",
        "nvidia.com/gpu.mode",
        "nvidia.com/gpu.product",
        "amd.com/use-gputype",
        "tonnage.io/gang-seat",
        "tonnage.io/woken",
        "tonnage.io/simulated-hold",
        "tonnage.io/simulated-run-seconds",
        "tonnage.io/simulated-exit-code",
        "tonnage.io/simulated-ready-seconds",
    ],
)
def test_other_keys_pass(key):
    assert admit(pod_json(gpu(1), labels={key: "x"}))["metadata"]["labels"] == {key: "x"}
