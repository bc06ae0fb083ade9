"""Finds the programs that the stack runs, and installs missing ones into the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tonnage_cli.errors import CommandError
from tonnage_cli.terminal import err

INSTALL_SECONDS = 1800


class Source(Protocol):
    """A place from which a program can be installed."""

    @property
    def label(self) -> str:
        """The name and version, which also name the folder in the cache."""

    def install(self, prefix: Path) -> None:
        """Install the programs into `prefix/bin`."""


@dataclass(frozen=True)
class CondaPackage:
    """A `Source` that is a package of conda-forge."""

    name: str
    version: str

    @property
    def label(self) -> str:
        """The package's name and version."""
        return f"{self.name}-{self.version}"

    def install(self, prefix: Path) -> None:
        """Install the package and its dependencies into `prefix`."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "tonnage_cli.stack.conda",
            f"{self.name}={self.version}",
            prefix,
        ]
        _run(f"install {self.label} from conda-forge", command)


@dataclass(frozen=True)
class GoCommand:
    """A `Source` that is compiled from a Go module."""

    name: str
    package: str
    version: str

    @property
    def label(self) -> str:
        """The command's name and version."""
        return f"{self.name}-{self.version}"

    def install(self, prefix: Path) -> None:
        """Compile the command into `prefix/bin`, installing Go first if need be."""
        go = find("go")
        command = [go, "install", "-trimpath", "-modcacherw", f"{self.package}@v{self.version}"]
        err.print(f"Compiling {self.label}, which takes a minute or two")
        # A throwaway GOPATH keeps the downloaded sources out of the user's home.
        with tempfile.TemporaryDirectory(dir=prefix) as sources, err.status("Compiling"):
            environ = os.environ | {"GOBIN": str(prefix / "bin"), "GOPATH": sources, "CGO_ENABLED": "0"}
            _run(f"build {self.label} with {go}", command, environ, stderr=subprocess.STDOUT)


def _run(
    purpose: str, command: Sequence[object], environ: dict[str, str] | None = None, stderr: int | None = None
) -> None:
    """Run an installer, and if it fails raise `CommandError` with its last line of output."""
    try:
        subprocess.run(
            [str(argument) for argument in command],
            env=environ,
            stdout=subprocess.PIPE,
            stderr=stderr,
            close_fds=False,  # The child shares the lock, in case it outlives this process.
            check=True,
            timeout=INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"cannot {purpose} within {INSTALL_SECONDS} s") from error
    except subprocess.CalledProcessError as error:
        reason = error.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip()
        raise CommandError(f"cannot {purpose}: {reason or f'exit status {error.returncode}'}") from error


_KUBERNETES = CondaPackage("kubernetes-server", "1.34.3")

SOURCES: dict[str, Source] = {
    "etcd": CondaPackage("etcd", "3.4.16"),
    "kube-apiserver": _KUBERNETES,
    "kube-controller-manager": _KUBERNETES,
    "kube-scheduler": _KUBERNETES,
    "kubectl": CondaPackage("kubernetes-client", _KUBERNETES.version),
    "helm": CondaPackage("kubernetes-helm", "4.2.0"),
    "go": CondaPackage("go-nocgo", "1.26"),
    "nats-server": GoCommand("nats-server", "github.com/nats-io/nats-server/v2", "2.15.3"),
    "nats": GoCommand("nats", "github.com/nats-io/natscli/nats", "0.5.0"),
}


def find(program: str) -> Path:
    """Return the program's path: on PATH or, failing that, in the cache, where it is installed if missing."""
    if on_path := shutil.which(program):
        return Path(on_path).absolute()
    return installed(SOURCES[program]) / "bin" / program


def installed(source: Source) -> Path:
    """Return the source's folder in the cache, installing the source first if need be.

    Of several callers at once, one installs and the rest wait for it.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tonnage"
    prefix = cache / source.label
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    cache.mkdir(parents=True, exist_ok=True)
    err.print(f"Installing {source.label} into {cache} (first use only)")
    with (cache / f"{source.label}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.set_inheritable(lock.fileno(), True)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted install left.
            prefix.mkdir(exist_ok=True)
            source.install(prefix)
            complete.touch()
    return prefix
