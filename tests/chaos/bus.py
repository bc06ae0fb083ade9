"""NATS servers with the chart's accounts and TLS."""

import asyncio
import json
import shutil
import urllib.request
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from tests.chaos.processes import Processes
from tests.chart.helm import CHART
from tests.support.waiting import until
from tonnage.api import subjects
from tonnage.bus.connection import connect
from tonnage.runtime.settings import NatsSettings
from tonnage_cli.stack import credentials
from tonnage_cli.stack.child import Program
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import LOOPBACK, Ports
from tonnage_cli.stack.programs import find

USERS = "accounting", "scheduler", "admission", "refit", "topology", "view", "reader", "operator"
PASSWORD = "on-loopback"


class Bus:
    def __init__(self, processes, ports, servers=3, *, accounts=True):
        self.names = [f"nats-{index}" for index in range(servers)]
        self.processes, self._ports, self._stack = processes, ports, processes.stack
        self._accounts = accounts
        shutil.copy(CHART / "files" / "accounts.conf", self._stack.state)
        processes.add(*map(self._program, self.names))

    def settings(self, user, names=None):
        url = ",".join(self._ports.url(name, "tls") for name in names or self.names)
        return NatsSettings(url, user, PASSWORD, ca_file=str(self._stack.ca_file))

    @asynccontextmanager
    async def client(self, user, names=None):
        async with connect(self.settings(user, names), user) as client:
            await until(lambda: client.is_connected)
            yield client

    def store(self, name):
        return self._stack.nats_storage / name

    def wipe(self, *names):
        for name in names:
            shutil.rmtree(self.store(name))

    async def monitor(self, name, page):
        """{} while that server is away."""

        def read():
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with (
                suppress(OSError),
                direct.open(f"{self._ports.url(f'{name}-http')}/{page}", timeout=1) as got,
            ):
                return json.load(got)

        return await asyncio.to_thread(read) or {}

    async def copies(self, stream=subjects.JOURNAL_STREAM):
        """By server: what it says of its own copy."""
        pages = {name: await self.monitor(name, "jsz?accounts=true&streams=true") for name in self.names}
        return {
            name: detail
            for name, page in pages.items()
            for account in page.get("account_details", ())
            for detail in account.get("stream_detail", ())
            if detail["name"] == stream
        }

    async def leader(self, stream=subjects.JOURNAL_STREAM):
        async def found():
            copies = await self.copies(stream)
            return next((n for n, copy in copies.items() if copy.get("cluster", {}).get("leader") == n), None)

        return await until(found)

    async def until_whole(self):
        """Every server has a copy of each stream, and its leader counts on all of them."""

        async def whole(stream):
            copies = await self.copies(stream)
            assert len(copies) == len(self.names), copies
            own = copies[await self.leader(stream)]["cluster"]
            assert sum(peer["current"] for peer in own.get("replicas", ())) == len(self.names) - 1, own
            return True

        for stream in (subjects.JOURNAL_STREAM, subjects.EVENTS_STREAM):
            await until(partial(whole, stream), 90)

    def _program(self, name):
        def address(listener):
            return f"{LOOPBACK}:{self._ports[listener]}"

        stack = self._stack
        routes = json.dumps([f"nats-route://{address(f'{other}-route')}" for other in self.names])
        cluster = (
            f'cluster {{name: c, listen: "{address(f"{name}-route")}", no_advertise: true, routes: {routes}}}'
        )
        lines = [
            f'server_name: "{name}"',
            f'listen: "{address(name)}"',
            f'http: "{address(f"{name}-http")}"',
            f'tls {{cert_file: "{stack.cert_file}", key_file: "{stack.key_file}"}}',
            f'jetstream {{store_dir: "{self.store(name)}", max_memory_store: 64MB}}',
            cluster if len(self.names) > 1 else "",
            'include "accounts.conf"\n' * self._accounts,
        ]
        (config := stack.state / f"{name}.conf").write_text("\n".join(lines))
        environ = {f"PASSWORD_{user.upper()}": PASSWORD for user in USERS}
        ready_url = f"{self._ports.url(f'{name}-http')}/healthz"
        return Program(name, [find("nats-server"), "--config", config], environ, ready_url)


@asynccontextmanager
async def running_bus(folder, servers, **options):
    """With no Kubernetes beside it."""
    stack = Stack(folder)
    stack.adopt()
    stack.reset()
    credentials.write_keys(stack)
    with closing(Ports()) as ports, closing(Processes(stack)) as processes:
        bus = Bus(processes, ports, servers, **options)
        await processes.up(*bus.names)
        yield bus
