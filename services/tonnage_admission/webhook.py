"""The AdmissionReview exchange with the API server."""

import msgspec
import structlog
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from nats.aio.client import Client
from opentelemetry import trace

from tonnage.admission.review import review
from tonnage.bus.accounting import ask
from tonnage.bus.rpc import Unavailable
from tonnage.ledger.commands import Check
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.runtime import metrics
from tonnage.runtime.http import json_response, read_json
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors

log = structlog.get_logger()
tracer = trace.get_tracer(__name__)

# Room for the largest object that the API server accepts, twice.
MAX_BODY = 8 << 20
_CHECK_SECONDS = 1.0


class _Request(Struct):
    uid: str
    namespace: str = ""
    operation: str = "CREATE"
    object: Pod | None = None


class _Review(Struct, rename="camel"):
    request: _Request
    api_version: str = "admission.k8s.io/v1"


class Webhook:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings = settings
        self._client = client
        self._vendors = Vendors(settings)

    async def handle(self, http: web.Request) -> web.Response:
        body = await read_json(http, _Review)
        with tracer.start_as_current_span("admit"):
            response = {"uid": body.request.uid} | await self._decide(body.request)
        metrics.ADMISSIONS.add(1, {"outcome": "allowed" if response["allowed"] else "denied"})
        return json_response(
            {"apiVersion": body.api_version, "kind": "AdmissionReview", "response": response}
        )

    async def _decide(self, request: _Request) -> dict[str, object]:
        if request.operation != "CREATE" or request.object is None:
            return {"allowed": True}
        meta = replace(
            request.object.metadata, namespace=request.namespace or request.object.metadata.namespace
        )
        try:
            admitted = review(replace(request.object, metadata=meta), self._settings, self._vendors)
            if admitted.demand is not None and self._settings.admission.over_quota == "deny":
                await self._check_quota(meta.namespace, admitted.demand)
        except Invalid as error:
            log.info("pod denied", namespace=meta.namespace, pod=meta.name, reason=str(error))
            return {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": str(error)}}
        if not admitted.patch:
            # A pod with a demand and no patch was admitted before, and warned then.
            fresh = admitted.warnings if admitted.demand is None else []
            return {"allowed": True, "warnings": fresh} if fresh else {"allowed": True}
        # Bytes are written as base64, which is how a patch travels.
        patch = msgspec.json.encode(admitted.patch)
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch, "warnings": admitted.warnings}

    async def _check_quota(self, namespace: str, demand: Demand) -> None:
        try:
            reply = await ask(self._client, Check(namespace, demand), _CHECK_SECONDS)
        except (Unavailable, Invalid) as error:
            # This check is a courtesy. The pod meets the real one when it is scheduled.
            log.warning("quota not checked", namespace=namespace, error=str(error))
            return
        if reply.refused is not None:
            raise Invalid(f"exceeding resource quota: {reply.message}")
