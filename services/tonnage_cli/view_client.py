"""Asks the view service, through the API server, and tells its failures apart."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from tonnage.api.view import ROOT, view_path
from tonnage.kube.client import Kube, KubeError, Rejected
from tonnage_cli.errors import CommandError

T = TypeVar("T")

# Short, since an operator's command waits this long for a view that hangs before it turns to NATS.
_DISCOVERY_SECONDS = 5
# The scheduler may work on an answer for 25 s.
_ANSWER_SECONDS = 40


class ViewUnavailable(CommandError):
    """The view is not installed, is down, or cannot answer now."""


class ViewForbidden(CommandError):
    """The caller may not see the namespace, or the whole cluster."""


class NotFound(CommandError):
    """What was asked about does not exist."""


class _Resource(Struct):
    name: str


class _Discovery(Struct):
    resources: list[_Resource] = []


class ViewClient:
    """A person's client of the view. It reads which resources are served before its first question."""

    def __init__(self, kube: Kube, server: str) -> None:
        self._kube, self._server = kube, server
        self._served: set[str] = set()

    async def ask(
        self, resource: str, kind: type[T], namespace: str, name: str, query: Mapping[str, str], body: object
    ) -> T:
        """Return the view's answer. With a `body` the request is a POST, which takes no query."""
        if resource not in self._served:
            await self._discover(resource)
        kube, path = self._kube.with_timeout(_ANSWER_SECONDS), view_path(resource, namespace, name)
        try:
            if body is not None:
                return await kube.post(path, body, kind)
            return await kube.get(path, kind, {key: value for key, value in query.items() if value})
        except KubeError as error:
            status = error.status if isinstance(error, Rejected) else None
            if status == 403:
                what = f"namespace {namespace}" if namespace else "all namespaces"
                raise ViewForbidden(
                    f"you may not see {what}; with -n NAME, name one in which you have the view or edit role"
                ) from error
            if status == 404:
                raise NotFound(error.message) from error
            if status in (400, 413, 422):
                raise CommandError(error.message) from error
            self._served.clear()
            raise ViewUnavailable(f"Tonnage's view at {self._server} cannot answer: {error}") from error

    async def _discover(self, resource: str) -> None:
        try:
            found = await self._kube.with_timeout(_DISCOVERY_SECONDS).get(ROOT, _Discovery)
        except KubeError as error:
            if isinstance(error, Rejected) and error.status == 401:
                raise
            missing = isinstance(error, Rejected) and error.status == 404
            why = (
                "is not installed; an administrator can set view.enabled" if missing else f"is down: {error}"
            )
            raise ViewUnavailable(f"Tonnage's view at {self._server} {why}".rstrip()) from error
        self._served = {each.name for each in found.resources}
        if resource not in self._served:
            raise ViewUnavailable(f"Tonnage's view at {self._server} is of a version that has no {resource}")
