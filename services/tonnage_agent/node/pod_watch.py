"""Follows the pods that are bound to the node."""

import asyncio
from collections.abc import Callable, Mapping

from tonnage.kube.informer import Handlers
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import Pod
from tonnage_agent.allocation.competing_pods import CompetingPods
from tonnage_agent.node.client import NodeClient

# Far more than the pods that one node loses between two cleanups of their files.
_MAX_DELETED = 4096


class PodWatch:
    """The node's pods and those lately deleted. It passes every change on to `CompetingPods`."""

    def __init__(self, client: NodeClient, competitors: CompetingPods) -> None:
        self._informer = client.pod_informer()
        self._competitors = competitors
        # The UIDs of the latest pods that the watch saw deleted.
        self.deleted: BoundedDict[str, None] = BoundedDict(_MAX_DELETED)

    @property
    def pods(self) -> Mapping[str, Pod] | None:
        """The node's pods by UID, or None until they have been listed."""
        return self._informer.items if self._informer.synced.is_set() else None

    async def run(self, on_update: Callable[[Pod], None]) -> None:
        """Follow the pods until cancelled. `on_update` gets each version seen, a deleted pod's last too."""

        def update(pod: Pod) -> None:
            self._competitors.on_update(pod)
            on_update(pod)

        def delete(uid: str, final_state: Pod | None) -> None:
            if final_state is not None:
                update(final_state)
            self.deleted[uid] = None
            self._competitors.on_delete(uid, asyncio.get_running_loop().time())

        await self._informer.run(
            Handlers(before_list=self._competitors.on_list, on_update=update, on_delete=delete)
        )
