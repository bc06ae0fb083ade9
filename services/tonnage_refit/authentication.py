"""Checks that a caller is a device plugin, and finds out which node it runs on."""

from collections.abc import Iterable

from msgspec import Struct, field

from tonnage.kube.client import Absent, Kube, pod_path
from tonnage.model.objects import Pod

_POD_NAME, _POD_UID = "authentication.kubernetes.io/pod-name", "authentication.kubernetes.io/pod-uid"


class CallerRejected(Exception):
    """The caller may not ask for this refit. `status` is the HTTP status to answer with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _User(Struct):
    username: str = ""
    extra: dict[str, list[str]] = {}


class _Status(Struct):
    authenticated: bool = False
    user: _User = field(default_factory=_User)


class _Review(Struct):
    status: _Status = field(default_factory=_Status)


class Authenticator:
    """Checks a caller's service account token with the API server.

    `service_accounts` are those of the device plugins, each as NAMESPACE/NAME.
    """

    def __init__(self, kube: Kube, service_accounts: Iterable[str]) -> None:
        self._kube = kube
        self._namespaces = {
            f"system:serviceaccount:{account.replace('/', ':')}": account.partition("/")[0]
            for account in service_accounts
        }

    async def node_of(self, authorization: str) -> str:
        """Return the node of the pod to which the `Authorization` header's token is bound.

        Raises `CallerRejected` unless that pod runs under one of the device plugins' service accounts.
        """
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise CallerRejected(401, "a bearer token is needed")
        body = {"spec": {"token": token.strip()}}
        review = (await self._kube.post("/apis/authentication.k8s.io/v1/tokenreviews", body, _Review)).status
        if not review.authenticated:
            raise CallerRejected(401, "the token is not valid")
        if (namespace := self._namespaces.get(review.user.username)) is None:
            raise CallerRejected(403, "the caller is not in refit.serviceAccounts")
        name, uid = (next(iter(review.user.extra.get(key, ())), "") for key in (_POD_NAME, _POD_UID))
        try:
            pod = await self._kube.get(pod_path(namespace, name), Pod)
        except Absent:
            pod = Pod()
        if pod.metadata.uid != uid or not pod.spec.node_name:
            raise CallerRejected(403, "the token is not bound to a pod on a node")
        return pod.spec.node_name
