"""Makes sure that the kubelet's call is for the pod that the node's lock names. The call does not say."""

import asyncio

from tonnage.model.objects import Pod
from tonnage_agent.allocation.competing_pods import CompetingPods
from tonnage_agent.errors import Refused
from tonnage_agent.kubelet.pod_resources import PodResourcesClient
from tonnage_agent.node.client import NodeClient

# A pod that the kubelet has just admitted or rejected is a competitor until its status says so.
STATUS_SECONDS = 3
_KUBELET_SECONDS = 5
_FIRST_PAUSE = 0.05
_MAX_NAMED_PODS = 3


class CallerCheck:
    """Checks a call against the node's pods, as both the API server and the kubelet list them."""

    def __init__(self, client: NodeClient, kubelet: PodResourcesClient, competitors: CompetingPods) -> None:
        self._client = client
        self._kubelet = kubelet
        self._competitors = competitors

    async def confirm(self, pod: Pod, count: int, called_at: float, wait_seconds: float) -> None:
        """Raise `Refused` unless only `pod` can be the one for which the kubelet wants `count` devices.

        It waits up to `wait_seconds` for competing pods to drop out.
        """
        if not self._competitors.asks_for(pod, count):
            raise Refused(
                f"the kubelet asks for {count} cards, but the node's lock names a pod "
                "that has no container that asks for as many",
                _name(pod),
            )
        clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE
        deadline = clock() + wait_seconds
        while competitors := await self._find_competitors(pod, count, called_at):
            if clock() >= deadline:
                names = ", ".join(map(_name, competitors[:_MAX_NAMED_PODS]))
                raise Refused(
                    "the kubelet's call could be for the pod that the node's lock names, or for another; "
                    "it does not say which, so no slice is given",
                    f"the lock names {_name(pod)}, and the others are {names}",
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.5)

    async def _find_competitors(self, pod: Pod, count: int, called_at: float) -> list[Pod]:
        """Return the other pods that could be calling. Raises `Refused` if `pod` itself cannot be."""
        kubelet, present = await self._kubelet.list_pods(_KUBELET_SECONDS), await self._client.list_pods()
        # The kubelet admits one pod at a time, and lists each from the start of its admission.
        unknown = kubelet is not None and (pod.metadata.namespace, pod.metadata.name) not in kubelet
        if unknown or not any(
            listed.metadata.uid == pod.metadata.uid and not listed.ended for listed in present
        ):
            raise Refused(
                "the kubelet is not admitting the pod that the node's lock names, so no slice "
                "is reserved for this one; pods that ask for cards must be placed by the GPU scheduler",
                _name(pod),
            )
        return self._competitors.find(pod, count, present, kubelet, called_at)


def _name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
