"""Each vendor's defaults and denials at admission."""

import pytest

from tests.builders import VENDORS, pod
from tests.unit.vendors.bench import admitted, asking, limits_after_admission, plain
from tonnage.admission.review import review
from tonnage.model.errors import Invalid
from tonnage.runtime.settings import Settings

SOFT = {"huawei.com/vnpu-mode": "hami-core"}
QOS, CLASS = "metax-tech.com/sgpu-qos-policy", "metax-tech.com/sgpu-app-class"
CHIP = {
    "commonWord": "X1",
    "resourceName": "huawei.com/X1",
    "resourceMemoryName": "huawei.com/X1-memory",
    "memoryAllocatable": 1000,
}


@pytest.mark.parametrize(
    ("domain", "limits", "changed"),
    [
        ("hygon.com", {"dcunum": 1}, {}),
        ("amd.com", {"gpu": 1, "gpucores": 1}, {}),
        ("cambricon.com", {"vmlu": 1}, {}),
        ("enflame.com", {"gcu_memory": 20}, {}),
        ("aws.amazon.com", {"neuroncore": 128}, {}),
        ("metax-tech.com", {"sgpu": 1, "vmemory": "2048Mi"}, {}),
        ("mthreads.com", {"vgpu": 1, "sgpu_memory": 32}, {}),
        ("mthreads.com", {"vgpu": 1, "sgpu_core": 4}, {"sgpu_memory": 96, "sgpu_core": 16}),
        ("mthreads.com", {"vgpu": 2, "sgpu_memory": 4}, {"sgpu_memory": 192, "sgpu_core": 32}),
        ("kunlunxin.com", {"vxpu": 1}, {}),
        ("kunlunxin.com", {"vxpu": 1, "vxpu_memory": 24576}, {}),
        ("kunlunxin.com", {"vxpu": 1, "vxpu_memory": 24577}, {"vxpu_memory": 49152}),
        ("kunlunxin.com", {"vxpu": 2, "vxpu_memory": 49153}, {"vxpu_memory": 98304}),
        ("huawei.com", {"Ascend310P": 1}, {"Ascend310P_memory": 21527}),
        ("huawei.com", {"Ascend310P": 1, "Ascend310P_memory": 3072}, {}),
        ("huawei.com", {"Ascend310P": 1, "Ascend310P_memory": 3073}, {"Ascend310P_memory": 6144}),
        ("huawei.com", {"Ascend310P": 2, "Ascend310P_memory": 24576}, {"Ascend310P_memory": 21527}),
        ("huawei.com", {"Ascend910C": 1}, {"Ascend910C": 2, "Ascend910C_memory": 65536}),
        (
            "huawei.com",
            {"Ascend910C": 1, "Ascend910C_memory": 9},
            {"Ascend910C": 2, "Ascend910C_memory": 16384},
        ),
    ],
)
def test_limits(domain, limits, changed):
    expected = {name: str(value) for name, value in (limits | changed).items()}
    assert limits_after_admission(asking(domain, **limits)) == expected


@pytest.mark.parametrize(
    ("domain", "limits", "annotations", "message"),
    [
        ("amd.com", {"gpu": 1, "gpucores": 0}, {}, "from 1 to 100"),
        ("amd.com", {"gpu": 1, "gpucores": 101}, {}, "amd.com/gpucores"),
        ("hygon.com", {"dcunum": 1, "dcumem": "16Gi"}, {}, "write 16384"),
        (
            "cambricon.com",
            {"vmlu": 1, "mlu.smlu.vmemory": "4Gi"},
            {},
            "unit is 256 MiB, not bytes, so write 16",
        ),
        ("birentech.com", {"gpu": 65}, {}, "from 0 to 64"),
        ("aws.amazon.com", {"neuroncore": 3}, {}, "1 or an even number"),
        ("enflame.com", {"gcu_core": 101}, {}, "enflame.com/gcu-core"),
        ("kunlunxin.com", {"vxpu": 1, "vxpu_memory": 98305}, {}, "from 0 to 98304"),
        ("mthreads.com", {"vgpu": 1, "sgpu_memory": 48}, {}, "one of 2, 4, 8, 16, 32, 64, 96"),
        ("mthreads.com", {"vgpu": 1, "sgpu_memory": 2, "sgpu_core": 17}, {}, "from 0 to 16"),
        (
            "huawei.com",
            {"Ascend310P": 2, "Ascend310P_memory": 3072},
            {},
            "not supported for multiple devices",
        ),
        ("huawei.com", {"Ascend310P": 1, "Ascend310P_memory": 24577}, {}, "at most the card's 24576"),
        ("huawei.com", {"Ascend310P": 1, "Ascend310P_core": 50}, {}, "needs huawei.com/vnpu-mode: hami-core"),
        ("huawei.com", {"Ascend910C": 3}, SOFT, "1 or an even number"),
        ("huawei.com", {"Ascend910C": 4, "Ascend910C_memory": 9}, {}, "not supported for multiple devices"),
        ("metax-tech.com", {"sgpu": 1, "vmemory": 4096}, {}, "GiB up to 976"),
        ("metax-tech.com", {"sgpu": 1}, {QOS: "fair"}, "best-effort, fixed-share, burst-share"),
        ("metax-tech.com", {"sgpu": 1}, {CLASS: "batch"}, "online, offline"),
        ("metax-tech.com", {"sgpu": 2}, {CLASS: "online"}, "only one card"),
        ("metax-tech.com", {"sgpu": 1}, {"metax-tech.com/sgpu-topology-aware": "yes"}, "true or false"),
    ],
)
def test_denials(domain, limits, annotations, message):
    app = asking(domain, **limits)
    for apps, inits in (([app], []), ([plain()], [app])):
        with pytest.raises(Invalid, match=message):
            admitted(*apps, inits=inits, annotations=annotations)


@pytest.mark.parametrize(
    ("app", "given", "added"),
    [
        (asking("metax-tech.com", sgpu=1), {}, {QOS: "best-effort"}),
        (asking("metax-tech.com", sgpu=1), {CLASS: "offline"}, {QOS: "best-effort"}),
        (asking("metax-tech.com", sgpu=1), {CLASS: "online"}, {}),
        (asking("metax-tech.com", sgpu=1), {QOS: "fixed-share"}, {}),
        (asking("nvidia.com", gpu=1), {QOS: "fair"}, {}),
        (asking("mthreads.com", vgpu=1), {}, {}),
        (asking("mthreads.com", vgpu=3), {}, {"mthreads.com/request-gpu-num": "3"}),
    ],
)
def test_annotations(app, given, added):
    assert admitted(app, annotations=given)["metadata"]["annotations"] == given | added


def test_soft_mode_takes_any_memory_and_cores_on_any_number_of_cards():
    app = asking("huawei.com", Ascend910B3=2, Ascend910B3_memory=1234, Ascend910B3_core=30)
    assert admitted(app, annotations=SOFT)["spec"]["containers"] == [app]


@pytest.mark.parametrize(("count", "cores"), [(1, "30"), (3, "300")])
def test_iluvatar_takes_all_cores_of_several_cards_and_names_the_container(count, cores):
    app = asking("iluvatar.ai", "train", **{"BI-V150-vgpu": count, "BI-V150.vCore": 30})
    result, other = admitted(app, plain())["spec"]["containers"]
    assert result["resources"]["limits"]["iluvatar.ai/BI-V150.vCore"] == cores
    assert (result["env"], other) == ([{"name": "SOL_CONTINER_NAME", "value": "train"}], plain())


def test_an_ascend_chip_brings_its_runtime_class():
    settings = {"vnpus": {"configs": [CHIP | {"runtimeClassName": "ascend"}]}}
    assert admitted(asking("huawei.com", X1=1), settings=settings)["spec"]["runtimeClassName"] == "ascend"


@pytest.mark.parametrize(
    ("share", "count"),
    [
        ({"hygon.com/dcumem": "1000"}, "hygon.com/dcunum"),
        ({"cambricon.com/mlu.smlu.vcore": "10"}, "cambricon.com/vmlu"),
        ({"mthreads.com/sgpu-memory": "4"}, "mthreads.com/vgpu"),
    ],
)
def test_a_share_without_a_number_of_cards_is_denied(share, count):
    with pytest.raises(Invalid, match=f"needs {count} too"):
        admitted({"name": "app", "resources": {"limits": share}})


@pytest.mark.parametrize(("containers", "warned"), [(1, False), (2, True)])
def test_a_plugin_that_hears_of_one_container_only_earns_a_warning(containers, warned):
    apps = [asking("cambricon.com", f"c{n}", vmlu=1) for n in range(containers)]
    warnings = review(pod(*apps), Settings(), VENDORS).warnings
    assert ["told the cards of only one" in text for text in warnings] == [True] * warned
