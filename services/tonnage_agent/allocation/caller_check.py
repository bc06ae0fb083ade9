"""Makes sure that the kubelet's call is for the pod that the node's lock names. The call does not say."""

import asyncio

from tonnage.model.objects import Pod
from tonnage_agent.allocation.competing_pods import CompetingPods
from tonnage_agent.errors import Refused
from tonnage_agent.kubelet.pod_resources import PodResourcesClient
from tonnage_agent.node.client import NodeClient

# A pod that the kubelet has just admitted or rejected is a rival until its status says so.
STATUS_SECONDS = 3
_KUBELET_SECONDS = 5
_FIRST_PAUSE = 0.05
_NAMED = 3


class CallerCheck:
    def __init__(self, client: NodeClient, kubelet: PodResourcesClient, competitors: CompetingPods) -> None:
        self._client = client
        self._kubelet = kubelet
        self._competitors = competitors

    async def confirm(self, pod: Pod, count: int, called_at: float, patience: float) -> None:
        """Raises unless only `pod` can be the caller. It waits `patience` seconds for rivals to drop out."""
        if not self._competitors.asks(pod, count):
            raise Refused(
                f"the kubelet asks for {count} cards, but the node's lock names pod {_name(pod)}, "
                "which has no container that asks for as many"
            )
        clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE
        deadline = clock() + patience
        while competitors := await self._find_competitors(pod, count, called_at):
            if clock() >= deadline:
                raise Refused(
                    f"the kubelet's call could be for pod {_name(pod)}, which the node's lock names, or for "
                    f"{', '.join(map(_name, competitors[:_NAMED]))}; it does not say which, so no slice is given"
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.5)

    async def _find_competitors(self, pod: Pod, count: int, called_at: float) -> list[Pod]:
        kubelet, present = await self._kubelet.pods(_KUBELET_SECONDS), await self._client.pods()
        # The kubelet admits one pod at a time, and lists each from the start of its admission.
        unknown = kubelet is not None and (pod.metadata.namespace, pod.metadata.name) not in kubelet
        if unknown or not any(each.metadata.uid == pod.metadata.uid and not each.ended for each in present):
            raise Refused(
                f"the kubelet is not admitting pod {_name(pod)}, which the node's lock names, so no slice "
                "is reserved for this one; pods that ask for cards must be placed by the GPU scheduler"
            )
        return self._competitors.of(pod, count, present, kubelet, called_at)


def _name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
