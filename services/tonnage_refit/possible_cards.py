"""Records on a pod the cards on which HAMi's plugin may start it, when a best-effort refit has failed.

The plugin then uses the cards that the kubelet chose, and the ledger must charge for those.
"""

import asyncio
from contextlib import suppress
from functools import partial

from tonnage.api.refit import RefitRequest
from tonnage.deviceplugin.possible_cards import add_possible_cards
from tonnage.kube.client import METADATA, Absent, Kube, KubeError, pod_path
from tonnage.model import keys
from tonnage.model.objects import KubeObject, Pod
from tonnage.runtime.work_queue import WorkQueue

_RETRY_SECONDS = 0.05
_PATIENCE_SECONDS = 120


class PossibleCardsRecorder:
    """Writes the `possible-cards` annotation, and keeps trying in the background if that fails."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._retries = WorkQueue("possible cards", limit=1024, workers=4, expected=TimeoutError)

    async def run(self) -> None:
        """Retry the failed writes until cancelled."""
        await self._retries.run()

    async def record(self, request: RefitRequest, deadline: float) -> None:
        """Add the request's allowed cards to the pod's possible cards, by the deadline or else later.

        The plugin goes ahead whether or not it is answered, so a write that is late is still needed.
        """
        try:
            async with asyncio.timeout_at(deadline):
                await self._write(request)
        except (KubeError, TimeoutError):
            self._retries.add(partial(self._keep_trying, request))

    async def _keep_trying(self, request: RefitRequest) -> None:
        pause = _RETRY_SECONDS
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                with suppress(KubeError):
                    return await self._write(request)
                await asyncio.sleep(pause := min(2 * pause, 2))

    async def _write(self, request: RefitRequest) -> None:
        path = pod_path(request.pod_namespace, request.pod_name)
        with suppress(Absent):
            pod = await self._kube.get(path, Pod)
            meta = pod.metadata
            if (meta.uid, pod.spec.node_name) != (request.pod_uid, request.node_name):
                return
            if meta.annotations.get(keys.NUMA_ALIGNMENT, "").strip().lower() != "best-effort":
                return
            earlier = meta.annotations.get(keys.POSSIBLE_CARDS, "")
            annotations = {
                keys.POSSIBLE_CARDS: add_possible_cards(earlier, request.container_index, request.allowed)
            }
            patch = {"metadata": {"resourceVersion": meta.resource_version, "annotations": annotations}}
            await self._kube.patch(path, patch, KubeObject, accept=METADATA)
