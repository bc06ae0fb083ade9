"""One refit: the ledger holds the new cards, and only then does the pod learn of them."""

import asyncio
from functools import partial

from nats.aio.client import Client

from tonnage.api.accounting import Move, Refused, Release
from tonnage.api.refit import RefitRequest
from tonnage.bus.accounting import ask
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import METADATA, Kube, Rejected, pod_path
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject, Pod
from tonnage.model.policy import Policy, parse_gpu_policy
from tonnage.runtime.settings import Settings
from tonnage.runtime.work_queue import WorkQueue
from tonnage.vendors.registry import Vendors
from tonnage_refit.segments import move_for, patch_for, segment

_ASK_SECONDS = 1.5
_RETRY_SECONDS = 0.05
_RETRIABLE = (Refused.UNSEEN, Refused.STALE, Refused.UNSETTLED)


class Mover:
    """Moves a bound container to other cards of its node, first in the ledger and then in its annotations."""

    def __init__(self, settings: Settings, kube: Kube, client: Client) -> None:
        self._kube = kube
        self._client = client
        self._vendors = Vendors(settings)
        self._policy = Policy(gpu=parse_gpu_policy(settings.scheduler.gpu_policy))
        self._releases = WorkQueue("releases", limit=1024, workers=4, expected=Unavailable)

    async def run(self) -> None:
        """Tell the ledger of failed moves, until cancelled."""
        await self._releases.run()

    async def refit(self, request: RefitRequest) -> str:
        """Move the container to cards that the request allows, and return its new segment of the device list.

        It tries again for as long as the pod keeps changing, so give it a deadline.
        """
        while True:
            pod = await self._kube.get(pod_path(request.pod_namespace, request.pod_name), Pod)
            move = move_for(request, pod, self._vendors, self._policy)
            try:
                if (text := await self._attempt(pod, move)) is not None:
                    return text
            except BaseException:
                # The ledger may be holding both sets of cards. This has it find out now which to keep.
                self._releases.add(partial(ask, self._client, Release(move.uid, move.node), _ASK_SECONDS))
                raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _attempt(self, pod: Pod, move: Move) -> str | None:
        """Try the move on this version of the pod. Return the segment, or None to try a newer version."""
        reply = await ask(self._client, move, _ASK_SECONDS)
        if reply.refused in _RETRIABLE:
            return None
        if reply.refused is not None or reply.claim is None:
            raise Invalid(reply.message)
        if not reply.claim.target:
            return segment(reply.claim.grants, move)
        text = segment(reply.claim.target, move)
        path = pod_path(pod.metadata.namespace, pod.metadata.name)
        try:
            await self._kube.patch(
                path, patch_for(pod, move, text, self._vendors), KubeObject, accept=METADATA
            )
        except Rejected as error:
            if error.status != 409:
                raise
            return None
        return text
