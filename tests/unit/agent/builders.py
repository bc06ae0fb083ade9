import msgspec

from tonnage.model.devices import Card
from tonnage.model.objects import Pod
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors
from tonnage_agent.allocation.container_allocation import AllocationReader
from tonnage_agent.use.holders import HolderReader

ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
UID = "0b6f3c1e-1111-2222-3333-444455556666"
READER = AllocationReader(Vendors(DeviceConfig()))
HOLDERS = HolderReader(Vendors(DeviceConfig()), "nvidia.com/priority")


def cards(**numa):
    return {
        id_: Card(id_, "NVIDIA", index, 10, 16000, 100, "NVIDIA A30", node, "hami-core", True, False)
        for index, (id_, node) in enumerate(numa.items())
    }


def container(name="app", count=1, **rest):
    return {"name": name, "resources": {"limits": {"nvidia.com/gpu": count}}, **rest}


def pod(devices, *containers, inits=(), left=None, node="n", phase="Pending", annotations=(), **meta):
    lists = {ALLOCATED: devices, TO_ALLOCATE: devices if left is None else left}
    body = {
        "metadata": {"name": "a", "namespace": "ml", "uid": UID, "annotations": lists | dict(annotations)}
        | meta,
        "spec": {"nodeName": node, "containers": containers or [container()], "initContainers": inits},
        "status": {"phase": phase},
    }
    return msgspec.convert(body, Pod)


def holding(uid, slices, *, priority=None, **rest):
    """A running pod whose container `app` has these slices: (MiB, cores) by card."""
    app = container(count=len(slices), **rest)
    memory, cores = next(iter(slices.values()))
    app["resources"]["limits"] |= {"nvidia.com/gpumem": memory, "nvidia.com/gpucores": cores}
    if priority is not None:
        app["resources"]["limits"]["nvidia.com/priority"] = priority
    devices = "".join(f"{card},NVIDIA,{memory},{cores}:" for card, (memory, cores) in slices.items())
    return pod(f"{devices};", app, phase="Running", uid=uid, name=f"pod-{uid[:8]}")
