"""Notices in seconds that a pod's node is gone, which takes Kubernetes about 50.

Until then a Service keeps sending callers to the dead pod. So a pod that stops answering is marked not ready,
as the node controller would mark it later. A wrong mark is soon undone, by any replica that can reach the pod
or by its kubelet. A mark that stands therefore shows that the kubelet is gone too, and a lone NATS server is
then deleted by force, since a StatefulSet never replaces a pod that is still terminating.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import structlog

from tonnage.kube.client import METADATA, Kube, node_path
from tonnage.model import keys
from tonnage.model.objects import KubeObject
from tonnage.runtime.clock import timestamp
from tonnage_accounting.failover.nodes import node_of, some_nodes
from tonnage_accounting.failover.own_pods import OwnPod, OwnPods
from tonnage_accounting.failover.probes import answers, nats_is_healthy
from tonnage_accounting.failover.rounds import repeat

log = structlog.get_logger()

MARK = "TonnageUnreachable"
# That of each HTTPS service, and NATS's, whose client port would log each probe. Network policies allow it.
_PORTS = "https", "monitor"
_PAUSE_SECONDS = 0.5
_MISSES = 2
# A kubelet corrects its pods' conditions every 10 s.
_KUBELET_SECONDS = 12.0

_Remedy = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class _Contact:
    """What the probes of one pod have shown so far."""

    # Without an earlier answer, silence may only mean that a firewall is in the way.
    has_answered: bool = False
    misses: int = 0
    # Once for each silence, or two replicas that are cut off from each other would take turns for ever.
    may_mark: bool = True
    marked_since: float | None = None
    # The time that the mark itself shows, which tells it from a later one.
    mark_time: str | None = None


class LostNodes:
    """Probes Tonnage's pods, marks silent ones not ready, and replaces a lone NATS pod on a lost node."""

    def __init__(self, kube: Kube, pods: OwnPods, kubelet_seconds: float = _KUBELET_SECONDS) -> None:
        self._kube = kube
        self._pods = pods
        self._kubelet_seconds = kubelet_seconds
        self._contacts: dict[str, _Contact] = {}  # by UID
        self._nodes_may_be_labelled = True

    async def run(self) -> None:
        """Call `check` twice a second, until cancelled."""
        await repeat("check for lost nodes", self.check, _PAUSE_SECONDS)

    async def check(self) -> None:
        """Probe each pod, and apply the remedies that a second probe, on a fresh list of pods, confirms."""
        if await self._remedies(self._pods.watched()):
            # It may be this replica that was cut off. Only silence after the API server has answered counts.
            for remedy in await self._remedies(await self._pods.fresh()):
                await remedy()

    async def _remedies(self, pods: list[OwnPod]) -> list[_Remedy]:
        """Probe the pods, and return the writes that their answers call for."""
        pods = [pod for pod in pods if pod.spec.node_name and pod.port(*_PORTS)]
        known = self._contacts
        self._contacts = {pod.metadata.uid: known.get(pod.metadata.uid) or _Contact() for pod in pods}
        async with asyncio.TaskGroup() as group:
            for pod in pods:
                group.create_task(self._probe(pod))
        serving = {pod.component for pod in pods if pod.ready and not self._contact(pod).misses}
        remedies = []
        for pod in pods:
            if remedy := await self._remedy(pod, pod.component in serving):
                remedies.append(remedy)
        return remedies

    def _contact(self, pod: OwnPod) -> _Contact:
        return self._contacts[pod.metadata.uid]

    async def _probe(self, pod: OwnPod) -> None:
        contact, address, port = self._contact(pod), pod.status.address, pod.port(*_PORTS)
        if address and port and await answers(address, port):
            contact.has_answered, contact.misses, contact.may_mark = True, 0, True
        else:
            contact.misses += 1
            self._nodes_may_be_labelled |= _replaceable(pod)
        ready = pod.condition("Ready")
        if ready.get("reason") != MARK:
            contact.marked_since = None
        elif contact.marked_since is None or contact.mark_time != ready.get("lastTransitionTime"):
            # The kubelet may have removed one mark, and the other replica set the next, between two rounds.
            contact.marked_since = asyncio.get_running_loop().time()
            contact.mark_time = ready.get("lastTransitionTime")

    async def _remedy(self, pod: OwnPod, another_serves: bool) -> _Remedy | None:
        contact = self._contact(pod)
        if not contact.misses:
            if contact.marked_since is not None and pod.condition("ContainersReady").get("status") == "True":
                return partial(self._unmark, pod)
            if _replaceable(pod) and await self._only_a_proxy_answers(pod):
                return partial(self._replace, pod)
            return self._unlabel_nodes if _replaceable(pod) and self._nodes_may_be_labelled else None
        if contact.misses < _MISSES:
            return None
        if _replaceable(pod) and await self._kubelet_is_gone(pod):
            return partial(self._replace, pod)
        # A Service with one doubtful pod is better than a Service with none.
        useful = _replaceable(pod) or (pod.ready and another_serves)
        if useful and contact.has_answered and contact.may_mark and contact.marked_since is None:
            return partial(self._mark, pod)
        return None

    async def _kubelet_is_gone(self, pod: OwnPod) -> bool:
        if (since := self._contact(pod).marked_since) is not None:
            return asyncio.get_running_loop().time() - since >= self._kubelet_seconds
        # The pod never answered here, as when this replica started after the loss. So ask Kubernetes.
        return not pod.ready and await self._node_is_not_ready(pod)

    async def _only_a_proxy_answers(self, pod: OwnPod) -> bool:
        """Return whether the pod's node is lost although its address answers.

        Behind a service mesh no probe is ever missed, so Kubernetes must report the loss.
        """
        # The node controller changes only the first of these conditions, where a kubelet changes both.
        states = [pod.condition(kind).get("status") for kind in ("Ready", "ContainersReady")]
        if states != ["False", "True"] or not await self._node_is_not_ready(pod):
            return False
        return (port := pod.port(*_PORTS)) is not None and not await nats_is_healthy(pod.status.address, port)

    async def _node_is_not_ready(self, pod: OwnPod) -> bool:
        return (node := await node_of(self._kube, pod)) is not None and node.not_ready

    async def _another_is_ready(self, pod: OwnPod) -> bool:
        pods = await self._pods.fresh()
        others = (other for other in pods if other.metadata.uid != pod.metadata.uid)
        return any(other.ready and other.component == pod.component for other in others)

    async def _mark(self, pod: OwnPod) -> None:
        # When two nodes lose each other, the replica on the far side marks our side's pod during our probe.
        if not (_replaceable(pod) or await self._another_is_ready(pod)):
            return
        await self._set_ready(
            pod, {"status": "False", "reason": MARK, "message": "It has stopped answering."}
        )
        self._contact(pod).may_mark = False
        log.warning(
            "a pod does not answer; marked it not ready", pod=pod.metadata.name, node=pod.spec.node_name
        )
        if _replaceable(pod):
            # Early, so that kube-scheduler has surely seen it by the time that there is a successor.
            await self._label(pod.spec.node_name, "true")

    async def _unmark(self, pod: OwnPod) -> None:
        await self._set_ready(pod, {"status": "True"})
        log.info("a pod answers after all; marked it ready", pod=pod.metadata.name)

    async def _set_ready(self, pod: OwnPod, fields: dict[str, str]) -> None:
        others = [condition for condition in pod.status.conditions if condition.get("type") != "Ready"]
        ready = {"type": "Ready", "lastTransitionTime": timestamp(), **fields}
        patch = {
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [*others, ready]},
        }
        await self._kube.patch(f"{pod.path}/status", patch, KubeObject, accept=METADATA)

    async def _replace(self, pod: OwnPod) -> None:
        await self._label(pod.spec.node_name, "true")
        unchanged = {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version}
        await self._kube.delete(pod.path, {"gracePeriodSeconds": 0, "preconditions": unchanged})
        log.warning("NATS's node is lost; deleted its pod so that another starts", node=pod.spec.node_name)

    async def _unlabel_nodes(self) -> None:
        for node in await some_nodes(self._kube, {"labelSelector": keys.UNREACHABLE}):
            await self._label(node.metadata.name, None)
        self._nodes_may_be_labelled = False

    async def _label(self, node: str, value: str | None) -> None:
        """Set or remove the label that keeps NATS off a lost node which kube-scheduler still trusts."""
        patch = {"metadata": {"labels": {keys.UNREACHABLE: value}}}
        await self._kube.patch(node_path(node), patch, KubeObject, accept=METADATA)


def _replaceable(pod: OwnPod) -> bool:
    return pod.metadata.annotations.get(keys.REPLACEABLE) == "true"
