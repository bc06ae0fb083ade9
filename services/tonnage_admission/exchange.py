"""The AdmissionReview exchange with the API server."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
import structlog
from aiohttp import web
from msgspec import Raw, Struct, field

from tonnage.admission.patch import Operation
from tonnage.model.errors import Invalid
from tonnage.model.patterns import describe_decode_error
from tonnage.runtime.http import json_response, read_json

log = structlog.get_logger()

T = TypeVar("T")

# The API server takes 3 MiB of an object, JSON may need six bytes for one, and an update sends two objects.
# With less, a padded pod would make a webhook that fails open fail.
MAX_BODY = 40 << 20


class _Kind(Struct):
    kind: str = "Pod"


class Request(Struct, rename="camel"):
    uid: str
    name: str = ""
    namespace: str = ""
    operation: str = "CREATE"
    kind: _Kind = field(default_factory=_Kind)
    sub_resource: str = ""
    object: Raw = Raw(b"null")
    old_object: Raw = Raw(b"null")


class Review(Struct, rename="camel"):
    request: Request
    api_version: str = "admission.k8s.io/v1"


@dataclass(frozen=True)
class Allowed:
    patch: Sequence[Operation] = ()
    warnings: Sequence[str] = ()


def read(raw: Raw, kind: type[T]) -> T | None:
    """An object of the request. Raises a 400 response if it is malformed."""
    try:
        return None if bytes(memoryview(raw)[:4]) == b"null" else msgspec.json.decode(raw, type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"invalid request body: {describe_decode_error(error)}\n") from error


async def answer(http: web.Request, decide: Callable[[Request], Awaitable[Allowed]]) -> web.Response:
    """`decide` raises `Invalid` to deny the request."""
    review = await read_json(http, Review)
    request = review.request
    response: dict[str, object] = {"uid": request.uid, "allowed": True}
    try:
        allowed = await decide(request)
    except Invalid as error:
        what = request.kind.kind.lower()
        log.info(f"{what} denied", namespace=request.namespace, name=request.name, reason=str(error))
        response |= {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": str(error)}}
    else:
        if allowed.patch:
            # Bytes are written as base64, which is how a patch travels.
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(allowed.patch)}
        if allowed.warnings:
            response["warnings"] = allowed.warnings
    return json_response({"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response})
