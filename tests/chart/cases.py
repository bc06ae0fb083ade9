"""Sets of Helm values that between them change every part of the chart that depends on the settings."""

import yaml
from msgspec.structs import fields

from tonnage.vendors.config import DeviceConfig

RENAMED = {
    section.name: {
        key.encode_name: f"{section.name}.example/{key.name}"
        for key in fields(section.type)
        if key.encode_name.startswith("resource")
    }
    for section in fields(DeviceConfig)
}
CHIP = {"commonWord": "X1", "resourceName": "a.example/x1", "resourceMemoryName": "a.example/x1-memory"}
CHIP |= {"memoryAllocatable": 1000}
HAMIS_FILE = """
nvidia:
  resourceCountName: example.com/card
  resourceMemoryName:
  resourcePriorityName: ""
  deviceSplitCount: 4
  gpuCorePolicy: force
  somethingNew: 1
amd:
hygon: {resourceCountName: ""}
enflame: {resourceNameVGCU: enflame.com/vgcu, resourceNameVGCUPercentage: enflame.com/vgcu-percentage}
iluvatars:
- {chipName: MR, commonWord: MR-V9, resourceCountName: iluvatar.ai/MR-V9-vgpu}
vnpus:
  configs: []
"""
CUSTOM = [
    {"name": "Acme", "resourceCountName": "acme.example/npu", "resourceCoreName": "acme.example/cores"},
    {
        "name": "zed",
        "resourceCountName": "z.example/z",
        "allocatedKey": "z.example/has",
        "toAllocateKey": "wants",
    },
]
CASES = {
    "defaults": {},
    "renamed": {
        "preemption": {"enabled": True},
        "settings": RENAMED
        | {
            "scheduler": {"name": "hami-scheduler", "bindTimeoutSeconds": 30.5},
            "admission": {"schedulerAliases": ["default-scheduler", "hami-scheduler", "123"]},
            "topology": {"engines": ["graph", "slurm"]},
        },
    },
    "queues": {"queues": {"enabled": True}},
    "disabled and custom": {
        "settings": {
            "devices": {"disabled": ["amd", "kunlun", "iluvatars"], "custom": CUSTOM},
            "nvidia": {"resourceCoreName": ""},
            "metax": {"resourceVCountName": ""},
            "enflame": {"resourceNameDRSGCU": ""},
            "vnpus": {"configs": [CHIP | {"overwriteEnv": True}]},
            "admission": {"ignoreNamespaces": ["kube-system", "1"], "schedulerAliases": []}
            | {"systemNamespaces": ["drivers"], "overQuota": "wait"},
            "topology": {"engines": ["nfd", "slinky"], "slinkyDynamicNodes": False},
        }
    },
    "HAMi's file": {
        "deviceConfig": HAMIS_FILE,
        "settings": {
            "nvidia": {"resourceCoreName": "example.com/cores"},
            "biren": {},
            "topology": {"engines": ["slinky"]},
        },
    },
    "HAMi's ConfigMap, overridden": {
        "deviceConfig": yaml.safe_dump(
            {"items": [{"data": {}}, {"data": {"device-config.yaml": HAMIS_FILE}}]}
        ),
        "settings": {"nvidia": {"gpuCorePolicy": "default"}, "devices": {"disabled": ["enflame"]}},
    },
}
