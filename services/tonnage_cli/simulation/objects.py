"""The parts of pods and nodes that the simulated kubelet and the demo read."""

from typing import Any, Generic, TypeVar

import msgspec

from tonnage.kube.client import pod_path

T = TypeVar("T")


class Metadata(msgspec.Struct, rename="camel"):
    """An object's identity, version, annotations and deletion time."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class Resources(msgspec.Struct):
    """A container's limits, which say how many cards it asks for."""

    limits: dict[str, str] = {}


class Container(msgspec.Struct, rename="camel"):
    """An init, sidecar or app container."""

    name: str
    image: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str | None = None


class ReadinessGate(msgspec.Struct, rename="camel"):
    """A condition that another controller must set before the pod is ready."""

    condition_type: str


class PodSpec(msgspec.Struct, rename="camel"):
    """A pod's node and containers, and the rules for its restarts and readiness."""

    node_name: str = ""
    restart_policy: str = "Always"
    readiness_gates: list[ReadinessGate] = []
    init_containers: list[Container] = []
    containers: list[Container] = []


class PodStatus(msgspec.Struct, rename="camel"):
    """The part of a pod's status that the kubelet builds on."""

    phase: str = "Pending"
    message: str = ""
    start_time: str | None = None
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: list[dict[str, Any]] = []
    init_container_statuses: list[dict[str, Any]] = []
    container_statuses: list[dict[str, Any]] = []


class Pod(msgspec.Struct):
    """A pod, with the fields that the simulated kubelet needs."""

    metadata: Metadata
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def path(self) -> str:
        """The pod's path on the API server."""
        return pod_path(self.metadata.namespace, self.metadata.name)

    @property
    def ended(self) -> bool:
        """Whether the pod has succeeded or failed."""
        return self.status.phase in ("Succeeded", "Failed")


class Node(msgspec.Struct):
    """A node, of which only the metadata is read."""

    metadata: Metadata


class Items(msgspec.Struct, Generic[T]):
    """The API server's answer to a list request."""

    items: list[T]
