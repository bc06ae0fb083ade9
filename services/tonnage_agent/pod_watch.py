"""Follows the pods that are bound to the node."""

import asyncio
from collections.abc import Callable

from tonnage.kube.listing import Listed
from tonnage.kube.watch import Deleted
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import Pod
from tonnage_agent.cluster import Cluster
from tonnage_agent.rivals import Rivals

# Far more than the pods that one node loses between two sweeps.
_REMEMBERED = 4096


class PodWatch:
    def __init__(self, cluster: Cluster, rivals: Rivals) -> None:
        self._cluster = cluster
        self._rivals = rivals
        # By UID. None until they have been listed.
        self.pods: dict[str, Pod] | None = None
        # The UIDs of the last pods that it saw go.
        self.deleted: BoundedDict[str, None] = BoundedDict(_REMEMBERED)

    async def run(self, on_seen: Callable[[Pod], None]) -> None:
        async for change in self._cluster.follow_pods():
            if isinstance(change, Listed):
                self._rivals.listed(change.items)
                seen, gone = change.items, (self.pods or {}).keys() - {p.metadata.uid for p in change.items}
            else:
                seen, gone = (
                    [change.item],
                    {change.item.metadata.uid} if isinstance(change, Deleted) else set(),
                )
            self.pods = pods = self.pods or {}
            for pod in seen:
                pods[pod.metadata.uid] = pod
                self._rivals.seen(pod)
                on_seen(pod)
            for uid in gone:
                pods.pop(uid, None)
                self.deleted[uid] = None
                self._rivals.deleted(uid, asyncio.get_running_loop().time())
