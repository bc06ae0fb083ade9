"""Moves one replica away when all of a service's replicas share a node and another node becomes available.

Draining one of two nodes leaves everything on the other, and Kubernetes never moves a running pod back. The
loss of that one node would then take the whole service.
"""

import structlog

from tonnage.kube.client import Kube
from tonnage_accounting.failover.nodes import other_nodes_for
from tonnage_accounting.failover.own_pods import OwnPod, OwnPods, accounting_last
from tonnage_accounting.failover.rounds import repeat

log = structlog.get_logger()

_PAUSE_SECONDS = 10.0


class Spread:
    """Evicts one replica of a service whose replicas share a node, when a new node becomes available."""

    def __init__(self, kube: Kube, pods: OwnPods) -> None:
        self._kube = kube
        self._pods = pods
        # By service: the nodes that were available at the last eviction, or at the first check. The
        # successor may not fit on a node that looks available, and must not be evicted again and again, not
        # even by a new process.
        self._tried: dict[str, set[str]] = {}

    async def run(self) -> None:
        """Call `check` every few seconds, until cancelled."""
        await repeat("spread Tonnage's pods", self.check, _PAUSE_SECONDS)

    async def check(self) -> None:
        """Look at where each service's replicas run, and evict one if that is likely to spread them."""
        services: dict[str, list[OwnPod]] = {}
        for pod in accounting_last(self._pods.watched()):
            if not pod.leaving and not _is_tied_to_node(pod):
                services.setdefault(pod.component, []).append(pod)
        for service, pods in services.items():
            if len({pod.spec.node_name for pod in pods} - {""}) > 1:
                self._tried[service] = set()
            elif len(pods) > 1 and all(pod.spec.node_name for pod in pods) and not _is_rolling_out(pods):
                await self._evict_one_if_useful(service, pods)

    async def _evict_one_if_useful(self, service: str, pods: list[OwnPod]) -> None:
        # Both accounting replicas choose the same pod, so only one is evicted.
        pod = max(
            pods, key=lambda replica: (replica.metadata.creation_timestamp or "", replica.metadata.name)
        )
        available = await other_nodes_for(self._kube, pod)
        tried = self._tried[service] = self._tried.get(service, available) & available
        if available - tried and all(replica.ready for replica in pods):
            await self._kube.evict(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid, dry_run=False)
            self._tried[service] = available
            log.info("evicted a replica, so that its service runs on two nodes", pod=pod.metadata.name)


def _is_tied_to_node(pod: OwnPod) -> bool:
    """Return whether the pod has data on its node, or its successor might have to come back there."""
    has_volume = any(volume.persistent_volume_claim for volume in pod.spec.volumes or ())
    return pod.component == "nats" or has_volume or bool(pod.spec.terms("podAffinity"))


def _is_rolling_out(pods: list[OwnPod]) -> bool:
    """Return whether the Deployment is about to remove a pod, so that our eviction might leave none."""
    return len({pod.metadata.labels.get("pod-template-hash") for pod in pods}) > 1
