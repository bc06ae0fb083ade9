"""What a feature of the view needs to declare its resources, read a query and refuse a request."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from aiohttp import web

from tonnage.model.patterns import describe_decode_error
from tonnage.views.audience import Audience

T = TypeVar("T")

Handler = Callable[[web.Request, Audience], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class Route:
    """One resource, served both for a namespace and for the whole cluster.

    The handler is called only for a caller who may list pods there. It may raise `Failure`, or else
    `Invalid` for a 400, and `Unavailable` or `KubeError` for a 503. The caller gets each as a `Status`.
    """

    resource: str
    handler: Handler
    # Any other method than GET also needs a rule in the ClusterRole `tonnage-viewer`.
    method: str = "GET"
    # The path ends in a name, which is `request.match_info["name"]`.
    named: bool = False
    needs_namespace: bool = False
    # With `watch=true` in the query, the reply may stream without end. Without that parameter, the API
    # server cuts every request off after a minute.
    streams: bool = False


class Failure(Exception):
    """A refusal, with its HTTP status. The message reaches the caller, so it must name no other tenant.

    A 404 from a named route says that the item is missing, and `Kube` raises it as `Absent`.
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def read_query(request: web.Request, kind: type[T]) -> T:
    """Return the request's query as the struct `kind`, or raise a 400 that says what is wrong with it."""
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except msgspec.ValidationError as error:
        raise Failure(400, f"invalid query: {describe_decode_error(error)}") from error
