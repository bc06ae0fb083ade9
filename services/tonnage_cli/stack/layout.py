"""A stack's folder: what lies where, and its stack.json."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tonnage_cli.errors import CommandError

# What each `up` replaces. Anything else in the folder, other models included, is the user's.
_REPLACED = (
    *("state", "logs", "nats", "kubeconfigs", "kubeconfig", "stack.json", "audit.log", "ca.crt"),
    *("bin/kubectl", "bin/helm", "bin/nats", "models/simulated-nodes.yaml"),
)


class Status(msgspec.Struct):
    """stack.json. Its URL of NATS holds the password."""

    urls: dict[str, str | None]
    pids: dict[str, list[int]]


@dataclass(frozen=True)
class Stack:
    root: Path

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def ca_file(self) -> Path:
        return self.root / "ca.crt"

    @property
    def audit_log(self) -> Path:
        return self.root / "audit.log"

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def nats_storage(self) -> Path:
        return self.root / "nats"

    @property
    def status_file(self) -> Path:
        return self.root / "stack.json"

    @property
    def lock_file(self) -> Path:
        """Serialises `up` and `down`, and marks the folder as a stack's."""
        return self.root / ".tonnage-stack"

    @property
    def state(self) -> Path:
        """Keys, etcd's data and generated configuration: no part of the contract."""
        return self.root / "state"

    @property
    def records(self) -> Path:
        return self.state / "processes"

    @property
    def cert_file(self) -> Path:
        return self.state / "tls.crt"

    @property
    def key_file(self) -> Path:
        return self.state / "tls.key"

    @property
    def settings_file(self) -> Path:
        """The settings file as it was at `up`, so that a restart never sees a half-made edit."""
        return self.state / "settings.yaml"

    def kubeconfig_of(self, name: str) -> Path:
        return self.root / "kubeconfigs" / name

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def status(self) -> Status:
        return msgspec.json.decode(self.status_file.read_bytes(), type=Status)

    def write_status(self, status: Status) -> None:
        write_atomically(self.status_file, msgspec.json.format(msgspec.json.encode(status)) + b"\n")

    def adopt(self) -> None:
        """Makes the folder a stack's, unless that would cost the user a file."""
        if self.lock_file.exists():
            return
        if taken := [name for name in _REPLACED if (self.root / name).exists()]:
            raise CommandError(f"{self.root} is not a stack's folder, and already holds {', '.join(taken)}")
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.lock_file.touch()

    def reset(self) -> None:
        """Clears what the last run left, so that every `up` starts an empty cluster."""
        for path in (self.root / name for name in _REPLACED):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for name in ("state", "kubeconfigs", "nats"):
            (self.root / name).mkdir(mode=0o700)
        for folder in (self.records, self.bin, self.root / "logs", self.models):
            folder.mkdir(exist_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Only the file's owner can read it."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(path)
