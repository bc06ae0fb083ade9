"""Starts, probes and stops one of the stack's processes."""

import http.client
import os
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tonnage_cli.errors import CommandError
from tonnage_cli.stack import processes
from tonnage_cli.stack.layout import Stack

READY_SECONDS = 120
_PROBE_SECONDS = 2


@dataclass(frozen=True)
class Program:
    """How to start a process, how to tell that it is ready, and how long it gets to stop."""

    name: str
    command: Sequence[str | Path]
    environ: Mapping[str, str] = field(default_factory=dict)
    ready_url: str | None = None
    grace_seconds: float = 5
    # For a `ready_url` that needs more than trust in the stack's CA.
    ready_tls: ssl.SSLContext | None = None


class Child:
    """A running program, which starts on construction and appends its output to DIR/logs/<name>.log."""

    def __init__(self, stack: Stack, program: Program) -> None:
        self.program = program
        self.started = time.monotonic()
        self._stack = stack
        with stack.log(program.name).open("ab") as log:
            self.process = subprocess.Popen(
                program.command,
                env=os.environ | dict(program.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        processes.record(stack, program.name, self.process.pid, program.grace_seconds)

    def ended(self) -> bool:
        """Return whether the process has exited."""
        return self.process.poll() is not None

    def ready(self) -> bool:
        """Return whether the program is ready to serve.

        Raises `CommandError` if the process has exited, or has not become ready within `READY_SECONDS`.
        """
        name, log = self.program.name, self._stack.log(self.program.name)
        if self.ended():
            raise CommandError(f"{name} exited with status {self.process.returncode}: {last_log_line(log)}")
        if self.program.ready_url is None or self._answers(self.program.ready_url):
            return True
        if time.monotonic() > self.started + READY_SECONDS:
            raise CommandError(f"{name} was not ready within {READY_SECONDS} s: {last_log_line(log)}")
        return False

    def stop(self) -> None:
        """Send SIGTERM, then SIGKILL if the process outlasts its grace period, and wait for the exit."""
        self.process.terminate()
        try:
            self.process.wait(self.program.grace_seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _answers(self, url: str) -> bool:
        trust = self.program.ready_tls or ssl.create_default_context(cafile=self._stack.ca_file)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        try:
            direct.open(url, timeout=_PROBE_SECONDS).close()
        except (OSError, http.client.HTTPException):
            return False
        return True


def last_log_line(log: Path) -> str:
    """Return a log's last line and its path, for use in an error message."""
    line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return f"{line[:300]} (see {log})"
