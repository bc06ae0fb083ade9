import json

import pytest
import yaml

from tonnage.runtime.agent_settings import AgentSettings, DeviceFilter
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import load_settings
from tonnage_agent.node.config import apply_node_config

# With every key that HAMi's chart writes.
ENTRY = {
    "name": "gpu-1",
    "operatingmode": "hami-core",
    "devicememoryscaling": 1.5,
    "devicesplitcount": 4,
    "preconfigureddevicememory": 0,
    "enablenumatopology": True,
    "libcudaloglevel": "0",
    "migstrategy": "none",
    "filterdevices": {"uuid": ["GPU-a"], "index": [2]},
    "enablegetpreferredallocation": False,
}
OTHER = {"name": "gpu-2", "operatingmode": "mig", "devicesplitcount": 7, "filterdevices": {"index": [0]}}
TEXT = json.dumps({"nodeconfig": [OTHER, ENTRY]}, indent=2)
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.json": TEXT}}


def applied(tmp_path, content, node="gpu-1"):
    (path := tmp_path / "config.json").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return apply_node_config(
        AgentSettings(node_name=node, node_config_file=str(path), pre_configured_device_memory=9)
    )


def listing(*entries):
    return json.dumps({"nodeconfig": entries})


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT, id="plain"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), id="Notepad"),
        pytest.param(TEXT.encode("utf-16"), id="PowerShell"),
        pytest.param(TEXT.replace("  ", "\t"), id="tabs"),
        pytest.param(TEXT.replace("false", "false,"), id="a trailing comma"),
        pytest.param(TEXT.replace("filterdevices", "filterDevices").replace("uuid", "UUID"), id="capitals"),
        pytest.param(TEXT.replace('"gpu-1"', '"GPU-1 "').replace(": 4", ': "4"'), id="typed loosely"),
        pytest.param(TEXT.replace("migstrategy", "somethingnew"), id="a later key"),
        pytest.param(yaml.safe_dump(CONFIG_MAP), id="its ConfigMap"),
        pytest.param(json.dumps(CONFIG_MAP), id="its ConfigMap as JSON"),
    ],
)
def test_the_nodes_own_entry_overrides_the_settings(tmp_path, content):
    own = applied(tmp_path, content)

    assert (own.device_split_count, own.device_memory_scaling, own.device_core_scaling) == (4, 1.5, 1)
    assert (own.pre_configured_device_memory, own.enable_numa_topology, own.lib_cuda_log_level) == (
        9,
        True,
        0,
    )
    assert own.filter_devices == DeviceFilter(("GPU-a",), (2,))


def test_a_node_with_no_entry_keeps_the_settings(tmp_path):
    own = applied(tmp_path, TEXT, "gpu-3")

    assert (own.device_split_count, own.filter_devices) == (10, DeviceFilter())


def test_a_later_entry_with_empty_lists_keeps_the_filter(tmp_path):
    later = {"name": "gpu-1", "devicesplitcount": 2, "filterdevices": {"uuid": [], "index": None}}
    own = applied(tmp_path, listing(ENTRY, later))

    assert (own.device_split_count, own.filter_devices.index) == (2, (2,))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "must be a JSON object"),
        (TEXT[:-5], "line 2: a list .* lacks a comma or its closing bracket"),
        ('{"nodes": []}', 'no list "nodeconfig"'),
        (listing({"devicesplitcount": 1}), "entry 1 of nodeconfig needs"),
        (TEXT.replace('"gpu-1"', "\u201cgpu-1\u201d"), "entry 2 of nodeconfig needs"),
        (listing(ENTRY | {"operatingmode": "mig"}), "run HAMi's device plugin on this node"),
        (TEXT.replace("filterdevices", "filterdevice"), "did you mean filterdevices"),
        (TEXT.replace("uuid", "uuids"), "unknown field `uuids`"),
        (
            listing(ENTRY | {"filterdevices": {"uuid": ["GPU-a, GPU-b"]}}),
            r"made of letters.*filterDevices.uuid",
        ),
        (listing(ENTRY | {"filterdevices": [0]}), "filterdevices must be a JSON object"),
        (listing(ENTRY | {"devicesplitcount": -1}), "deviceSplitCount"),
    ],
)
def test_a_file_that_may_hold_a_card_back_is_never_half_understood(tmp_path, content, reason):
    with pytest.raises(SettingsError, match=f"agent.nodeConfigFile .*{reason}"):
        applied(tmp_path, content)


def test_hamis_device_configuration_gives_the_size_of_unified_memory(tmp_path):
    (path := tmp_path / "device-config.yaml").write_text("nvidia: {preConfiguredDeviceMemory: 131072}")
    settings = load_settings(None, {"TONNAGE_DEVICES__CONFIG_FILE": str(path)})

    assert settings.agent.pre_configured_device_memory == 131072
