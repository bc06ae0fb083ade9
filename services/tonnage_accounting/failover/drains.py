"""Lets a drain finish when our disruption budgets would block it without end.

A budget keeps a service's last pod until the one evicted before it has a successor. If no node can take that
successor, as on a cluster of one node, the last pod gets a label that takes it out of its budget.
"""

import asyncio

import structlog

from tonnage.kube.client import METADATA, Kube
from tonnage.model import keys
from tonnage.model.objects import KubeObject
from tonnage_accounting.failover.nodes import has_no_other_node, node_of
from tonnage_accounting.failover.own_pods import OwnPod, OwnPods, accounting_last
from tonnage_accounting.failover.rounds import repeat

log = structlog.get_logger()

_PAUSE_SECONDS = 3.0
# While other nodes exist but are full, there is time for an autoscaler to add one or for some pod to end.
_PATIENCE_SECONDS = 300.0


class Drains:
    """Labels Tonnage's pods on a cordoned node as drainable when their successors have nowhere to go."""

    def __init__(self, kube: Kube, pods: OwnPods, patience: float = _PATIENCE_SECONDS) -> None:
        self._kube = kube
        self._pods = pods
        self._patience = patience
        self._blocked_since: dict[str, float] = {}  # by node

    async def run(self) -> None:
        """Call `check` every few seconds, until cancelled."""
        await repeat("check for blocked drains", self.check, _PAUSE_SECONDS)

    async def check(self) -> None:
        """Label the pods that block a drain, and unlabel those whose node is no longer cordoned."""
        pods = [pod for pod in self._pods.watched() if not pod.leaving]
        short_of_pods = {
            pod.component for pod in pods if pod.condition("PodScheduled").get("reason") == "Unschedulable"
        }
        by_node: dict[str, list[OwnPod]] = {}
        for pod in pods:
            if pod.spec.node_name and (pod.component in short_of_pods or _is_drainable(pod)):
                by_node.setdefault(pod.spec.node_name, []).append(pod)
        now, before, self._blocked_since = asyncio.get_running_loop().time(), self._blocked_since, {}
        for name, concerned in by_node.items():
            node = await node_of(self._kube, concerned[0])
            if node is None or not node.spec.unschedulable:
                await self._label([pod for pod in concerned if _is_drainable(pod)], None)
            elif blocking := [pod for pod in concerned if not _is_drainable(pod)]:
                since = self._blocked_since[name] = before.get(name, now)
                if now - since >= self._patience or await has_no_other_node(self._kube, blocking[0]):
                    log.warning(
                        "no other node can take Tonnage's pods; letting the drain evict them", node=name
                    )
                    # All of them, because accounting may be gone before the next service is short of a pod.
                    await self._label([pod for pod in pods if pod.spec.node_name == name], "true")

    async def _label(self, pods: list[OwnPod], value: str | None) -> None:
        for pod in accounting_last(pods):
            patch = {"metadata": {"uid": pod.metadata.uid, "labels": {keys.DRAINABLE: value}}}
            await self._kube.patch(pod.path, patch, KubeObject, accept=METADATA)


def _is_drainable(pod: OwnPod) -> bool:
    return keys.DRAINABLE in pod.metadata.labels
