"""Admits only the API server, which it knows by the client certificate that Kubernetes publishes."""

import ssl
from typing import Any

import structlog
from aiohttp import web

from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer, by_name
from tonnage.model.objects import KubeObject
from tonnage.runtime.tls import Certificate
from tonnage_view.access.callers import Caller, ProxyRules, read_rules
from tonnage_view.routing import Failure

log = structlog.get_logger()

_NAME = "extension-apiserver-authentication"
_NOT_THE_PROXY = "the view answers only through the Kubernetes API server"


class _ConfigMap(KubeObject, frozen=True):
    data: dict[str, str] = {}


class FrontProxy:
    """Authenticates requests by the rules that the API server keeps in a ConfigMap, and follows changes.

    Unless the listener also `serves_probes`, a client without a certificate fails at the handshake. It then
    cannot occupy memory with the many headers that the API server must be allowed.
    """

    def __init__(self, certificate: Certificate, *, serves_probes: bool) -> None:
        self._serves_probes = serves_probes
        self._certificate = certificate
        self._rules = ProxyRules()

    async def run(self, kube: Kube) -> None:
        """Follow the ConfigMap until cancelled. The last rules stay if it goes, since it soon comes back."""
        path, only = "/api/v1/namespaces/kube-system/configmaps", {"fieldSelector": f"metadata.name={_NAME}"}
        informer = Informer(kube, path, _ConfigMap, only, key=by_name, survive_restore=True)
        await informer.run(Handlers(on_update=lambda config_map: self.configure(config_map.data)))

    def configure(self, data: dict[str, str]) -> None:
        """Take the rules from the ConfigMap's data. If they cannot be used, nobody is admitted."""
        try:
            rules = read_rules(data)
            if rules.ca != self._rules.ca:
                self._certificate.trust_clients_of(rules.ca, required=not self._serves_probes)
        except (ValueError, OSError) as error:
            log.error(f"cannot use the ConfigMap {_NAME}", error=str(error))
            rules = ProxyRules()
        self._rules = rules

    def waiting_for(self) -> str | None:
        """Return what is missing before anyone can be admitted, or None."""
        return None if self._rules.ca else f"the front proxy's CA, in the ConfigMap kube-system/{_NAME}"

    def caller(self, request: web.Request) -> Caller:
        """Return the user for whom the API server sent this request, or raise a 401."""
        transport = request.transport
        tls: ssl.SSLObject | None = transport.get_extra_info("ssl_object") if transport else None
        if transport is None or tls is None or not self._rules.ca:
            raise Failure(401, _NOT_THE_PROXY)
        if tls.context is not self._certificate.context:
            # Its certificate was checked against earlier CAs. The API server repeats a GET that gets no
            # answer on a used connection, whereas it would pass a 401 on to the user.
            transport.abort()
            raise Failure(401, _NOT_THE_PROXY)
        # The handshake has checked the signature, the dates and the purpose.
        certificate = tls.getpeercert()
        if not certificate or not self._rules.allows(_common_name(certificate)):
            raise Failure(401, _NOT_THE_PROXY)
        if (caller := self._rules.caller(request.headers.items())) is None:
            raise Failure(401, "the API server named no user")
        return caller


def _common_name(certificate: dict[str, Any]) -> str:
    """Return the subject's common name. Of several, Kubernetes reads the last."""
    return str(dict(pair for part in certificate["subject"] for pair in part).get("commonName", ""))
