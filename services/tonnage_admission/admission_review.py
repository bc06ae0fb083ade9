"""Reads the API server's AdmissionReview requests, and writes the responses."""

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
    """The parts of an AdmissionRequest that Tonnage reads. Its objects are decoded later, by kind."""

    uid: str
    name: str = ""
    namespace: str = ""
    operation: str = "CREATE"
    kind: _Kind = field(default_factory=_Kind)
    sub_resource: str = ""
    object: Raw = Raw(b"null")
    old_object: Raw = Raw(b"null")


class Review(Struct, rename="camel"):
    """An AdmissionReview, as the API server sends it."""

    request: Request
    api_version: str = "admission.k8s.io/v1"


@dataclass(frozen=True)
class Allowed:
    """A webhook's decision to admit an object, with any changes and warnings."""

    patch: Sequence[Operation] = ()
    warnings: Sequence[str] = ()


def decode_object(raw: Raw, kind: type[T]) -> T | None:
    """Decode one of a request's objects, or return None if it is null. Raises HTTP 400 if it is malformed."""
    try:
        return None if bytes(memoryview(raw)[:4]) == b"null" else msgspec.json.decode(raw, type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"invalid request body: {describe_decode_error(error)}\n") from error


async def answer(http: web.Request, decide: Callable[[Request], Awaitable[Allowed]]) -> web.Response:
    """Answer an AdmissionReview with the outcome of `decide`, which raises `Invalid` to deny the request."""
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
