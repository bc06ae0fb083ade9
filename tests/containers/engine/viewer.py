"""Stands in for Jaeger, whose conda-forge build predates OTLP: it lists the services that sent it spans."""

import json
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The resource attribute in protobuf: the key, two tags with lengths, and the value.
_SERVICE = re.compile(rb"service\.name\x12.\n.([-a-z]+)", re.DOTALL)
_seen: set[str] = set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf"):
            _seen.update(name.decode() for name in _SERVICE.findall(body))
        self._reply(b"")

    def do_GET(self) -> None:
        self._reply(json.dumps({"data": sorted(_seen)}).encode())

    def _reply(self, body: bytes) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for port in (4318, 16686):
        threading.Thread(target=ThreadingHTTPServer(("", port), Handler).serve_forever, daemon=True).start()
    signal.pause()
