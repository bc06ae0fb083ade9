"""The node agent's settings. docs/reference/agent.md describes them."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from tonnage.model import patterns
from tonnage.model.devices import MAX_MEMORY
from tonnage.model.errors import Invalid, quoted
from tonnage.runtime.section import Seconds, Section, split_address

# How long an agent that is told to stop waits for the pod that is on its way. A pod has 30 s by default.
AGENT_STOP_SECONDS = 20

_Scaling = Annotated[float, Meta(ge=0.01, le=100)]
_Number = Annotated[int, Meta(ge=0, le=65535)]


class DeviceFilter(Section, frozen=True):
    """Cards that the agent does not offer, such as one that drives a display."""

    uuid: tuple[Annotated[str, patterns.DEVICE_ID], ...] = ()
    index: tuple[_Number, ...] = ()


class AgentSettings(Section, frozen=True):
    """The `agent` section of the settings."""

    listen: str = "127.0.0.1:9441"
    node_name: str = ""
    plugin_dir: str = "/var/lib/kubelet/device-plugins"
    pod_resources_dir: str = ""
    cgroup_dir: str = "/sys/fs/cgroup"
    hook_path: str = "/usr/local"
    library_file: Annotated[str, patterns.FILE_NAME] = "libvgpu.so"
    lock_dir: str = "/tmp/vgpulock"
    inventory_file: str = ""
    node_config_file: str = ""
    rescan_seconds: Seconds = 5
    max_failed_scans: Annotated[int, Meta(ge=1)] = 60
    # By default, the Xids that report a program's fault and leave the card sound.
    ignored_xids: tuple[_Number, ...] = (13, 31, 43, 45, 68, 109)
    filter_devices: DeviceFilter = DeviceFilter()
    pre_configured_device_memory: Annotated[int, Meta(ge=0, le=MAX_MEMORY)] = 0
    device_list_strategy: Literal["auto", "envvar", "cdi", "volume-mounts"] = "auto"
    cdi_spec_dirs: tuple[str, ...] = ("/etc/cdi", "/var/run/cdi")
    pass_device_specs: bool = False
    dev_dir: str = "/dev"
    driver_dir: str = ""
    driver_features: tuple[Literal["gds", "mofed", "gdrcopy"], ...] = ()
    imex_channels: tuple[_Number, ...] = ()
    # The chart sets these two: its pod's RuntimeClass, and whether it has a DaemonSet of the GPU Operator's.
    runtime_class_name: str = ""
    move_to_operator_runtime: bool = False
    enforcement: Literal["hami-core", "none"] = "hami-core"
    device_split_count: Annotated[int, Meta(ge=1, le=1000)] = 10
    device_memory_scaling: _Scaling = 1
    device_core_scaling: _Scaling = 1
    enable_numa_topology: bool = False
    disable_core_limit: bool = False
    lib_cuda_log_level: Annotated[int, Meta(ge=0, le=4)] | None = None
    sample_seconds: Annotated[float, Meta(ge=0.05, le=30)] = 5
    feedback: bool = True
    legacy_metrics: bool = False
    report_seconds: Annotated[float, Meta(ge=1, le=240)] = 30
    idle_seconds: Annotated[int, Meta(ge=1, le=30 * 24 * 3600)] = 1800
    refit_url: str = ""
    refit_ca_file: str = ""
    refit_token_file: str = "/var/run/secrets/kubernetes.io/serviceaccount/token"

    @property
    def pod_resources_path(self) -> Path:
        """The folder of the kubelet's pod-resources socket, by default beside the device plugins' folder."""
        return Path(self.pod_resources_dir or Path(self.plugin_dir).parent / "pod-resources")

    def __post_init__(self) -> None:
        split_address(self.listen)
        paths = [("hookPath", self.hook_path), ("lockDir", self.lock_dir), ("devDir", self.dev_dir)]
        paths += [
            ("driverDir", self.driver_dir or "/"),
            *(("cdiSpecDirs", folder) for folder in self.cdi_spec_dirs),
        ]
        for key, path in paths:
            if not path.startswith("/"):
                raise Invalid(f"{key} must be an absolute path, not {quoted(path)}")
        if not self.cdi_spec_dirs:
            raise Invalid("cdiSpecDirs must name a folder")
        if self.refit_url and not self.refit_url.startswith("https://"):
            raise Invalid(f"refitUrl must start with https://, not {quoted(self.refit_url)}")
        if self.refit_url and not self.refit_ca_file:
            raise Invalid("refitUrl needs refitCaFile, because no other CA is trusted")
