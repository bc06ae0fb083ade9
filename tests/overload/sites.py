"""Accounting, the scheduler and NATS as real processes that can be asked what they hold."""

import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import aiohttp
import nats

from tests.overload.light_api import LightApi
from tests.support.replicas import replica
from tests.support.waiting import until
from tonnage.api import subjects
from tonnage_cli.cluster import administer
from tonnage_cli.stack.control import running_stack
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import find

# The second scheduler is never asked anything, as a standby pod's is not.
PROCESSES = {"accounting": "accounting", "scheduler": "scheduler", "idle scheduler": "scheduler"}


@dataclass
class Site:
    kube: object
    bus: nats.NATS
    http: aiohttp.ClientSession
    url: str
    pids: dict[str, int]
    folder: Path

    async def call(self, route, body):
        async with self.http.post(f"{self.url}/{route}", json=body) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def ledger(self):
        return json.loads((await self.bus.request(subjects.QUERY, b"{}", 30)).data)

    async def census(self, name):
        (file := self.folder / f"{self.pids[name]}.json").unlink(missing_ok=True)
        os.kill(self.pids[name], signal.SIGUSR1)
        await until(file.exists)
        return json.loads(file.read_text())

    async def stream(self, name):
        return (await self.bus.jetstream(timeout=30).stream_info(name)).state


def _session():
    # An idle connection is a task in the server, which the census would count.
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1))


def _probed(folder):
    path = [str(Path(__file__).parent / "probe"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path), "OVERLOAD_CENSUS": str(folder)}


async def _ready(http, url):
    try:
        async with http.get(f"{url}/readyz") as response:
            return response.status == 200
    except aiohttp.ClientError:
        return False


def _start(exits, log, command, environ=None):
    output = exits.enter_context(log.open("w"))
    process = exits.enter_context(subprocess.Popen(command, env=environ, stdout=output, stderr=output))
    exits.callback(process.kill)
    return process.pid


@asynccontextmanager
async def light_site(folder, *, idle=True):
    async with AsyncExitStack() as exits:
        ports, api = exits.enter_context(closing(Ports())), LightApi()
        await exits.enter_async_context(api.serving(ports["api"]))
        kubeconfig = {
            "clusters": [{"name": "light", "cluster": {"server": ports.url("api")}}],
            "users": [{"name": "light", "user": {"token": "none"}}],
            "contexts": [{"name": "light", "context": {"cluster": "light", "user": "light"}}],
            "current-context": "light",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        flags = ["-js", "-a", "127.0.0.1", "-p", str(ports["nats"]), "-sd", folder / "nats"]
        _start(exits, folder / "nats.log", [find("nats-server"), *flags])
        settings = {
            "NATS__URL": ports.url("nats", "nats"),
            "KUBE_CLIENT__KUBECONFIG": folder / "kubeconfig",
            "KUBE_CLIENT__QPS": 10_000,
            # A takeover would start a new ledger, and so hide a leak.
            "ACCOUNTING__LEASE_SECONDS": 60,
        }
        pids = {}
        for name, service in list(PROCESSES.items())[: 3 if idle else 2]:
            own = settings | {f"{service.upper()}__LISTEN": f"127.0.0.1:{ports[name]}"}
            environ = os.environ | _probed(folder) | {f"TONNAGE_{key}": str(it) for key, it in own.items()}
            command = [sys.executable, "-m", "tonnage_cli", "run", service]
            pids[name] = _start(exits, folder / f"{name}.log", command, environ)
        http = await exits.enter_async_context(_session())
        for name in pids:
            await until(lambda name=name: _ready(http, ports.url(name)), 120)
        bus = await exits.enter_async_context(await nats.connect(settings["NATS__URL"]))
        yield Site(api, bus, http, ports.url("scheduler"), pids, folder)


@asynccontextmanager
async def real_site(folder):
    """The local stack."""
    config = folder / "settings.yaml"
    config.write_text("{admission: {overQuota: wait}, accounting: {leaseSeconds: 60}}")
    async with AsyncExitStack() as exits:
        exits.enter_context(patch.dict(os.environ, _probed(folder)))
        stack = exits.enter_context(running_stack(folder / "stack", nodes=0, config=config))
        status, idle = stack.status(), await exits.enter_async_context(replica(stack, "scheduler"))
        pids = {name: status.pids[name][0] for name in ("accounting", "scheduler")}
        yield Site(
            await exits.enter_async_context(administer(stack.kubeconfig)),
            await exits.enter_async_context(await nats.connect(status.urls["nats"])),
            await exits.enter_async_context(_session()),
            status.urls["scheduler"],
            pids | {"idle scheduler": idle.process.pid},
            folder,
        )
