"""The pods of Tonnage's services and of NATS, as the API server has them. The agents are left out."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from tonnage.kube.client import Kube, pod_path, segment
from tonnage.kube.informer import Informer
from tonnage.kube.listing import list_all
from tonnage.model.full_objects import FullPodSpec
from tonnage.model.objects import KubeObject

_COMPONENT = "app.kubernetes.io/component"
_COMPONENTS = "accounting,admission,nats,refit,scheduler,topology,view"
_OURS = {"labelSelector": f"app.kubernetes.io/name=tonnage,{_COMPONENT} in ({_COMPONENTS})"}


class _Port(Struct, frozen=True, rename="camel"):
    container_port: int
    name: str = ""


class _Container(Struct, frozen=True):
    ports: tuple[_Port, ...] = ()


class _Spec(FullPodSpec, frozen=True):
    containers: tuple[_Container, ...] = ()  # type: ignore[assignment]


class _Status(Struct, frozen=True):
    phase: str = ""
    address: str = field(default="", name="podIP")
    # Whole, because a merge patch can only replace the list.
    conditions: tuple[dict[str, Any], ...] = ()


class OwnPod(KubeObject, frozen=True):
    """A pod of one of Tonnage's services or of NATS, with the fields that failover reads."""

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def component(self) -> str:
        """The name of the pod's service, such as `scheduler` or `nats`."""
        return self.metadata.labels[_COMPONENT]

    @property
    def path(self) -> str:
        """The pod's path on the API server."""
        return pod_path(self.metadata.namespace, self.metadata.name)

    @property
    def leaving(self) -> bool:
        """Whether the pod has ended or is being deleted."""
        return self.metadata.deletion_timestamp is not None or self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        """Whether the pod is ready and is staying."""
        return not self.leaving and self.condition("Ready").get("status") == "True"

    def condition(self, kind: str) -> dict[str, Any]:
        """Return the pod's condition of this type, or an empty dict."""
        return next((condition for condition in self.status.conditions if condition.get("type") == kind), {})

    def port(self, *names: str) -> int | None:
        """Return the first of the pod's container ports that has one of these names, or None."""
        ports = (port for container in self.spec.containers for port in container.ports)
        return next((port.container_port for port in ports if port.name in names), None)


def accounting_last(pods: Iterable[OwnPod]) -> list[OwnPod]:
    """Return the pods with accounting's at the end.

    This is for work after which a pod may be evicted: this process must last until the others are done.
    """
    return sorted(pods, key=lambda pod: pod.component == "accounting")


class OwnPods:
    """Tonnage's own pods in one namespace, from an informer or from a fresh list."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._path = f"/api/v1/namespaces/{segment(namespace)}/pods"
        self._informer = Informer(kube, self._path, OwnPod, _OURS)

    def watched(self) -> list[OwnPod]:
        """Return the informer's pods, which may be far behind if this replica's own node is cut off."""
        return list(self._informer.items.values())

    async def fresh(self) -> list[OwnPod]:
        """Return the pods from a new list, which also proves that this replica can reach the API server."""
        return (await list_all(self._kube, self._path, OwnPod, _OURS)).items

    async def run(self) -> None:
        """Run the informer until cancelled."""
        await self._informer.run()
