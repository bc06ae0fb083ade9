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
    @property
    def label(self) -> str:
        """Name and version; also the folder in the cache."""

    def install(self, prefix: Path) -> None:
        """Fills `prefix/bin`."""


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str

    @property
    def label(self) -> str:
        return f"{self.name}-{self.version}"

    def install(self, prefix: Path) -> None:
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
    name: str
    package: str
    version: str

    @property
    def label(self) -> str:
        return f"{self.name}-{self.version}"

    def install(self, prefix: Path) -> None:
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
    """Runs an installer whose last line of output says why it failed."""
    try:
        subprocess.run(
            [str(argument) for argument in command],
            env=environ,
            stdout=subprocess.PIPE,
            stderr=stderr,
            close_fds=False,  # It shares the lock, in case it outlives this process.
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
    """The program on PATH or, failing that, the cache's copy."""
    if on_path := shutil.which(program):
        return Path(on_path).absolute()
    return installed(SOURCES[program]) / "bin" / program


def installed(source: Source) -> Path:
    """The source's folder in the cache. Of several callers one installs, and the rest wait for it."""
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
