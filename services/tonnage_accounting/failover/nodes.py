"""The few questions that failover asks about nodes. None of them reads a large cluster's whole list."""

from msgspec import Struct

from tonnage.kube.client import Kube, Params
from tonnage.model.full_objects import FullNode
from tonnage.scheduling.kubernetes.node_rules import mismatch, node_choice
from tonnage_accounting.failover.own_pods import OwnPod

_MOST = 50


class _Page(Struct):
    items: list[FullNode] | None = None


async def some_nodes(kube: Kube, selectors: Params) -> list[FullNode]:
    """Return the first page of the nodes that match the selectors."""
    return (await kube.get("/api/v1/nodes", _Page, {**selectors, "limit": str(_MOST)})).items or []


async def node_of(kube: Kube, pod: OwnPod) -> FullNode | None:
    """Return the pod's node, or None if it is gone. It lists, since accounting may not get nodes."""
    return next(iter(await some_nodes(kube, {"fieldSelector": f"metadata.name={pod.spec.node_name}"})), None)


async def other_nodes_for(kube: Kube, pod: OwnPod) -> set[str]:
    """Return some other nodes that are ready, and that the pod's selector, affinity and tolerations allow."""
    return _usable(pod, await _candidates(kube, pod))


async def has_no_other_node(kube: Kube, pod: OwnPod) -> bool:
    """Return whether no other node could take the pod. With too many nodes to tell, return False."""
    candidates = await _candidates(kube, pod)
    return len(candidates) < _MOST and not _usable(pod, candidates)


async def _candidates(kube: Kube, pod: OwnPod) -> list[FullNode]:
    selectors = {
        "fieldSelector": f"spec.unschedulable=false,metadata.name!={pod.spec.node_name}",
        "labelSelector": ",".join(f"{key}={value}" for key, value in node_choice(pod.spec).labels),
    }
    return await some_nodes(kube, selectors)


def _usable(pod: OwnPod, nodes: list[FullNode]) -> set[str]:
    choice = node_choice(pod.spec)
    return {node.metadata.name for node in nodes if not node.not_ready and not mismatch(choice, node)}
