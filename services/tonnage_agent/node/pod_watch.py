"""Follows the pods that are bound to the node."""

import asyncio
from collections.abc import Callable

from tonnage.kube.listing import Listed
from tonnage.kube.watch import Deleted
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import Pod
from tonnage_agent.allocation.competing_pods import CompetingPods
from tonnage_agent.node.client import NodeClient

# Far more than the pods that one node loses between two sweeps.
_REMEMBERED = 4096


class PodWatch:
    def __init__(self, client: NodeClient, competitors: CompetingPods) -> None:
        self._client = client
        self._competitors = competitors
        # By UID. None until they have been listed.
        self.pods: dict[str, Pod] | None = None
        # The UIDs of the last pods that it saw go.
        self.deleted: BoundedDict[str, None] = BoundedDict(_REMEMBERED)

    async def run(self, on_seen: Callable[[Pod], None]) -> None:
        async for change in self._client.follow_pods():
            if isinstance(change, Listed):
                self._competitors.listed(change.items)
                seen, gone = change.items, (self.pods or {}).keys() - {p.metadata.uid for p in change.items}
            else:
                seen, gone = (
                    [change.item],
                    {change.item.metadata.uid} if isinstance(change, Deleted) else set(),
                )
            self.pods = pods = self.pods or {}
            for pod in seen:
                pods[pod.metadata.uid] = pod
                self._competitors.seen(pod)
                on_seen(pod)
            for uid in gone:
                pods.pop(uid, None)
                self.deleted[uid] = None
                self._competitors.deleted(uid, asyncio.get_running_loop().time())
