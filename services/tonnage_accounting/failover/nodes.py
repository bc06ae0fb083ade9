"""The few questions that failover asks about nodes. None of them reads a large cluster's whole list."""

from msgspec import Struct, field

from tonnage.kube.client import Kube, Params
from tonnage.model.objects import Node, NodeSpec
from tonnage_accounting.failover.own_pods import OwnPod, Toleration

_MOST = 50


class _Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""

    def tolerated_by(self, toleration: Toleration) -> bool:
        return (
            toleration.effect in ("", self.effect)
            and toleration.key in ("", self.key)
            and (toleration.operator == "Exists" or toleration.value == self.value)
        )


class _Spec(NodeSpec, frozen=True):
    taints: tuple[_Taint, ...] = ()


class TaintedNode(Node, frozen=True):
    spec: _Spec = field(default_factory=_Spec)


class _Page(Struct):
    items: list[TaintedNode] | None = None


async def some_nodes(kube: Kube, selectors: Params) -> list[TaintedNode]:
    return (await kube.get("/api/v1/nodes", _Page, {**selectors, "limit": str(_MOST)})).items or []


async def node_of(kube: Kube, pod: OwnPod) -> TaintedNode | None:
    """By a list, since accounting may list nodes but not get them."""
    return next(iter(await some_nodes(kube, {"fieldSelector": f"metadata.name={pod.spec.node_name}"})), None)


async def other_nodes_for(kube: Kube, pod: OwnPod) -> set[str]:
    """Some nodes besides its own that are ready, not cordoned, and within its selector and tolerations."""
    selectors = {
        "fieldSelector": f"spec.unschedulable=false,metadata.name!={pod.spec.node_name}",
        "labelSelector": ",".join(f"{key}={value}" for key, value in pod.spec.node_selector.items()),
    }
    return {
        node.metadata.name
        for node in await some_nodes(kube, selectors)
        if not node.not_ready
        and all(
            taint.effect == "PreferNoSchedule" or any(map(taint.tolerated_by, pod.spec.tolerations))
            for taint in node.spec.taints
        )
    }
