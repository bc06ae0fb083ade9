"""The view's server in this process, and a client that calls it as the API server would."""

import json
import ssl
from contextlib import asynccontextmanager, closing

import aiohttp
import trustme

from tonnage.runtime.http import listen
from tonnage.runtime.settings import TelemetrySettings
from tonnage.runtime.tls import Certificate
from tonnage_cli.stack.ports import LOOPBACK, Ports
from tonnage_view.access.front_proxy import FrontProxy
from tonnage_view.server import Server

NAME = "front-proxy"


def published(*authorities, names=(NAME,)):
    """The data of the ConfigMap `extension-apiserver-authentication`."""
    return {
        "requestheader-client-ca-file": "".join(ca.cert_pem.bytes().decode() for ca in authorities),
        "requestheader-allowed-names": json.dumps(names),
        "requestheader-username-headers": '["X-Remote-User"]',
        "requestheader-uid-headers": '["X-Remote-Uid"]',
        "requestheader-group-headers": '["X-Remote-Group"]',
        "requestheader-extra-headers-prefix": '["X-Remote-Extra-"]',
    }


def client(url, server_ca, authority=None, name=NAME, **options):
    """A session that shows a certificate from `authority`, if there is one."""
    tls = ssl.create_default_context(cadata=server_ca)
    if authority:
        authority.issue_cert(LOOPBACK, common_name=name, **options).configure_cert(tls)
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=tls))


class Served:
    def __init__(self, url, server_ca, proxy):
        self.url, self.server_ca, self.proxy, self.authority = url, server_ca, proxy, trustme.CA()
        proxy.configure(published(self.authority))

    def client(self, authority=None, name=NAME, **options):
        return client(self.url, self.server_ca, authority, name, **options)


@asynccontextmanager
async def served(folder, reviews=None, routes=(), serves_probes=True):
    own = trustme.CA()
    own.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(pem := folder / "view.pem")
    certificate = Certificate(str(pem), str(pem), "view")
    proxy = FrontProxy(certificate, serves_probes=serves_probes)
    with closing(Ports()) as ports:
        async with listen(
            f"{LOOPBACK}:{ports['view']}",
            TelemetrySettings(),
            proxy.waiting_for,
            Server(proxy, reviews).routes(routes, None),
            tls=lambda: certificate.context,
        ):
            yield Served(ports.url("view", "https"), own.cert_pem.bytes().decode(), proxy)
