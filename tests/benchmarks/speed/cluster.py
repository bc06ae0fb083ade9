"""A control plane that only grows, and on which each program runs only while it is being measured."""

import asyncio
import os
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec
import nats
import psutil

from tests.benchmarks.speed import workload
from tonnage.kube.client import connect
from tonnage.runtime.settings import Settings
from tonnage_cli.cluster import create, wait_for
from tonnage_cli.services import SERVICES
from tonnage_cli.stack import bootstrap, credentials
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import Ports

PODS = f"/api/v1/namespaces/{workload.NAMESPACE}/pods"
_WRITERS = 32
_QUIET_CORES = 0.15
_QUIET_WITHIN_SECONDS = 20


class Cluster:
    def __init__(self, folder):
        self.stack, self.ports = Stack(folder.resolve()), Ports()
        self.commands = CommandLines(self.stack, self.ports, Settings())
        self.kube = self.bus = None
        self.children = {}
        self.nodes = []
        self.tenants = workload.Tenants()

    @property
    def size(self):
        return f"{len(self.nodes):,} nodes, {self.tenants.count:,} pods"

    @asynccontextmanager
    async def running(self, *programs):
        try:
            for program in programs:
                self.children[program.name] = child = Child(self.stack, program)
                await wait_for(program.name, lambda child=child: _ready(child), 300)
            yield
        finally:
            for program in reversed(programs):
                if child := self.children.pop(program.name, None):
                    child.stop()

    def service(self, name, **environ):
        program = self.commands.service(SERVICES[name], self.commands.nats_url)
        return replace(program, environ={**program.environ, **environ})

    def helper(self, name, *arguments, ready_url=None):
        """One of the benchmark's own programs."""
        command = [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]
        return Program(name, command, ready_url=ready_url, grace_seconds=0)

    async def grow(self, nodes, pods):
        await self.create("/api/v1/nodes", map(workload.node, range(len(self.nodes), nodes)))
        self.nodes = [workload.node_name(number) for number in range(nodes)]
        await self.create(PODS, self.tenants.grow(nodes, pods), keep=False)

    async def create(self, path, manifests, *, keep=True):
        """Returns each object as stored, in JSON and in order."""
        stored = {}

        async def write(numbered):
            reply = await self.kube.post(path, numbered[1], msgspec.Raw)
            if keep:
                stored[numbered[0]] = reply

        await together(write, enumerate(manifests), _WRITERS)
        return [stored[number] for number in sorted(stored)]

    async def delete_pods(self, names):
        await together(lambda name: self.kube.delete(f"{PODS}/{name}", {"gracePeriodSeconds": 0}), names, 16)

    def cpu_seconds(self):
        pids = {name: child.process.pid for name, child in self.children.items()} | {"benchmark": os.getpid()}
        return {name: _cpu_seconds(pid) for name, pid in pids.items()}

    def cpu_since(self, before):
        return {name: seconds - before.get(name, 0) for name, seconds in self.cpu_seconds().items()}

    async def quiet(self):
        """Waits for the work that a start or a load leaves behind, unless it never ends."""
        deadline = time.monotonic() + _QUIET_WITHIN_SECONDS
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            await asyncio.sleep(0.5)
            if sum(self.cpu_since(before).values()) < 0.5 * _QUIET_CORES:
                return


async def together(work, items, workers):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    async with asyncio.TaskGroup() as group:
        for _ in range(workers):
            group.create_task(worker())


@asynccontextmanager
async def cluster_in(folder):
    cluster = Cluster(folder)
    stack, commands = cluster.stack, cluster.commands
    stack.adopt()
    stack.reset()
    stack.settings_file.write_text("{}\n")
    credentials.write_keys(stack)
    credentials.write_users(stack, commands.api_url)
    api = commands.kube_apiserver()
    # The stack audits only Tonnage's requests, which would cost it alone.
    api = replace(api, command=[word for word in api.command if not word.startswith("--audit-")])
    async with (
        cluster.running(commands.etcd(), commands.nats(), api),
        connect(str(stack.kubeconfig), qps=100_000, burst=100_000, timeout=120) as cluster.kube,
        await nats.connect(credentials.with_nats_login(stack, commands.nats_url)) as cluster.bus,
    ):
        await bootstrap.create_identities(cluster.kube, Settings())
        for kind, metadata in (
            ("Namespace", {"name": workload.NAMESPACE}),
            ("ServiceAccount", {"name": "default", "namespace": workload.NAMESPACE}),
        ):
            await create(cluster.kube, {"apiVersion": "v1", "kind": kind, "metadata": metadata})
        yield cluster


async def _ready(child):
    return await asyncio.to_thread(child.ready) or None


def _cpu_seconds(pid):
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
