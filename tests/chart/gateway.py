"""Stands for the cluster's network between the API server and Services, so that no cluster IP is dialled."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from tonnage_cli.stack.ports import LOOPBACK


def egress_configuration(path):
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(path)}}}
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }


@contextmanager
def gateway(path):
    """Yields the routes, from a Service's `ip:port` to a loopback port. All else is refused."""
    routes = {}

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            target = self.rfile.readline().split()[1].decode()
            while self.rfile.readline().strip():
                pass
            with suppress(KeyError, OSError), socket.create_connection((LOOPBACK, routes[target])) as pod:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {pod: self.connection, self.connection: pod}
                while data := (end := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    with socketserver.ThreadingUnixStreamServer(str(path), Tunnel) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield routes
        finally:
            server.shutdown()
