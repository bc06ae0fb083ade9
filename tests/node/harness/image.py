"""The one image, made by hand so that no registry is needed: static busybox, idle until it is stopped."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile

IMAGE = "tonnage.invalid/busybox:1"
IDLE = "trap exit TERM; sleep 86400 & wait"
# Every CUDA image has the first. The others would lift a limit.
_ENV = ["NVIDIA_VISIBLE_DEVICES=all", "CUDA_DEVICE_SM_LIMIT_0=100", "GPU_CORE_UTILIZATION_POLICY=disable"]
_OVERRIDES = b"CUDA_DEVICE_MEMORY_LIMIT_0=0\n"
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write_image(path, busybox):
    """As `docker save` would."""
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {f"bin/{name}": "busybox" for name in applets if name != "busybox"}
    layer = _tar({"bin/busybox": busybox.read_bytes(), "overrideEnv": _OVERRIDES}, links)
    config = {
        "architecture": _GO_ARCHITECTURES[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin", *_ENV], "Cmd": ["sh", "-c", IDLE]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(_tar({"layer.tar": layer, **documents}, {}))


def _tar(files, links):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()
