"""Node objects as a kubelet and HAMi's device plugin would register them."""

import json
import uuid

from tonnage_cli.manifests import Manifest

SIMULATED_LABEL = "tonnage.io/simulated"
REGISTER = "hami.io/node-nvidia-register"


def card_id(node: str, index: int) -> str:
    """Return a simulated card's UUID, which has the driver's format and is the same on every run."""
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}"


def simulated_node(
    name: str,
    *,
    cards: int = 4,
    memory: int = 24576,
    slots: int = 10,
    model: str = "NVIDIA A30",
    count_resource: str = "nvidia.com/gpu",
) -> Manifest:
    """Return a ready Node with equal cards of `memory` MiB, the later half of them on NUMA node 1."""
    devices = [
        {
            "id": card_id(name, index),
            "index": index,
            "count": slots,
            "devmem": memory,
            "devcore": 100,
            "type": model,
            "numa": 2 * index // cards,
            "mode": "hami-core",
            "health": True,
        }
        for index in range(cards)
    ]
    # The plugin leaves out every zero.
    register = [{key: value for key, value in device.items() if value} for device in devices]
    resources = {
        "cpu": "128",
        "memory": "1Ti",
        "ephemeral-storage": "1Ti",
        "pods": "250",
        count_resource: str(cards * slots),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {SIMULATED_LABEL: "true", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
            "annotations": {REGISTER: json.dumps(register, separators=(",", ":"))},
        },
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }
