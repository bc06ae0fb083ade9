"""HAMi's device-config.yaml as our settings, and vendors that an operator adds."""

import pytest
import yaml

from tests.builders import pod
from tests.support.settings_files import HAMI_CONFIG, HAMI_CONFIG_MAP
from tests.unit.vendors.bench import Bench, asking
from tonnage.deviceplugin.node_lock import required_locks
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import load_settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.manifests import kube_scheduler

NAMED = "devices: {configFile: hami.yaml}\n"
ACME = {"name": "Acme", "resourceCountName": "acme.example/npu"}


@pytest.fixture
def load(tmp_path):
    def load(own=NAMED, hami=None, **environ):
        (tmp_path / "tonnage.yaml").write_text(own)
        if hami is not None:
            (tmp_path / "hami.yaml").write_text(hami)
        return load_settings(tmp_path / "tonnage.yaml", environ)

    return load


def vendor_names(settings):
    return {vendor.spec.name for vendor in Vendors(settings)}


def custom(*vendors):
    return {"devices": {"custom": list(vendors)}}


@pytest.mark.parametrize(
    ("own", "hami"),
    [
        pytest.param(HAMI_CONFIG, None, id="as the settings file"),
        pytest.param(NAMED, HAMI_CONFIG, id="named"),
        pytest.param(NAMED, HAMI_CONFIG_MAP, id="ConfigMap"),
        pytest.param(NAMED, HAMI_CONFIG.replace("  configs:\n", ""), id="vnpus as a list"),
    ],
)
def test_each_form_gives_the_same_vendors(load, caplog, own, hami):
    settings = load(own, hami)
    apps = asking("example.com", cards=2, memory=3), asking("huawei.com", "b", X1=1, X1_memory=1)
    asks = Vendors(settings).asks(pod(*apps, asking("iluvatar.ai", "c", Z9_vgpu=1)))
    assert [(a.vendor, a.count, a.memory) for a in asks] == [
        ("NVIDIA", 2, 3072),
        ("AscendX1", 1, 4000),
        ("Z9", 1, 0),
    ]
    assert (settings.agent.device_split_count, caplog.messages) == (7, [])


def test_the_profile_has_the_renamed_resources_and_none_of_a_vendor_left_out(load):
    names = Vendors(load(hami=HAMI_CONFIG)).resource_names
    extenders = kube_scheduler.configuration(["ours"], "http://127.0.0.1", names, 1)["extenders"]
    assert {item["name"] for extender in extenders for item in extender.get("managedResources", ())} == {
        *("example.com/cards", "example.com/memory", "iluvatar.ai/Z9-vgpu"),
        *("nvidia.com/gpumem-percentage", "nvidia.com/gpucores", "nvidia.com/priority"),
        *("huawei.com/X1", "huawei.com/X1-memory"),
    }


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (NAMED, {"NVIDIA", "Z9", "AscendX1"}),
        (NAMED + "biren: {}", {"NVIDIA", "Z9", "AscendX1", "Biren"}),
        (NAMED + "nvidia: {resourceCountName: ''}", {"Z9", "AscendX1"}),
        ("devices: {configFile: hami.yaml, disabled: [vnpus]}", {"NVIDIA", "Z9"}),
    ],
)
def test_only_the_sections_that_either_file_has_are_on(load, own, expected):
    assert vendor_names(load(own, HAMI_CONFIG)) == expected


def test_the_settings_file_and_then_the_environment_override_it_key_by_key(load):
    own = NAMED + "nvidia: {memoryFactor: 2, defaultCores: 5}\nagent: {deviceSplitCount: 3}"
    settings = load(own, HAMI_CONFIG, TONNAGE_NVIDIA__DEFAULT_CORES="9")
    assert (settings.nvidia.memory_factor, settings.nvidia.default_cores) == (2, 9)
    assert (settings.nvidia.resource_count_name, settings.agent.device_split_count) == (
        "example.com/cards",
        3,
    )


def test_enflames_former_key_names_its_slices(load):
    old = "enflame: {resourceNameVGCU: enflame.com/vgcu, resourceNameVGCUPercentage: enflame.com/percent}"
    assert Vendors(load(hami=old))["Enflame"].spec.count_resource == "enflame.com/vgcu"


def test_unknown_keys_are_a_warning_in_hamis_file_and_an_error_in_ours(load, caplog):
    newer = HAMI_CONFIG.replace("aiCore: 8", "colour: red").replace("preConfigured", "later") + "zeta: {a: 1}"
    assert load(hami=newer) == load(hami=HAMI_CONFIG)
    (warning,) = caplog.messages
    assert "zeta, nvidia.laterDeviceMemory, vnpus.configs.colour" in warning
    with pytest.raises(SettingsError, match="laterDeviceMemory"):
        load(newer)


@pytest.mark.parametrize(
    ("hami", "message"),
    [
        (None, "hami.yaml: No such file"),
        ("", "not HAMi's device-config.yaml"),
        ("data: {other.yaml: x}", "not HAMi's device-config.yaml"),
        ("data: {device-config.yaml: 'a: ['}", "hami.yaml, in device-config.yaml, line 1"),
        ("nvidia: [1]", "hami.yaml: nvidia must hold"),
        ("nvidia: {defaultCores: 101}", "hami.yaml: nvidia.defaultCores"),
        (HAMI_CONFIG.replace("memoryAllocatable", "memoryCapacity"), "vnpus.configs: .*memoryAllocatable"),
        (
            HAMI_CONFIG.replace("huawei.com/X1\n", "example.com/cards\n"),
            "resource example.com/cards is used 2 times",
        ),
        (HAMI_CONFIG.replace("AscendX1", "Z9"), "vendor name Z9 is used 2 times"),
        (f"iluvatars: {65 * [{}]}", "may have 64 entries"),
        ("nvidia: {resourceCountName: ''}", "every vendor is turned off"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(load, hami, message):
    with pytest.raises(SettingsError, match=message):
        load(hami=hami)


@pytest.mark.parametrize(
    "name",
    [
        "gpu",
        "kubernetes.io/gpu",
        "x.kubernetes.io/gpu",
        "requests.a.com/gpu",
        "a.com/gpu-",
        "a..com/gpu",
        "a.com/" + 64 * "g",
    ],
)
def test_a_resource_that_kube_scheduler_would_not_start_with_is_refused(load, name):
    with pytest.raises(SettingsError, match=f"Biren's resource .{name[:20]}.* is not an extended resource"):
        load(f"biren: {{resourceCountName: {name}}}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "A,B"}, "devices.custom: .*name"),
        ({"name": "NVIDIA"}, "vendor name NVIDIA is used 2 times"),
        ({"name": "dcu"}, "annotation hami.io/node-dcu-register is used 2 times"),
        ({"resourceCountName": ""}, "resourceCountName cannot be empty"),
        ({"resourceCountName": "amd.com/gpu"}, "resource amd.com/gpu is used 2 times"),
        ({"resourceMemoryName": "acme.example/npu"}, "resource acme.example/npu is used 2 times"),
        (
            {"source": "capacity", "resourceCoreName": "acme.example/cores"},
            "takes no memory or core resource",
        ),
        ({"source": "sysfs"}, "devices.custom: .*sysfs"),
        ({"lok": False}, "devices.custom: .*lok"),
        ({"allocatedKey": "no spaces"}, "devices.custom: .*allocatedKey"),
        ({"allocatedKey": "hami.io/vgpu-mig-allocations"}, "vgpu-mig-allocations is used 2 times"),
        ({"toAllocateKey": "hami.io/bind-phase"}, "bind-phase is used 2 times"),
    ],
)
def test_a_wrong_custom_vendor(load, changes, message):
    with pytest.raises(SettingsError, match=message):
        load(yaml.safe_dump(custom(ACME | changes)))


def test_a_custom_vendor_is_on_beside_a_named_file(load):
    assert "Acme" in vendor_names(
        load(yaml.safe_dump({"devices": {"configFile": "hami.yaml", "custom": [ACME]}}), HAMI_CONFIG)
    )


def test_a_custom_vendor_with_cards_from_capacity_its_own_keys_and_no_lock():
    vendor = ACME | {
        "source": "capacity",
        "lock": False,
        "allocatedKey": "a.io/has",
        "toAllocateKey": "a.io/due",
    }
    listed = {"acme.example/npu": "1"}
    node = {"metadata": {"name": "n1"}, "status": {"capacity": listed, "allocatable": listed}}
    bench, app = Bench(node, settings=custom(vendor)), asking("acme.example", npu=1)
    assert bench.run(app).written == dict.fromkeys(["a.io/has", "a.io/due"], "n1-Acme-0,Acme,0,0:;")
    assert bench.restarted().run(app).outcome == "CardTimeSlicingExhausted on 1 of 1 card"
    assert required_locks(bench.vendors, bench.vendors.asks(pod(app))) == ()
