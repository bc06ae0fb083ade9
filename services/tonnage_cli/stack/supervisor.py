"""The process that starts a stack's programs, restarts those that die, and stops them all at the end."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import msgspec
import structlog

from tonnage.kube.client import KubeError
from tonnage.runtime.settings import Settings, load_settings
from tonnage_cli.cluster import administer
from tonnage_cli.errors import CommandError
from tonnage_cli.services import STARTED
from tonnage_cli.simulation.fleet import Fleet
from tonnage_cli.stack import bootstrap, credentials
from tonnage_cli.stack.child import Child, Program
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.layout import Stack, Status
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.reports import DETACH, Failed, Progress, Ready, Report

log = structlog.get_logger()

_POLL_SECONDS = 0.05
# Keeps a program that cannot start from taking a whole core.
_SECONDS_BETWEEN_STARTS = 1


class Supervisor:
    """The parent of a stack's processes, which keeps stack.json up to date with them."""

    def __init__(self, stack: Stack, settings: Settings) -> None:
        self._stack = stack
        self._settings = settings
        self._commands = CommandLines(stack, Ports(), settings)
        self._children: dict[str, Child] = {}
        self._written_status: Status | None = None
        self._nats_login: str | None = None

    async def start(self, fleet: Fleet) -> None:
        """Start every program in order and set the cluster up, returning once pods can be scheduled."""
        commands, stack = self._commands, self._stack
        _report(Progress("Starting etcd, the Kubernetes API server and NATS"))
        credentials.write_keys(stack)
        credentials.write_users(stack, commands.api_url)
        self._nats_login = credentials.with_nats_login(stack, commands.nats_url)
        await self._start_and_wait(commands.etcd(), commands.nats())
        await self._start_and_wait(commands.kube_apiserver())
        async with administer(stack.kubeconfig) as kube:
            _report(Progress(f"Creating the services' identities and {len(fleet)} simulated nodes"))
            await bootstrap.define_queues(kube, self._settings)
            await bootstrap.create_identities(kube, self._settings)
            await bootstrap.publish_installation(kube, stack, self._settings, self._nats_login)
            await bootstrap.create_nodes(kube, self._settings, fleet)
            _report(Progress(f"Starting {', '.join(STARTED)}, the kube-schedulers and the controllers"))
            await self._start_and_wait(
                commands.kube_controller_manager(),
                commands.default_kube_scheduler(),
                commands.extended_kube_scheduler(
                    "kube-scheduler-tonnage",
                    self._settings.scheduler_names,
                    commands.service_url(STARTED["scheduler"]),
                ),
                commands.kubelet(),
                *(commands.service(service, commands.nats_url) for service in STARTED.values()),
            )
            view = commands.service_url(STARTED["view"])
            await bootstrap.register_view(kube, view, credentials.ca_bundle(stack))
            admission = commands.service_url(STARTED["admission"])
            await bootstrap.register_webhook(
                kube,
                self._settings,
                admission,
                credentials.ca_bundle(stack),
                credentials.admission_token(stack),
            )
        await bootstrap.label_nodes(stack, self._settings, fleet, self._nats_login)

    async def supervise(self) -> None:
        """Restart each program that exits, until cancelled."""
        while True:
            for name, child in self._children.items():
                if child.ended() and time.monotonic() > child.started + _SECONDS_BETWEEN_STARTS:
                    log.warning("restarting", program=name, status=child.process.returncode)
                    self._children[name] = Child(self._stack, child.program)
            self._write_status()
            await asyncio.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        """Stop every program, in the reverse of the order in which they started."""
        for child in reversed(self._children.values()):
            child.stop()
        with contextlib.suppress(FileNotFoundError):  # The folder may have been deleted under us.
            self._write_status()

    async def _start_and_wait(self, *programs: Program) -> None:
        for program in programs:
            self._children[program.name] = Child(self._stack, program)
        self._write_status()
        waiting = {program.name for program in programs}
        while waiting:
            await asyncio.sleep(_POLL_SECONDS)
            for name, child in self._children.items():
                # A death is the likely reason why another is not ready, so it is reported at once.
                if (name in waiting or child.ended()) and await asyncio.to_thread(child.ready):
                    log.info("ready", program=name)
                    waiting.remove(name)

    def _write_status(self) -> None:
        urls: dict[str, str | None] = {"nats": self._nats_login}
        urls |= {name: self._commands.service_url(service) for name, service in STARTED.items()}
        running = {name: [child.process.pid] for name, child in self._children.items() if not child.ended()}
        status = Status(urls, {name: running.get(name, []) for name in ("nats", *STARTED)})
        if status != self._written_status:
            self._stack.write_status(status)
            self._written_status = status


def _report(report: Report) -> None:
    with contextlib.suppress(BrokenPipeError):  # The command has exited, which `_end_on_request` handles.
        os.write(sys.stdout.fileno(), msgspec.json.encode(report) + b"\n")


def _end_on_request(task: asyncio.Task[None]) -> None:
    """Cancel the task on a signal, or when the command exits without having detached."""
    loop = task.get_loop()

    def on_input() -> None:
        loop.remove_reader(sys.stdin)
        if os.read(sys.stdin.fileno(), 1) != DETACH:
            task.cancel()

    loop.add_reader(sys.stdin, on_input)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)


async def _supervise(stack: Stack) -> int:
    supervisor = Supervisor(stack, load_settings(stack.settings_file, os.environ))

    async def run() -> None:
        await supervisor.start(msgspec.json.decode(stack.fleet_file.read_bytes(), type=Fleet))
        _report(Ready())
        await supervisor.supervise()

    task = asyncio.create_task(run())
    _end_on_request(task)
    try:
        await task
    except asyncio.CancelledError:
        log.info("stopping")
    except (CommandError, KubeError, OSError) as error:
        log.error("failed", reason=str(error))
        _report(Failed(str(error)))
        return 1
    finally:
        supervisor.stop()
    return 0


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    sys.exit(asyncio.run(_supervise(Stack(Path(sys.argv[1])))))
