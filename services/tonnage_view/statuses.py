"""Turns a handler's failure into the `Status` object that Kubernetes' clients expect."""

from collections.abc import Awaitable, Callable

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from tonnage.api.view import GROUP
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import KubeError
from tonnage.model.errors import Invalid
from tonnage_view.routing import Failure

log = structlog.get_logger()

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    410: "Expired",
    413: "RequestEntityTooLarge",
    429: "TooManyRequests",
    503: "ServiceUnavailable",
    504: "Timeout",
}


def with_statuses(handler: Callable[[web.Request], Awaitable[web.StreamResponse]], resource: str) -> Handler:
    """Return a handler that answers each expected failure of `handler` with a `Status`."""

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except (Failure, Invalid, Unavailable, KubeError, TimeoutError, web.HTTPError) as error:
            if request.writer.output_size and request.transport:
                # A reply has begun. Only a broken connection can tell the caller that it is incomplete.
                request.transport.abort()
            return _response(_as_failure(error), resource, request.match_info.get("name", ""))

    return handle


def _as_failure(error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case Invalid():
            return Failure(400, str(error))
        case Unavailable():
            return Failure(503, str(error))
        case web.HTTPError():
            return Failure(error.status, (error.text or error.reason).strip())
        case KubeError():
            # It was made under the view's own account, so its message is not for the caller.
            log.warning("a request to Kubernetes failed", error=str(error))
            return Failure(503, "the view could not read from Kubernetes; its log says why")
    return Failure(504, "the view did not answer in time")


def _response(failure: Failure, resource: str, name: str) -> web.Response:
    body: dict[str, object] = {
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": failure.status,
        "reason": _REASONS.get(failure.status, ""),
        "message": str(failure),
    }
    if name:
        body["details"] = {"group": GROUP, "kind": resource, "name": name}
    headers = {"Retry-After": "1"} if failure.status == 429 else None
    return web.json_response(body, status=failure.status, headers=headers)
