"""Starts and stops a stack from outside its supervisor, for `up`, `down`, the demo and tests."""

import asyncio
import contextlib
import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tonnage.kube.client import KubeError
from tonnage.runtime.settings import load_settings
from tonnage_cli.cluster import administer
from tonnage_cli.errors import CommandError
from tonnage_cli.sample import contents
from tonnage_cli.sample.install import install_sample
from tonnage_cli.simulation.fleet import Fleet, uniform_fleet
from tonnage_cli.simulation.fleet_file import read_fleet
from tonnage_cli.stack import credentials, processes, programs
from tonnage_cli.stack.child import last_log_line
from tonnage_cli.stack.command_lines import PYTHON_ENVIRON
from tonnage_cli.stack.launcher import write_launcher
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.reports import DETACH, Failed, Progress, Ready, Report
from tonnage_cli.terminal import err, out

_SUPERVISOR = "supervisor"
_SUPERVISOR_GRACE_SECONDS = 30
_DEFAULT_NODES = 2
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "nats-server")


@contextlib.contextmanager
def running_stack(
    directory: Path,
    *,
    nodes: int | None = None,
    fleet: Path | None = None,
    config: Path | None = None,
    sample: bool = False,
) -> Iterator[Stack]:
    """Start a stack in the directory, and yield it once pods can be scheduled on it.

    It has `nodes` equal nodes, or those of the `fleet` file, or else two. With `sample`, it has the sample's
    nodes, teams and work.
    The stack stops when the block ends, or when this process is killed.
    """
    stack = Stack(directory.resolve())
    with _supervised(stack, _plan(nodes, fleet, sample), config, sample):
        yield stack


def up(
    directory: Path, *, nodes: int | None, fleet: Path | None, config: Path | None, sample: bool, detach: bool
) -> None:
    """Start a stack and print how to use it, then run until Ctrl-C, or with `detach` leave it running."""
    stack = Stack(directory.resolve())
    with _supervised(stack, _plan(nodes, fleet, sample), config, sample) as supervisor:
        _print_instructions(stack, detach)
        if detach:
            supervisor.detach()
            return
        with contextlib.suppress(KeyboardInterrupt):
            supervisor.wait()


def down(directory: Path) -> bool:
    """Stop every process that the directory's stack started, and return whether any was running."""
    stack = Stack(directory.resolve())
    if not stack.lock_file.exists():
        return False
    with _locked(stack):
        return _stop(stack)


class _Supervisor:
    """A handle on the supervisor process.

    Unless it has been detached, the supervisor stops the stack when its standard input closes.
    """

    def __init__(self, stack: Stack, environ: dict[str, str]) -> None:
        self.detached = False
        self._log = stack.log(_SUPERVISOR)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tonnage_cli.stack.supervisor", stack.root],
                env=os.environ | PYTHON_ENVIRON | environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C must reach the command alone, which stops things in order.
            )
        self.pid = self._process.pid

    def wait_until_ready(self) -> None:
        for line in self._process.stdout or ():
            match msgspec.json.decode(line, type=Report):
                case Progress(text):
                    err.print(text)
                case Failed(reason):
                    raise CommandError(reason)
                case Ready():
                    return
        raise CommandError(f"the stack stopped before it was ready: {last_log_line(self._log)}")

    def wait(self) -> None:
        if status := self._process.wait():
            raise CommandError(f"the supervisor exited with status {status}: {last_log_line(self._log)}")

    def detach(self) -> None:
        if self._process.stdin:
            self._process.stdin.write(DETACH)
        self.detached = True

    def release(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe:
                pipe.close()
        self._process.poll()


@contextlib.contextmanager
def _supervised(stack: Stack, fleet: Fleet, config: Path | None, sample: bool) -> Iterator[_Supervisor]:
    settings, environ = _read_settings(config, sample)
    stack.adopt()
    for program in PROGRAMS:
        programs.find(program)
    with _locked(stack):
        if processes.living(stack):
            raise CommandError(
                f"a stack is already running in {stack.root}; stop it with: {_down_command(stack)}"
            )
        _prepare(stack, settings, fleet)
        supervisor = _Supervisor(stack, environ)
        processes.record(stack, _SUPERVISOR, supervisor.pid, _SUPERVISOR_GRACE_SECONDS)
    try:
        supervisor.wait_until_ready()
        if sample:
            err.print("Creating the sample's teams and work")
            asyncio.run(_fill_with_sample(stack))
        yield supervisor
    finally:
        if not supervisor.detached:
            _stop_unless_replaced(stack, supervisor)
        supervisor.release()


async def _fill_with_sample(stack: Stack) -> None:
    try:
        async with administer(stack.kubeconfig) as kube:
            await install_sample(kube, load_settings(stack.settings_file, os.environ))
    except KubeError as error:
        raise CommandError(f"the sample could not be created: {error}") from error


def _plan(nodes: int | None, fleet: Path | None, sample: bool) -> Fleet:
    if sample:
        if nodes is not None or fleet is not None:
            raise CommandError("--sample has a fleet of its own, so it cannot go with --nodes or --fleet")
        return contents.FLEET
    if fleet is None:
        return uniform_fleet(_DEFAULT_NODES if nodes is None else nodes)
    if nodes is not None:
        raise CommandError("give --fleet or --nodes, not both; the fleet file says how many nodes there are")
    return read_fleet(fleet)


def _read_settings(config: Path | None, sample: bool) -> tuple[bytes, dict[str, str]]:
    """Check the settings file, and return its text and the environment that a copy of it needs.

    The environment holds the absolute path of the device configuration, which the file may give relative to
    itself.
    """
    if config is None and (named := os.environ.get("TONNAGE_CONFIG")):
        config = Path(named)
    settings = load_settings(config, os.environ)
    if sample and config and not settings.queues.enabled:
        raise CommandError(f"--sample has Queues, so {config} must set queues.enabled")
    default = b"queues: {enabled: true}\n" if sample else b"{}\n"
    environ = {"TONNAGE_DEVICES__CONFIG_FILE": settings.devices.config_file}
    return config.read_bytes() if config else default, environ


def _prepare(stack: Stack, settings: bytes, fleet: Fleet) -> None:
    stack.reset()
    stack.settings_file.write_bytes(settings)
    stack.fleet_file.write_bytes(msgspec.json.encode(fleet))
    (stack.bin / "kubectl").symlink_to(programs.find("kubectl"))
    write_launcher(stack.bin / "helm")
    write_launcher(stack.bin / "nats")


def _stop_unless_replaced(stack: Stack, supervisor: _Supervisor) -> None:
    with contextlib.suppress(FileNotFoundError), _locked(stack):
        # After a `down`, someone may already have started another stack in this folder.
        current = processes.living(stack).get(_SUPERVISOR)
        if current is None or current.pid == supervisor.pid:
            _stop(stack)


def _stop(stack: Stack) -> bool:
    running = processes.living(stack)
    # The supervisor goes first, or it would restart the others. If it was killed, they are still there.
    if _SUPERVISOR in running:
        running[_SUPERVISOR].stop()
    for orphan in processes.living(stack).values():
        orphan.stop()
    if stack.status_file.exists():
        status = stack.status()
        status.pids = {name: [] for name in status.pids}
        stack.write_status(status)
    return bool(running)


@contextlib.contextmanager
def _locked(stack: Stack) -> Iterator[None]:
    with stack.lock_file.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _print_instructions(stack: Stack, detach: bool) -> None:
    # The shell reads the password, so that a log of this output does not hold it.
    password = f'"$(cat {shlex.quote(str(credentials.nats_password_file(stack)))})"'
    address = str(stack.status().urls["nats"]).rpartition("@")[2]
    nats_url = f"nats://{credentials.NATS_USER}:{password}@{address}"
    exports = f"KUBECONFIG={shlex.quote(str(stack.kubeconfig))} NATS_URL={nats_url}"
    lines = [
        "The stack is ready. To use it:",
        f'  export {exports} PATH={shlex.quote(str(stack.bin))}:"$PATH"',
        f"Stop it with: {_down_command(stack)}" if detach else "Stop it with Ctrl-C.",
    ]
    out.print("\n".join(lines), soft_wrap=True)


def _down_command(stack: Stack) -> str:
    return shlex.join(["tonnage", "down", "--dir", str(stack.root)])
