"""What the agent has the kubelet add to a container."""

from dataclasses import dataclass, field
from pathlib import Path

from tonnage_agent.kubelet import api


@dataclass(frozen=True, slots=True)
class Mount:
    """A file or folder of the host to mount in the container."""

    container_path: str
    host_path: Path
    read_only: bool = True


@dataclass(frozen=True, slots=True)
class DeviceNode:
    """A device node of the host that the container may read and write."""

    container_path: str
    host_path: Path


@dataclass(frozen=True, slots=True)
class ContainerSetup:
    """The variables, mounts and devices for one container."""

    env: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    device_nodes: list[DeviceNode] = field(default_factory=list)
    # Each is `vendor/class=device`, which the container runtime looks up in the node's CDI specs.
    cdi_devices: list[str] = field(default_factory=list)

    def response(self) -> api.ContainerAllocateResponse:
        """Return the setup as the container's part of the reply to Allocate."""
        return api.ContainerAllocateResponse(
            envs=[{"key": key, "value": value} for key, value in self.env.items()],
            mounts=[
                {"container_path": m.container_path, "host_path": str(m.host_path), "read_only": m.read_only}
                for m in self.mounts
            ],
            devices=[
                {"container_path": node.container_path, "host_path": str(node.host_path), "permissions": "rw"}
                for node in self.device_nodes
            ],
            cdi_devices=[{"name": name} for name in self.cdi_devices],
        )
