"""What the kubelet is given under each way of naming cards. Card a is /dev/nvidia1, and b is /dev/nvidia0."""

import json

import msgspec
import pytest

from tests.support.cdi import CONTROL, driver, nodes, write_operator_spec, write_spec
from tests.unit.agent.builders import READER, cards, container, pod
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.cards.scan import Gpu
from tonnage_agent.container.device_injection import DeviceInjector
from tonnage_agent.container.hami_core import HamiCore
from tonnage_agent.errors import ScanFailed, Unservable

GPUS = [Gpu("a", 0, 16000, "A30", 0, minor=1), Gpu("b", 1, 16000, "A30", 0, minor=0)]


class Node:
    def __init__(self, folder, **settings):
        self.cdi = folder / "cdi"
        own = {"cdiSpecDirs": [str(folder / "etc"), str(self.cdi)], "enforcement": "none"} | settings
        self.settings = msgspec.convert(own, AgentSettings)
        self.devices = DeviceInjector(self.settings)

    def scan(self, gpus=GPUS):
        """The cards that can be given out."""
        return [gpu.id for gpu in self.devices.prepare(gpus) if gpu.healthy]

    def answer(self, card="a", **manifest):
        allocation = READER.next_container(pod(f"{card},NVIDIA,16000,100:;", container(**manifest)), 1)
        return HamiCore(self.settings, self.devices).prepare(allocation, cards(a=0, b=0)).response()

    def spec(self):
        return json.loads((self.cdi / "tonnage.io-gpu.json").read_text())

    def edits(self):
        return {device["name"]: device["containerEdits"] for device in self.spec()["devices"]}


def variables(answer):
    return {each.key: each.value for each in answer.envs if each.key.startswith("NVIDIA_")}


def test_by_default_cards_are_named_by_the_variable_until_the_operator_turns_cdi_on(tmp_path):
    node = Node(tmp_path)
    # The toolkit writes this on any host, whether or not its container runtime reads CDI.
    write_spec(node.cdi / "nvidia.yaml", "nvidia.com/gpu", {"all": nodes("/dev/nvidia0", "/dev/nvidia1")})
    node.scan()
    answer = node.answer()
    assert variables(answer) == {"NVIDIA_VISIBLE_DEVICES": "a"}
    assert [*answer.cdi_devices, *answer.devices, *answer.mounts] == []

    write_operator_spec(node.cdi)
    node.scan()
    assert [device.name for device in node.answer().cdi_devices] == ["tonnage.io/gpu=a"]


def test_a_cdi_device_has_one_card_and_the_driver_and_nothing_of_a_management_pods(tmp_path):
    node = Node(tmp_path)
    write_operator_spec(node.cdi)

    assert node.scan() == ["a", "b"]
    assert node.edits() == {
        "a": {"deviceNodes": nodes("/dev/nvidia1")},
        "b": {"deviceNodes": nodes("/dev/nvidia0")},
    }
    assert node.spec()["containerEdits"] == driver() | {"deviceNodes": nodes(*CONTROL)}


def test_the_only_card_of_a_node_is_not_the_operators_device_for_all(tmp_path):
    node = Node(tmp_path)
    write_operator_spec(node.cdi, minors=[1])

    assert node.scan() == ["a"]
    assert node.edits() == {"a": {"deviceNodes": nodes("/dev/nvidia1")}}


def test_the_toolkits_spec_is_matched_by_device_node_and_not_by_its_stale_names(tmp_path):
    node = Node(tmp_path, deviceListStrategy="cdi")
    first, second = nodes("/dev/nvidia0", "/dev/dri/card1"), nodes("/dev/nvidia1", "/dev/dri/card2")
    devices = {"0:0": nodes("/dev/nvidia0", "/dev/nvidia-caps/nvidia-cap12"), "0": first, "1": second}
    write_spec(tmp_path / "etc/nvidia.yaml", "nvidia.com/gpu", devices, {"deviceNodes": nodes(*CONTROL)})
    node.scan()

    assert node.edits() == {"a": {"deviceNodes": second}, "b": {"deviceNodes": first}}
    assert node.spec()["containerEdits"] == {
        "deviceNodes": nodes(*CONTROL),
        "env": ["NVIDIA_VISIBLE_DEVICES=void"],
    }


def test_the_spec_follows_the_driver_and_is_otherwise_left_alone(tmp_path):
    node, ours = Node(tmp_path), tmp_path / "cdi/tonnage.io-gpu.json"
    write_operator_spec(node.cdi)
    node.scan()
    inode = ours.stat().st_ino
    node.scan(GPUS[:1])
    assert (ours.stat().st_ino, list(node.edits())) == (inode, ["a", "b"])

    write_operator_spec(node.cdi, version="1000.2.2")
    node.scan()
    assert node.spec()["containerEdits"]["mounts"] == driver("1000.2.2")["mounts"]

    ours.unlink()
    node.scan()
    assert ours.exists()


def test_a_node_that_loses_the_operators_spec_closes_and_never_falls_back_on_the_variable(tmp_path):
    node = Node(tmp_path)
    theirs = write_operator_spec(node.cdi)
    node.scan()
    theirs.unlink()

    with pytest.raises(ScanFailed, match=r"NVIDIA's spec is not in .*nvidia-ctk cdi generate"):
        node.scan()


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "kind: management.nvidia.com/gpu",
        "{cdiVersion: a, kind: management.nvidia.com/gpu, devices: [], containerEdits: {deviceNodes: [1]}}",
    ],
)
def test_another_programs_broken_spec_is_passed_over(tmp_path, text):
    node = Node(tmp_path)
    write_operator_spec(node.cdi)
    (node.cdi / "zz.yaml").write_text(text)

    assert node.scan() == ["a", "b"]


def test_volume_mounts_name_the_cards_and_channels(tmp_path):
    node = Node(
        tmp_path, deviceListStrategy="volume-mounts", imexChannels=[0], driverFeatures=["gds", "mofed"]
    )
    write_operator_spec(node.cdi)
    node.scan()
    answer = node.answer("b")

    assert {mount.container_path: mount.host_path for mount in answer.mounts} == {
        "/var/run/nvidia-container-devices/b": "/dev/null",
        "/var/run/nvidia-container-devices/imex/0": "/dev/null",
    }
    assert variables(answer) == {
        "NVIDIA_VISIBLE_DEVICES": "b",
        "NVIDIA_IMEX_CHANNELS": "0",
        "NVIDIA_GDS": "enabled",
        "NVIDIA_MOFED": "enabled",
    }
    assert not answer.cdi_devices


def test_device_specs_are_the_cards_own_node_and_the_control_nodes_that_the_host_has(tmp_path):
    for name in ("nvidia1", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    node = Node(tmp_path, passDeviceSpecs=True, devDir=str(tmp_path), driverDir="/home/driver")

    assert node.scan() == ["a"]
    assert [(d.container_path, d.host_path, d.permissions) for d in node.answer().devices] == [
        (f"/dev/{name}", f"{tmp_path}/{name}", "rw") for name in ("nvidia1", "nvidiactl", "nvidia-uvm")
    ]
    [mount] = node.answer().mounts
    assert (mount.container_path, mount.host_path, mount.read_only) == (
        "/usr/local/nvidia",
        "/home/driver",
        True,
    )


def test_under_cdi_a_feature_or_channel_that_no_spec_has_closes_the_node(tmp_path):
    write_operator_spec(tmp_path / "cdi")
    with pytest.raises(ScanFailed, match="no CDI spec has /dev/nvidia-caps-imex-channels/channel7"):
        Node(tmp_path, imexChannels=[7]).scan()
    node = Node(tmp_path, imexChannels=[0], driverFeatures=["gdrcopy"])
    with pytest.raises(ScanFailed, match="--mode gdrcopy --class gdrcopy"):
        node.scan()

    write_spec(tmp_path / "etc/gdrcopy.yaml", "nvidia.com/gdrcopy", {"all": nodes("/dev/gdrdrv")})
    node.scan()
    assert [each.name for each in node.answer().cdi_devices] == ["tonnage.io/gpu=a", "nvidia.com/gdrcopy=all"]
    assert node.spec()["containerEdits"]["deviceNodes"][-1]["path"].endswith("channel0")


@pytest.mark.parametrize("strategy", ["envvar", "cdi", "volume-mounts"])
@pytest.mark.parametrize(
    "manifest",
    [
        {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "b"}]},
        {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "management.nvidia.com/gpu=all"}]},
        {"volumeMounts": [{"name": "null", "mountPath": "/var/run/nvidia-container-devices/b"}]},
        {"volumeMounts": [{"name": "null", "mountPath": "var/run/x/../nvidia-container-devicesb"}]},
    ],
)
def test_a_manifest_cannot_pick_other_cards_under_any_strategy(tmp_path, strategy, manifest):
    node = Node(tmp_path, deviceListStrategy=strategy)
    write_operator_spec(node.cdi)
    node.scan()

    with pytest.raises(Unservable, match=r"override its slice|could give it other cards"):
        node.answer(**manifest)
