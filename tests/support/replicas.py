"""One more process of a service, with settings of its own."""

import asyncio
import dataclasses
import os
import uuid
from contextlib import asynccontextmanager, closing

from tests.support.waiting import until
from tonnage.runtime.settings import load_settings
from tonnage_cli.services import SERVICES
from tonnage_cli.stack.child import Child
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.ports import Ports


@asynccontextmanager
async def replica(stack, service, *, ready=True, **environ):
    """Yields the child process, with its `url` and `log`. Keywords are variables without `TONNAGE_`."""
    name = f"{service}-{uuid.uuid4().hex[:6]}"
    with closing(Ports()) as ports:
        commands = CommandLines(stack, ports, load_settings(stack.settings_file, os.environ))
        program = commands.service(SERVICES[service], stack.status().urls["nats"], name)
        overrides = {f"TONNAGE_{key}": str(value) for key, value in environ.items()}
        child = Child(stack, dataclasses.replace(program, environ={**program.environ, **overrides}))
        child.url, child.log = commands.service_url(SERVICES[service], name), stack.log(name)
        try:
            if ready:
                await until(lambda: asyncio.to_thread(child.ready))
            yield child
        finally:
            await asyncio.to_thread(child.stop)
