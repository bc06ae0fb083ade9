"""Who may use the console, and as whom it then reads the view."""

import re
import secrets
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from aiohttp import web

from tonnage_console.failures import failure

TOKEN_PARAMETER = "token"

# Any port, because an SSH tunnel or a port-forward may have another at its near end.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_BEARER = re.compile(r"(?:bearer +)?([\w.~+/-]+=*)", re.IGNORECASE | re.ASCII)


class Access(Protocol):
    """One way of admitting callers. Each method raises a response to refuse."""

    def check_site(self, request: web.Request) -> None:
        """Refuse a request that another web site has caused."""

    def admit(self, request: web.Request) -> dict[str, str]:
        """Return the headers that identify the caller to Kubernetes, if the console's own login does not."""


@dataclass(frozen=True)
class TokenAccess:
    """Admits whoever has the address that `tonnage console` printed, and reads as the user who ran it.

    The token stays in the address. A cookie would be sent to every other port of the same host.
    """

    token: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)

    def check_site(self, request: web.Request) -> None:
        """Refuse any name but a loopback one, since another site can point its own name at 127.0.0.1."""
        if not _LOOPBACK_HOST.fullmatch(request.headers.get("Host", "")):
            raise failure(web.HTTPForbidden, "WrongHost", "the console answers only at a loopback address")
        _check_origin(request)

    def admit(self, request: web.Request) -> dict[str, str]:
        """Refuse a request without the token."""
        if not is_secret(request.query.get(TOKEN_PARAMETER, ""), self.token):
            message = "open the whole address that `tonnage console` printed; each run has a new token"
            raise failure(web.HTTPForbidden, "WrongToken", message)
        return {}


@dataclass(frozen=True)
class ProxyAccess:
    """Passes on the bearer token that an authenticating proxy has put in `header`.

    The console has no login of its own, so Kubernetes alone decides what the token is worth.
    """

    header: str

    def check_site(self, request: web.Request) -> None:
        """Refuse a request from another origin, to which the proxy adds the user's token all the same."""
        _check_origin(request)

    def admit(self, request: web.Request) -> dict[str, str]:
        """Return the user's token as an Authorization header, or refuse a request that has none."""
        if not (bearer := _BEARER.fullmatch(request.headers.get(self.header, ""))):
            message = f"the proxy sent no bearer token in the header {self.header}"
            raise failure(web.HTTPUnauthorized, "Unauthorized", message)
        return {"Authorization": f"Bearer {bearer[1]}"}


def is_secret(offered: str, secret: str) -> bool:
    """Return whether the two are equal, in a time that does not depend on where they differ."""
    return offered.isascii() and secrets.compare_digest(offered, secret)


def _check_origin(request: web.Request) -> None:
    """Refuse a script's or a form's request from another origin. Links from elsewhere carry no Origin."""
    # A page cannot set this header, and unlike Host it survives a proxy.
    if "Origin" not in request.headers or request.headers.get("Sec-Fetch-Site") == "same-origin":
        return
    try:
        is_own = urlsplit(request.headers["Origin"]).netloc == request.host
    except ValueError:
        is_own = False
    if not is_own:
        raise failure(web.HTTPForbidden, "WrongOrigin", "the console answers only its own page")
