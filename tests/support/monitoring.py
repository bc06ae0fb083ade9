"""Real Prometheus and OTLP programs, and the files that the chart ships for them."""

import json
import os
import pty
import shutil
import subprocess
import threading
import urllib.request
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.node.harness.programs import DebianPackage
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import CondaPackage, installed

FILES = Path(__file__).parents[2] / "charts/tonnage/files"
ALERTS = {
    rule["alert"]: rule for rule in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
}
PANELS = json.loads((FILES / "dashboard.json").read_text())["panels"]


def promtool(*arguments, text=None):
    if not (program := shutil.which("promtool")):
        if not shutil.which("apt-get"):
            pytest.skip("promtool is not on PATH, and there is no apt-get to fetch Debian's")
        program = installed(DebianPackage("prometheus")) / "usr/bin/promtool"
    return subprocess.run([program, *arguments], input=text, capture_output=True, text=True, timeout=120)


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def scrape(world, url):
    async with world.http.get(f"{url}/metrics") as response:
        return await response.text()


async def value(world, url, name, **labels):
    found = [
        s.value
        for s in samples(await scrape(world, url))
        if s.name == name and labels.items() <= s.labels.items()
    ]
    return sum(found) if found else None


@contextmanager
def prometheus(stack, folder):
    """Yields its URL. It scrapes every service five times a second."""
    jobs = [
        {
            "job_name": f"tonnage-{name}",
            "scheme": url.partition("://")[0],
            "tls_config": {"ca_file": str(stack.ca_file)},
            "static_configs": [{"targets": [url.partition("://")[2]]}],
            # As in the chart, the gauges of cards come from the writer alone.
            "metric_relabel_configs": [{"source_labels": ["__name__"], "regex": "hami_.*", "action": "drop"}]
            * (name == "scheduler"),
        }
        for name, url in stack.status().urls.items()
        if name != "nats"
    ]
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": jobs}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    program = installed(CondaPackage("prometheus", "2.34.0")) / "bin/prometheus"
    with closing(Ports()) as ports:
        flags = ["--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{ports['web']}"]
        with subprocess.Popen([program, *flags], cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                yield f"http://127.0.0.1:{ports['web']}"
            finally:
                server.kill()


@contextmanager
def _collector():
    """The OpenTelemetry Collector's own receiver, inside a viewer that needs a terminal."""
    program = installed(CondaPackage("otel-tui", "0.7.1")) / "bin/otel-tui"
    screen, terminal = pty.openpty()

    def drain():
        with suppress(OSError):
            while os.read(screen, 65536):
                pass

    with closing(Ports()) as ports:
        flags = ["--host=127.0.0.1", f"--http={ports['http']}", f"--grpc={ports['grpc']}"]
        with subprocess.Popen(
            ["setsid", "--ctty", program, "--disable-internal-metrics", *flags],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=os.environ | {"TERM": "xterm"},
        ) as viewer:
            os.close(terminal)
            threading.Thread(target=drain, daemon=True).start()
            try:
                yield f"http://127.0.0.1:{ports['http']}"
            finally:
                viewer.kill()
                os.close(screen)


@contextmanager
def otlp_receiver():
    """Yields a URL that leads to a real receiver, and the list of (service, span) that it has accepted."""
    accepted = []

    class Tap(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = urllib.request.Request(
                real + self.path, body, {"Content-Type": self.headers["Content-Type"]}
            )
            try:
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    request, timeout=4
                ) as answer:
                    status = answer.status
            except OSError:
                status = 503
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans if status == 200 else ():
                [service] = [
                    a.value.string_value for a in batch.resource.attributes if a.key == "service.name"
                ]
                accepted.extend((service, span) for scope in batch.scope_spans for span in scope.spans)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with _collector() as real, ThreadingHTTPServer(("127.0.0.1", 0), Tap) as tap:
        threading.Thread(target=tap.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{tap.server_port}", accepted
        finally:
            tap.shutdown()
