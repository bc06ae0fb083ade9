"""Reading an installation's settings."""

import pytest

from tonnage_cli.errors import CommandError
from tonnage_cli.installation import device_settings


def test_a_clusters_settings_are_read_apart_from_its_paths_and_its_newer_keys():
    files = {
        "settings.yaml": "devices: {configFile: /etc/tonnage/d.yaml}\nlater: {key: 1}",
        "device-config.yaml": "nvidia: {memoryFactor: 10, deviceSplitCount: 4}",
    }

    assert device_settings(files, "it").nvidia.memory_factor == 10
    with pytest.raises(CommandError, match=r"^it: settings.yaml: nvidia.memoryFactor"):
        device_settings({"settings.yaml": "nvidia: {memoryFactor: x}"}, "it")
