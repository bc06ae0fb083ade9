"""The console's own failures, in the form that the page also gets from Kubernetes."""

import msgspec
from aiohttp import web


def failure(kind: type[web.HTTPError], reason: str, message: str) -> web.HTTPError:
    """Return a response to raise, whose body is a Kubernetes `Status`."""
    status = {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": kind.status_code,
        "reason": reason,
        "message": message,
    }
    return kind(text=msgspec.json.encode(status).decode(), content_type="application/json")
