"""Asks Kubernetes whether a caller may list pods, which decides what the caller sees."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct, field

from tonnage.kube.client import Kube
from tonnage.model.errors import quoted
from tonnage.views.audience import Audience
from tonnage_view.access.callers import Caller
from tonnage_view.routing import Failure

ALLOWED_SECONDS = 10
# Short, so that a new RoleBinding works at once as far as a person can tell.
_DENIED_SECONDS = 2
_MAX_REMEMBERED = 4096


class _Outcome(Struct):
    allowed: bool = False


class _Review(Struct):
    status: _Outcome = field(default_factory=_Outcome)


class Reviews:
    """SubjectAccessReviews, each remembered for a few seconds."""

    def __init__(self, kube: Kube, clock: Callable[[], float] = time.monotonic) -> None:
        self._kube = kube
        self._clock = clock
        # By a digest of the question, since a user may have hundreds of groups: the answer and its expiry.
        self._remembered: OrderedDict[bytes, tuple[bool, float]] = OrderedDict()

    async def audience(self, caller: Caller, namespace: str) -> Audience:
        """Return what the caller sees when asking about a namespace or about all, or raise a 403."""
        if await self._may_list_pods(caller, ""):
            return Audience(namespace, sees_all=True)
        if namespace and await self._may_list_pods(caller, namespace):
            return Audience(namespace, sees_all=False)
        where = f"namespace {namespace}" if namespace else "all namespaces; ask about one namespace"
        raise Failure(403, f"user {quoted(caller.name)} may not list pods in {where}")

    async def _may_list_pods(self, caller: Caller, namespace: str) -> bool:
        key, now = hashlib.sha256(repr((caller, namespace)).encode()).digest(), self._clock()
        allowed, expiry = self._remembered.get(key, (False, now))
        if now < expiry:
            return allowed
        spec = {
            "user": caller.name,
            "uid": caller.uid,
            "groups": caller.groups,
            "extra": {name: caller.extra_values(name) for name, _ in caller.extra},
            "resourceAttributes": {
                "verb": "list",
                "version": "v1",
                "resource": "pods",
                "namespace": namespace,
            },
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        allowed = (await self._kube.post(path, {"spec": spec}, _Review)).status.allowed
        self._remembered[key] = allowed, now + (ALLOWED_SECONDS if allowed else _DENIED_SECONDS)
        self._remembered.move_to_end(key)
        if len(self._remembered) > _MAX_REMEMBERED:
            self._remembered.popitem(last=False)
        return allowed
