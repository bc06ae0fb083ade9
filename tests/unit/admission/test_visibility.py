"""Which variables hide cards from a container, and the affinity of a pod that opts out."""

import pytest

from tests.builders import container, gpu, pod_json
from tests.support.admission import admit, admit_whole, env, with_spec
from tonnage.model.errors import Invalid

NVIDIA = "NVIDIA_VISIBLE_DEVICES"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NOT_SERVED = {"key": "tonnage.io/served", "operator": "DoesNotExist"}
SERVED = {"key": "tonnage.io/served", "operator": "Exists"}
ZONE = {"key": "zone", "operator": "In", "values": ["a"]}


def asking(limits, name="app"):
    return {"name": name, "resources": {"limits": limits}}


def variables(app, **sections):
    stored = admit_whole(pod_json(app), **sections)["spec"]["containers"][0]
    return {entry["name"]: entry["value"] for entry in stored.get("env", ())}


@pytest.mark.parametrize(
    ("resource", "variable"),
    [
        ("nvidia.com/gpu", NVIDIA),
        ("amd.com/gpu", "AMD_VISIBLE_DEVICES"),
        ("huawei.com/Ascend310P", "ASCEND_VISIBLE_DEVICES"),
        ("huawei.com/Ascend910", "ASCEND_VISIBLE_DEVICES"),
        ("cambricon.com/vmlu", "CAMBRICON_VISIBLE_DEVICES"),
        ("enflame.com/gcu", "ENFLAME_VISIBLE_DEVICES"),
        ("enflame.com/drs-gcu", "ENFLAME_VISIBLE_DEVICES"),
        ("hygon.com/dcunum", "DCU_VISIBLE_DEVICES"),
        ("iluvatar.ai/BI-V150-vgpu", "IX_VISIBLE_DEVICES"),
        ("kunlunxin.com/xpu", "CXPU_VISIBLE_DEVICES"),
        ("kunlunxin.com/vxpu", "CXPU_VISIBLE_DEVICES"),
        ("mthreads.com/vgpu", "MTHREADS_VISIBLE_DEVICES"),
        ("aws.amazon.com/neuroncore", "AWS_NEURON_VISIBLE_DEVICES"),
        ("vastaitech.com/va", "VASTAI_VISIBLE_DEVICES"),
    ],
)
def test_only_the_variable_of_the_vendor_that_is_asked_is_left_to_its_plugin(resource, variable):
    hidden = variables({"name": "app"} | env(**{variable: "all"}))

    assert hidden[variable] in ("", "void")
    assert hidden.keys() - variables(asking({resource: "1"})).keys() == {variable}


def test_a_vendor_that_is_off_is_left_alone_and_ones_own_can_name_its_variable():
    custom = {"name": "Acme", "resourceCountName": "acme.example/npu", "visibleDevicesEnv": "ACME_CARDS"}

    hidden = variables({"name": "app"}, devices={"disabled": ["amd"], "custom": [custom]})

    assert (hidden["ACME_CARDS"], hidden.get("AMD_VISIBLE_DEVICES")) == ("", None)


def test_a_container_may_ask_for_the_driver_without_a_card():
    assert variables({"name": "app"} | env(NVIDIA_VISIBLE_DEVICES="none"))[NVIDIA] == "none"


@pytest.mark.parametrize(
    ("resource", "sections", "value"),
    [
        ("nvidia.com/gpu", {"nvidia": {"resourceCountName": "nvidia.com/vgpu"}}, None),
        ("nvidia.com/a100", {"admission": {"otherCardResources": ["nvidia.com/a1"]}}, None),
        ("nvidia.com/hostdev", {}, "void"),
        ("nvidia.com/priority", {}, "void"),
    ],
)
def test_another_plugins_card_is_not_hidden_and_keeps_its_pod_off_our_nodes(resource, sections, value):
    app = asking({resource: "1"})

    assert variables(app, **sections).get(NVIDIA) == value
    assert ("affinity" in admit(pod_json(app), **sections)["spec"]) == (value is None)


def test_a_share_with_a_count_of_zero_reaches_none_of_our_nodes():
    share = asking({"cambricon.com/vmlu": "0", "cambricon.com/mlu.smlu.vmemory": "10"}, "share")

    assert "affinity" in admit(pod_json(share))["spec"]
    with pytest.raises(Invalid, match="container share asks for cards that Tonnage would not charge"):
        admit(pod_json(gpu(1), share))


def requiring(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


ONLY = requiring({"matchExpressions": [NOT_SERVED]})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ONLY),
        ({"podAffinity": {}}, {"podAffinity": {}} | ONLY),
        ({"nodeAffinity": {}}, ONLY),
        (
            requiring({"matchExpressions": [ZONE]}, {"matchFields": [ZONE]}, {}),
            requiring(
                {"matchExpressions": [ZONE, NOT_SERVED]},
                {"matchFields": [ZONE], "matchExpressions": [NOT_SERVED]},
                {"matchExpressions": [NOT_SERVED, SERVED]},
            ),
        ),
    ],
)
@pytest.mark.parametrize(
    ("pod", "sections"),
    [
        (with_spec(pod_json(gpu("16Gi")), schedulerName="volcano"), {}),
        (pod_json(container(gpu=1), labels={"hami.io/webhook": "ignore"}), {}),
        (pod_json(container(), inits=[container("init", gpu=1)], node="n1"), {}),
        (
            with_spec(pod_json(container(gpu=1)), schedulerName="default-scheduler"),
            {"admission": {"overwriteDefaultScheduler": False}},
        ),
    ],
)
def test_a_pod_that_opts_out_gets_the_requirement_in_every_term_and_no_defaults(
    pod, sections, given, expected
):
    assert admit(with_spec(pod, affinity=given), **sections) == with_spec(pod, affinity=expected)
