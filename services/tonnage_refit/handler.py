"""`POST /refit`, as HAMi's device plugin calls it. A refusal travels inside HTTP 200."""

import asyncio
from dataclasses import dataclass

import structlog
from aiohttp import web

from tonnage.api.refit import RefitRequest, RefitResponse
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import KubeError
from tonnage.kube.events import Recorder
from tonnage.model.errors import Invalid
from tonnage.model.objects import Metadata
from tonnage.runtime.http import json_response, read_json
from tonnage.runtime.tracing import pod_span
from tonnage_refit.authentication import Authenticator, CallerRejected
from tonnage_refit.mover import Mover
from tonnage_refit.possible_cards import PossibleCardsRecorder

log = structlog.get_logger()

MAX_BODY = 128 << 10
# The caller allows 2 s, which includes its TLS handshake.
_SECONDS = 1.7
# Of that, what is kept for recording a failure on the pod.
_FALLBACK_SECONDS = 0.2


@dataclass(frozen=True)
class RefitHandler:
    """Answers refit requests within the time that a device plugin allows."""

    authenticator: Authenticator
    mover: Mover
    possible_cards: PossibleCardsRecorder
    recorder: Recorder

    async def handle(self, http: web.Request) -> web.Response:
        """Check that the caller runs on the pod's node, and then move the container."""
        deadline = asyncio.get_running_loop().time() + _SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                request = await read_json(http, RefitRequest)
                if (
                    await self.authenticator.node_of(http.headers.get("Authorization", ""))
                    != request.node_name
                ):
                    raise CallerRejected(403, "the caller does not run on that node")
        except CallerRejected as error:
            log.warning("caller refused", reason=str(error))
            return web.Response(status=error.status, text=f"{error}\n")
        except (KubeError, TimeoutError) as error:
            log.warning("caller not checked", error=repr(error))
            return web.Response(status=503, text="the caller could not be checked in time\n")
        pod = Metadata(request.pod_name, request.pod_namespace, request.pod_uid)
        with pod_span("refit", pod, http.headers):
            return json_response(await self._refit(request, pod, deadline))

    async def _refit(self, request: RefitRequest, pod: Metadata, deadline: float) -> RefitResponse:
        try:
            async with asyncio.timeout_at(deadline - _FALLBACK_SECONDS):
                devices = await self.mover.refit(request)
        except (Invalid, KubeError, TimeoutError, Unavailable) as error:
            reason = str(error) or "the refit did not finish in time"
            log.warning("refit failed", namespace=pod.namespace, pod=pod.name, reason=reason)
            self.recorder.record("Pod", pod, "NumaRefitFailed", reason, warning=True)
            if not request.keeps_cards:
                await self.possible_cards.record(request, deadline)
            return RefitResponse(False, failure_reason=reason)
        self.recorder.record(
            "Pod", pod, "NumaRefitSucceed", f"container {request.container_index} has {devices}"
        )
        return RefitResponse(True, devices)
