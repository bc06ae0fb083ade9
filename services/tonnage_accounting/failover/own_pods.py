"""The pods of Tonnage's services and of NATS, as the API server has them. The agents are left out."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

from msgspec import Struct, field

from tonnage.kube.client import Kube, pod_path, segment
from tonnage.kube.listing import Listed, list_all
from tonnage.kube.watch import Changed, Deleted, follow
from tonnage.model.full_objects import FullPodSpec
from tonnage.model.objects import KubeObject

_COMPONENT = "app.kubernetes.io/component"
_COMPONENTS = "accounting,admission,nats,refit,scheduler,topology"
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
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def component(self) -> str:
        return self.metadata.labels[_COMPONENT]

    @property
    def path(self) -> str:
        return pod_path(self.metadata.namespace, self.metadata.name)

    @property
    def leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None or self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return not self.leaving and self.condition("Ready").get("status") == "True"

    def condition(self, kind: str) -> dict[str, Any]:
        return next((each for each in self.status.conditions if each.get("type") == kind), {})

    def port(self, *names: str) -> int | None:
        ports = (port for container in self.spec.containers for port in container.ports)
        return next((port.container_port for port in ports if port.name in names), None)


def accounting_last(pods: Iterable[OwnPod]) -> list[OwnPod]:
    """For work after which a pod may be evicted: this process must last until the others are done."""
    return sorted(pods, key=lambda pod: pod.component == "accounting")


class OwnPods:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._path = f"/api/v1/namespaces/{segment(namespace)}/pods"
        self._pods: dict[str, OwnPod] = {}

    def watched(self) -> list[OwnPod]:
        """Costs no request, but may be far behind if this replica's own node is cut off."""
        return list(self._pods.values())

    async def fresh(self) -> list[OwnPod]:
        return (await list_all(self._kube, self._path, OwnPod, _OURS)).items

    async def run(self) -> None:
        async with aclosing(follow(self._kube, self._path, OwnPod, _OURS)) as notices:
            async for notice in notices:
                match notice:
                    case Listed(pods):
                        self._pods = {pod.metadata.uid: pod for pod in pods}
                    case Changed(pod):
                        self._pods[pod.metadata.uid] = pod
                    case Deleted(pod):
                        self._pods.pop(pod.metadata.uid, None)
