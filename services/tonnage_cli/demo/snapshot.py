"""Reads what the cluster says, at one moment, about its cards and the demo's pods."""

from dataclasses import dataclass, field

import msgspec

from tonnage.kube.client import Kube
from tonnage.model import keys
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation import formats
from tonnage_cli.simulation.nodes import REGISTER
from tonnage_cli.simulation.objects import Items, Node, Pod
from tonnage_topology.core.node_labels import DOMAIN, TIERS

QUOTA_KEY = "limits.nvidia.com/gpumem"


class _Registered(msgspec.Struct):
    id: str
    devmem: int
    devcore: int
    index: int = 0


@dataclass
class Card:
    """One card's capacity, and what the pods allocated to it use."""

    node: str
    index: int
    memory: int
    cores: int
    used_memory: int = 0
    used_cores: int = 0
    pods: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    """The cards, and the pods and quota of one namespace, at one moment."""

    cards: list[Card]
    pods: list[Pod]
    quota: str
    """As the API server spells it."""
    creation_failure: str | None
    """Why the Deployment cannot create its pods, if so."""

    @property
    def granted(self) -> int:
        """The MiB allocated on all cards together."""
        return sum(card.used_memory for card in self.cards)


@dataclass(frozen=True)
class GangSnapshot:
    """A gang's members, and each node's leaf switch, at one moment."""

    pods: list[Pod]
    leaves: dict[str, str]
    """By node, for those that have the label."""

    @property
    def leaves_in_use(self) -> set[str]:
        """The leaf switches under which members have been placed."""
        return {self.leaves[pod.spec.node_name] for pod in self.pods if pod.spec.node_name in self.leaves}


def unschedulable_message(pod: Pod) -> str:
    """Return kube-scheduler's message about an unplaced pod, as `kubectl describe` shows it, if any."""
    for condition in pod.status.conditions:
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return str(condition.get("message", ""))
    return ""


async def take_snapshot(kube: Kube, namespace: str) -> Snapshot:
    """Read the cards, and the namespace's pods, first quota and Deployments."""
    nodes = await kube.get("/api/v1/nodes", Items[Node])
    pods = await kube.get(f"/api/v1/namespaces/{namespace}/pods", Items[Pod])
    quotas = await kube.get(f"/api/v1/namespaces/{namespace}/resourcequotas", Items[Manifest])
    deployments = await kube.get(f"/apis/apps/v1/namespaces/{namespace}/deployments", Items[Manifest])
    failures = (
        condition["message"]
        for deployment in deployments.items
        for condition in deployment["status"].get("conditions", [])
        if condition["type"] == "ReplicaFailure"
    )
    quota = quotas.items[0]["spec"]["hard"][QUOTA_KEY]
    return Snapshot(card_usage(nodes.items, pods.items), pods.items, quota, next(failures, None))


async def take_gang_snapshot(kube: Kube, namespace: str) -> GangSnapshot:
    """Read the namespace's pods, and each node's leaf switch."""
    nodes = await kube.get("/api/v1/nodes", Items[Manifest])
    pods = await kube.get(f"/api/v1/namespaces/{namespace}/pods", Items[Pod])
    leaves = {
        node["metadata"]["name"]: node["metadata"]["labels"].get(keys.LEAF_SWITCH) for node in nodes.items
    }
    return GangSnapshot(pods.items, {node: leaf for node, leaf in leaves.items() if leaf})


def card_usage(nodes: list[Node], pods: list[Pod]) -> list[Card]:
    """Return every registered card, with what the pods' allocations add up to on it."""
    cards = {
        device.id: Card(node.metadata.name, device.index, device.devmem, device.devcore)
        for node in nodes
        for device in msgspec.json.decode(node.metadata.annotations[REGISTER], type=list[_Registered])
    }
    for pod in pods:
        for segment in formats.read_segments(pod.metadata.annotations.get(formats.ALLOCATED, "")):
            for part in segment:
                card = cards[part.uuid]
                card.used_memory += part.memory
                card.used_cores += part.cores
                card.pods.append(pod.metadata.name)
    return list(cards.values())


async def topology_paths(kube: Kube) -> dict[str, list[str]] | None:
    """Return the values of each node's topology labels, widest first, or None until every node has some."""
    nodes = await kube.get("/api/v1/nodes", Items[Manifest])
    keys = (*reversed(TIERS), DOMAIN)
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes.items}
    paths = {
        name: [node_labels[key] for key in keys if key in node_labels] for name, node_labels in labels.items()
    }
    return paths if all(paths.values()) else None
