"""One of the stack's processes: how it is started, probed and stopped."""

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
    name: str
    command: Sequence[str | Path]
    environ: Mapping[str, str] = field(default_factory=dict)
    ready_url: str | None = None
    grace_seconds: float = 5
    # For a `ready_url` that needs more than trust in the stack's CA.
    ready_tls: ssl.SSLContext | None = None


class Child:
    """Starts the program at once, with its output appended to DIR/logs/<name>.log."""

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
        return self.process.poll() is not None

    def ready(self) -> bool:
        """Whether it serves yet. Raises if it never will."""
        name, log = self.program.name, self._stack.log(self.program.name)
        if self.ended():
            raise CommandError(f"{name} exited with status {self.process.returncode}: {last_log_line(log)}")
        if self.program.ready_url is None or self._answers(self.program.ready_url):
            return True
        if time.monotonic() > self.started + READY_SECONDS:
            raise CommandError(f"{name} was not ready within {READY_SECONDS} s: {last_log_line(log)}")
        return False

    def stop(self) -> None:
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
    line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return f"{line[:300]} (see {log})"
