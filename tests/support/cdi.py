"""CDI specs in the shapes that NVIDIA's container toolkit 1.20 writes."""

import yaml

CONTROL = ["/dev/nvidiactl", "/dev/nvidia-uvm"]


def nodes(*paths):
    return [{"path": path, "hostPath": f"/run/nvidia/driver{path}", "permissions": "rwm"} for path in paths]


def driver(version="999.1.1"):
    library = f"/usr/lib/x86_64-linux-gnu/libcuda.so.{version}"
    return {
        "env": ["NVIDIA_CTK_LIBCUDA_DIR=/usr/lib/x86_64-linux-gnu", "NVIDIA_VISIBLE_DEVICES=void"],
        "hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook", "args": ["a", "b"]}],
        "mounts": [{"hostPath": f"/run/nvidia/driver{library}", "containerPath": library, "options": ["ro"]}],
    }


def write_spec(path, kind, devices, common=None):
    """`devices` has each device's nodes, by its name."""
    spec = {
        "cdiVersion": "0.5.0",
        "kind": kind,
        "devices": [{"name": name, "containerEdits": {"deviceNodes": own}} for name, own in devices.items()],
        "containerEdits": common or {},
    }
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".draft").write_text("---\n" + yaml.safe_dump(spec))
    path.with_suffix(".draft").replace(path)
    return path


def write_operator_spec(folder, minors=range(4), version="999.1.1"):
    """Its one device is every node that the driver has."""
    others = "/dev/nvidia-caps/nvidia-cap1", "/dev/nvidia-caps-imex-channels/channel0"
    everything = nodes(*CONTROL, *(f"/dev/nvidia{minor}" for minor in minors), *others)
    path = folder / "management.nvidia.com-gpu.yaml"
    return write_spec(path, "management.nvidia.com/gpu", {"all": everything}, driver(version))
