"""Runs a command in namespaces and cgroups of its own, so that nothing it starts or mounts outlives it."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tests.node.harness import cgroups
from tests.node.harness.machine import JOIN
from tonnage_cli.errors import CommandError

# Holds the process id, on the machine, that `nsenter --target` takes to join the namespaces.
TARGET = "ISOLATION_TARGET"

_NOTE_TARGET = ("sh", "-c", f'{TARGET}=$$ exec "$@"', "sh")
# With this, even a SIGKILL of the caller ends the namespaces.
_DIE_WITH_CALLER = ("setpriv", "--pdeathsig", "KILL")
_UNSHARE = "unshare --net --mount --propagation private --pid --fork --kill-child --mount-proc --uts --ipc"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# What runs inside is dozens of processes, which the scheduler would otherwise weigh as one (1024).
_CPU_SHARES = 4096


def run_isolated(
    command: Sequence[object], folder: Path, environ: Mapping[str, str], seconds: float | None
) -> int:
    """Returns the exit status. The command is process 1, on a network with no link to any other."""
    with cgroups.child_cgroups() as children:
        for shares in (child / "cpu.shares" for child in children):
            if shares.exists():
                shares.write_text(str(_CPU_SHARES))
        environ = {**environ, cgroups.VARIABLE: os.pathsep.join(map(str, children))}
        join = ["sh", "-ec", JOIN, environ[cgroups.VARIABLE]]
        words = [*join, *_NOTE_TARGET, *_DIE_WITH_CALLER, *_UNSHARE.split(), *map(str, command)]
        # When interrupted, this kills `unshare`, and with it every process and mount inside.
        return subprocess.call(words, cwd=folder, env=environ, timeout=seconds)


def run_as_root(name: str, main: Callable[[], int]) -> None:
    """Exits with the status of `main`. The first stop signal unwinds it, and later ones are ignored."""

    def interrupt(number: int, frame: object) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)  # They would cut the clean-up short.
        raise KeyboardInterrupt

    if os.geteuid():
        sys.exit(f"{name}: it needs root, to run containers in namespaces of their own")
    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
