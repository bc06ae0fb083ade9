"""An API server with nothing else running, for tests in which no controller or kubelet may interfere."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, closing

import yaml

from tests.support.waiting import until
from tonnage.runtime.settings import Settings
from tonnage_cli.cluster import administer
from tonnage_cli.stack import credentials
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import find


class ControlPlane:
    def __init__(self, stack, commands, kube):
        self.stack, self.commands, self.kube = stack, commands, kube

    async def add_namespace(self, manifest):
        await self.kube.post("/api/v1/namespaces", manifest, dict)
        path = f"/api/v1/namespaces/{manifest['metadata']['name']}/serviceaccounts"
        await self.kube.post(path, {"metadata": {"name": "default"}}, dict)

    def kube_scheduler(self, configuration, *flags):
        """Runs a kube-scheduler, which reads all that exists before it tries the first pod."""
        path = self.commands.config_file("kube-scheduler")
        path.write_text(yaml.safe_dump(self.commands.default_kube_scheduler_config() | configuration))
        command = [find("kube-scheduler"), f"--config={path}", "--secure-port=0", *flags]
        return _running(self.stack, Program("kube-scheduler", command, grace_seconds=0))


@asynccontextmanager
async def control_plane(folder):
    stack = Stack(folder)
    stack.adopt()
    stack.reset()
    async with AsyncExitStack() as exits:
        commands = CommandLines(stack, exits.enter_context(closing(Ports())), Settings())
        credentials.write_keys(stack)
        credentials.write_users(stack, commands.api_url)
        for program in commands.etcd(), commands.kube_apiserver():
            await exits.enter_async_context(_running(stack, program))
        yield ControlPlane(stack, commands, await exits.enter_async_context(administer(stack.kubeconfig)))


@asynccontextmanager
async def _running(stack, program):
    child = Child(stack, program)
    try:
        await until(lambda: asyncio.to_thread(child.ready), 120)
        yield child
    finally:
        await asyncio.to_thread(child.stop)
