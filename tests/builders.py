"""Small builders of Kubernetes objects. Names ending in `_json` give the wire form, the rest give structs."""

import json

import msgspec

from tonnage.deviceplugin.nodes import read_inventory
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.model.policy import Policy
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors

COUNT = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
CORES = "nvidia.com/gpucores"
REGISTER = "hami.io/node-nvidia-register"
ALLOCATED = "hami.io/vgpu-devices-allocated"
GPU_POLICY = "hami.io/gpu-scheduler-policy"
NODE_POLICY = "hami.io/node-scheduler-policy"

VENDORS = Vendors(DeviceConfig())


def container(name="app", *, sidecar=False, **amounts):
    """`gpumem_percentage=50` becomes the limit `nvidia.com/gpumem-percentage: "50"`."""
    limits = {f"nvidia.com/{key.replace('_', '-')}": str(value) for key, value in amounts.items()}
    return {"name": name, "resources": {"limits": limits}} | ({"restartPolicy": "Always"} if sidecar else {})


def gpu(memory, name="app", **more):
    """A container that asks for `memory` MiB of one card."""
    return container(name, **{"gpu": 1, "gpumem": memory} | more)


def exited(*names, code=0):
    """The status of a pod in which these init containers have exited."""
    statuses = [{"name": name, "state": {"terminated": {"exitCode": code}}} for name in names]
    return {"initContainerStatuses": statuses}


def pod_json(*apps, inits=(), name="p", version=1, node="", status=None, **metadata):
    """Unless told otherwise, the pod is in the namespace `ml` and its UID is its name."""
    defaults = {"namespace": "ml", "uid": name, "resourceVersion": str(version), "annotations": {}}
    return {
        "metadata": {"name": name, **defaults, **metadata},
        "spec": {"containers": list(apps), "initContainers": list(inits), "nodeName": node},
        "status": status or {},
    }


def pod(*apps, **fields):
    return msgspec.convert(pod_json(*apps, **fields), Pod)


def demand(*apps, **fields):
    return VENDORS.demand(pod(*apps, **fields), Policy())


def card(id_, devmem=16000, **fields):
    """An entry of a node's registration."""
    defaults = {"count": 10, "devcore": 100, "type": "NVIDIA A100", "mode": "hami-core", "health": True}
    return {"id": id_, "devmem": devmem} | defaults | fields


def node_json(*cards, name="n1", annotations=None, allocatable=None):
    if allocatable is None:
        allocatable = sum(entry.get("count", 0) for entry in cards) or 10
    registration = json.dumps([{"index": index} | entry for index, entry in enumerate(cards)])
    return {
        "metadata": {"name": name, "annotations": {REGISTER: registration} | (annotations or {})},
        "status": {"allocatable": {"nvidia.com/gpu": str(allocatable)}},
    }


def node(*cards, **fields):
    return msgspec.convert(node_json(*cards, **fields), Node)


def inventory(*cards, **fields):
    return read_inventory(VENDORS, node(*cards, **fields))[0]


def quota_json(name="q", namespace="ml", **amounts):
    hard = {f"limits.nvidia.com/{key}": str(value) for key, value in amounts.items()}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": {"hard": hard}}


def quota(name="q", namespace="ml", **amounts):
    return msgspec.convert(quota_json(name, namespace, **amounts), ResourceQuota)
