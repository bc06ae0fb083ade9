"""The validating webhook, which checks a device pod's quota, other schedulers' Bindings, quotas and queues.

Its answers show quotas and which pods exist, so its path ends in a token that only the API server is given.
All of it fails open, because the API server shows its client the path of a webhook that fails closed.
"""

import hmac
from collections.abc import Sequence
from pathlib import Path

import structlog
from aiohttp import web
from msgspec import field
from nats.aio.client import Client

from tonnage.accounts.eviction import may_preempt
from tonnage.accounts.queues.specs import read_spec
from tonnage.accounts.quota_review import review_quota
from tonnage.admission.opt_out import asks_a_plugin, opts_out
from tonnage.api.accounting import Check
from tonnage.bus.accounting import ask
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Absent, Kube, KubeError, pod_path
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject, Metadata, Pod, ResourceQuota
from tonnage.model.policy import Policy
from tonnage.model.queue import Queue
from tonnage.runtime import metrics
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.rotation import previous_value
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_admission.admission_review import Allowed, Request, answer, decode_object
from tonnage_admission.nodes import is_served

log = structlog.get_logger()

_CHECK_SECONDS = 1.0


class _Binding(KubeObject, frozen=True):
    target: Metadata = field(default_factory=Metadata)


class ValidatingWebhook:
    """Denies pods that exceed their quota, Bindings that bypass Tonnage, and faulty quotas and queues."""

    def __init__(self, settings: Settings, vendors: Vendors, kube: Kube, client: Client) -> None:
        self._settings = settings
        self._vendors = vendors
        self._kube = kube
        self._client = client
        self._token()

    async def handle(self, http: web.Request) -> web.Response:
        """Answer an AdmissionReview if the path has the present or the previous token, and else with 404."""
        sent = http.match_info.get("token", "").encode(errors="surrogateescape")
        try:
            previous = previous_value(self._settings.admission.token_file).encode()
            if hmac.compare_digest(sent, self._token()) or (previous and hmac.compare_digest(sent, previous)):
                return await answer(http, self._decide)
        except SettingsError as error:
            log.warning("no token is accepted", error=str(error))
        raise web.HTTPNotFound

    def _token(self) -> bytes:
        """Return the present token. The file is read each time, since the token may be rotated."""
        if not (path := self._settings.admission.token_file):
            return b""
        try:
            token = Path(path).read_bytes().strip()
        except OSError as error:
            raise SettingsError(f"admission.tokenFile {path!r}: {error.strerror}") from error
        if not token:
            raise SettingsError(f"admission.tokenFile {path!r} is empty")
        return token

    async def _decide(self, request: Request) -> Allowed:
        if request.kind.kind == "Pod" and (pod := decode_object(request.object, Pod)):
            await self._check_quota_headroom(request.namespace, pod)
        elif request.kind.kind == "Binding" and (binding := decode_object(request.object, _Binding)):
            await self._check_binding(request.namespace, binding)
        elif request.kind.kind == "ResourceQuota" and (quota := decode_object(request.object, ResourceQuota)):
            return self._check_quota(
                quota, decode_object(request.old_object, ResourceQuota) or ResourceQuota()
            )
        elif request.kind.kind == "Queue" and (queue := decode_object(request.object, Queue)):
            return _check_queue(queue, decode_object(request.old_object, Queue) or Queue())
        return Allowed()

    async def _check_quota_headroom(self, namespace: str, pod: Pod) -> None:
        """Deny a pod that needs more than its quota has left, if `admission.overQuota` says so."""
        if self._settings.admission.over_quota != "deny" or opts_out(pod, self._settings):
            return
        try:
            if (demand := self._vendors.demand(pod, Policy())) is None:
                return
            preempts = self._settings.evicts and may_preempt(pod.spec)
            check = Check(namespace, demand, pod.spec.priority if preempts else None)
            reply = await ask(self._client, check, _CHECK_SECONDS)
        except (Unavailable, Invalid) as error:
            # This check is a courtesy. The pod meets the real one when it is scheduled.
            log.warning("quota not checked", namespace=namespace, error=str(error))
            return
        if reply.refused is not None:
            metrics.ADMISSIONS.add(1, {"outcome": "denied"})
            raise Invalid(f"exceeding resource quota: {reply.message}")

    async def _check_binding(self, namespace: str, binding: _Binding) -> None:
        """Deny a Binding that puts a device pod on one of Tonnage's nodes without a grant.

        This stops a scheduler that overlooks node affinity, or that saw the node before it had its label.
        """
        node, name = binding.target.name, binding.metadata.name
        try:
            if not await is_served(self._kube, self._vendors, node):
                return
            pod = await self._kube.get(pod_path(namespace, name), Pod)
        except Absent:
            return
        except KubeError as error:
            log.warning("binding not checked", namespace=namespace, pod=name, error=str(error))
            return
        # Only accounts that may grant cards can write a device list, as HAMi's scheduler does.
        written = pod.metadata.annotations | binding.metadata.annotations
        granted = any(vendor.spec.allocated_key in written for vendor in self._vendors)
        if not granted and asks_a_plugin(pod, self._settings, self._vendors):
            raise Invalid(f"pod {name} asks for cards, and only Tonnage grants those of node {node}")

    def _check_quota(self, quota: ResourceQuota, before: ResourceQuota) -> Allowed:
        """Deny a quota that has a new mistake."""
        review, stored = review_quota(quota, self._vendors), review_quota(before, self._vendors)
        _deny_new(review.mistakes, stored.mistakes)
        return Allowed(warnings=[*review.mistakes, *review.warnings])


def _check_queue(queue: Queue, before: Queue) -> Allowed:
    """Deny a Queue that has a new mistake of its own.

    A fault of the tree is left to its status, because Queues are applied one by one, in any order.
    """
    mistakes = read_spec(queue).mistakes
    _deny_new(mistakes, read_spec(before).mistakes)
    return Allowed(warnings=mistakes)


def _deny_new(mistakes: Sequence[str], stored: Sequence[str]) -> None:
    """Raise `Invalid` for the mistakes that are not stored yet. Old ones must not block an edit."""
    if new := [mistake for mistake in mistakes if mistake not in stored]:
        raise Invalid("; ".join(new))
