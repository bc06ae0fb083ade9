"""The chart renders a `deviceConfig` exactly when the services would start with it."""

import re

import pytest
import yaml

from tests.chart.helm import Refused, render
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import load_settings

CHIP = "commonWord: X1, resourceName: a.example/x1, resourceMemoryName: a.example/m"
LISTED = """\ufeffnvidia:\r
  # defaultCores: 5\r
  defaultCores: "7"\r
  overwriteEnv: "true"\r
  deviceMemoryScaling: 1.5\r
  libCudaLogLevel:\r
  somethingNew: {a: [1]}\r
iluvatar: {}\r
somebodyNew:\r
  defaultCores: 1\r
iluvatars:\r
- commonWord: A\r
  resourceCountName: a.example/a\r
- commonWord: B\r
  resourceCountName: a.example/b\r
---\r
"""


def in_a_config_map(text):
    return yaml.safe_dump({"kind": "ConfigMap", "data": {"device-config.yaml": text}})


def load(text, folder):
    (folder / "device-config.yaml").write_text(text)
    (folder / "settings.yaml").write_text("devices: {configFile: device-config.yaml}")
    return load_settings(folder / "settings.yaml", {})


@pytest.mark.parametrize("text", [LISTED, in_a_config_map(LISTED)], ids=["file", "ConfigMap"])
def test_what_the_services_take_renders(text, tmp_path):
    assert render({"deviceConfig": text}).settings(tmp_path).nvidia.default_cores == 7


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("nvidia: {defaultCores: 101}", "nvidia.defaultCores must be a whole number from 0 to 100, not 101"),
        ("nvidia: {defaultMemory: 4Gi}", "nvidia.defaultMemory must be a whole number"),
        ("nvidia: {deviceSplitCount: 2.5}", "nvidia.deviceSplitCount must be a whole number"),
        ("nvidia: {deviceMemoryScaling: 0}", "nvidia.deviceMemoryScaling must be a number from 0.01"),
        ("nvidia: {gpuCorePolicy: always}", "must be one of default, disable, force"),
        ("nvidia: {overwriteEnv: maybe}", "nvidia.overwriteEnv must be true or false"),
        ("nvidia: {runtimeClassName: 5}", "nvidia.runtimeClassName must be text"),
        ("nvidia: {resourceCoreName: kubernetes.io/cores}", "not an extended resource"),
        ("nvidia:\n  defaultCores:5", "nvidia must be `key: value` lines"),
        (f"nvidia: {{}}\nvnpus: [{{{CHIP}}}]", "vnpus.configs[0] needs memoryAllocatable"),
        (
            "iluvatars: [{commonWord: a b, resourceCountName: a.example/a}]",
            "commonWord must be text that matches",
        ),
        ("nvidia: {defaultCores: 1}\nhygno: {}", 'unknown section "hygno"; did you mean hygon?'),
        ("nvidia:\n  defaultCores: 1\n  defaultCores: 2", 'line 3: "defaultCores" is set twice'),
        ("nvidia: {defaultCores: 1}\n---\namd: {resourceCoreName: ''}", "2 documents"),
        (in_a_config_map("nvidia: {defaultCores: -1}"), "nvidia.defaultCores"),
        ("nvidia: {defaultCores: 1}\n#" + "-" * (1 << 18), "256 KiB"),
    ],
    ids=lambda text: text[:40],
)
def test_what_the_services_refuse_stops_the_install_and_is_named(text, named, tmp_path):
    with pytest.raises(SettingsError):
        load(text, tmp_path)
    with pytest.raises(Refused, match=re.escape(named)):
        render({"deviceConfig": text})
