"""The node agent's settings. docs/agent.md describes them."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from tonnage.model import shapes
from tonnage.model.errors import Invalid, quoted
from tonnage.runtime.section import Seconds, Section, split_address

_Scaling = Annotated[float, Meta(ge=0.01, le=100)]


class AgentSettings(Section, frozen=True):
    listen: str = "127.0.0.1:9441"
    node_name: str = ""
    plugin_dir: str = "/var/lib/kubelet/device-plugins"
    pod_resources_dir: str = ""
    cgroup_dir: str = "/sys/fs/cgroup"
    hook_path: str = "/usr/local"
    library_file: Annotated[str, shapes.FILE_NAME] = "libvgpu.so"
    lock_dir: str = "/tmp/vgpulock"
    inventory_file: str = ""
    rescan_seconds: Seconds = 5
    enforcement: Literal["hami-core", "none"] = "hami-core"
    device_split_count: Annotated[int, Meta(ge=1, le=1000)] = 10
    device_memory_scaling: _Scaling = 1
    device_core_scaling: _Scaling = 1
    enable_numa_topology: bool = True
    disable_core_limit: bool = False
    lib_cuda_log_level: Annotated[int, Meta(ge=0, le=4)] | None = None
    refit_url: str = ""
    refit_ca_file: str = ""
    refit_token_file: str = "/var/run/secrets/kubernetes.io/serviceaccount/token"

    @property
    def pod_resources_path(self) -> Path:
        return Path(self.pod_resources_dir or Path(self.plugin_dir).parent / "pod-resources")

    def __post_init__(self) -> None:
        split_address(self.listen)
        for key, path in (("hookPath", self.hook_path), ("lockDir", self.lock_dir)):
            if not path.startswith("/"):
                raise Invalid(f"{key} must be an absolute path, not {quoted(path)}")
        if self.refit_url and not self.refit_url.startswith("https://"):
            raise Invalid(f"refitUrl must start with https://, not {quoted(self.refit_url)}")
        if self.refit_url and not self.refit_ca_file:
            raise Invalid("refitUrl needs refitCaFile, because no other CA is trusted")
