"""The layout of a stack's folder, which the docs call DIR, and its stack.json."""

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
    """The content of stack.json: the URL and process ids of each service and of NATS.

    The URL of NATS holds the password.
    """

    urls: dict[str, str | None]
    pids: dict[str, list[int]]


@dataclass(frozen=True)
class Stack:
    """A local stack, known by its folder, with the path of everything in that folder."""

    root: Path

    @property
    def kubeconfig(self) -> Path:
        """The administrator's kubeconfig."""
        return self.root / "kubeconfig"

    @property
    def ca_file(self) -> Path:
        """The certificate of the CA that signed `cert_file`."""
        return self.root / "ca.crt"

    @property
    def audit_log(self) -> Path:
        """The API server's log of the requests that Tonnage's services made."""
        return self.root / "audit.log"

    @property
    def bin(self) -> Path:
        """The folder that offers kubectl, helm and nats to the user's PATH."""
        return self.root / "bin"

    @property
    def models(self) -> Path:
        """The folder of the topology service's model files."""
        return self.root / "models"

    @property
    def nats_storage(self) -> Path:
        """The folder of JetStream's data."""
        return self.root / "nats"

    @property
    def status_file(self) -> Path:
        """The file that holds the stack's `Status`."""
        return self.root / "stack.json"

    @property
    def lock_file(self) -> Path:
        """The file that serialises `up` and `down`, and whose presence marks the folder as a stack's."""
        return self.root / ".tonnage-stack"

    @property
    def state(self) -> Path:
        """The folder of keys, etcd's data and generated configuration. Its content is internal."""
        return self.root / "state"

    @property
    def records(self) -> Path:
        """The folder with a record of each process that the stack started."""
        return self.state / "processes"

    @property
    def cert_file(self) -> Path:
        """The certificate with which Kubernetes' programs and Tonnage's HTTPS services serve."""
        return self.state / "tls.crt"

    @property
    def key_file(self) -> Path:
        """The private key of `cert_file`."""
        return self.state / "tls.key"

    @property
    def settings_file(self) -> Path:
        """A copy of the settings file as it was at `up`, so that a restart never sees a half-made edit."""
        return self.state / "settings.yaml"

    @property
    def fleet_file(self) -> Path:
        """The nodes that the supervisor is to create, as JSON."""
        return self.state / "fleet.json"

    def kubeconfig_of(self, name: str) -> Path:
        """Return the path of the kubeconfig of the program with that name."""
        return self.root / "kubeconfigs" / name

    def log(self, name: str) -> Path:
        """Return the path of the log of the program with that name."""
        return self.root / "logs" / f"{name}.log"

    def status(self) -> Status:
        """Read stack.json."""
        return msgspec.json.decode(self.status_file.read_bytes(), type=Status)

    def write_status(self, status: Status) -> None:
        """Replace stack.json in one step."""
        write_atomically(self.status_file, msgspec.json.format(msgspec.json.encode(status)) + b"\n")

    def adopt(self) -> None:
        """Mark the folder as a stack's, or raise if `reset` would then delete one of the user's files."""
        if self.lock_file.exists():
            return
        if taken := [name for name in _REPLACED if (self.root / name).exists()]:
            raise CommandError(f"{self.root} is not a stack's folder, and already holds {', '.join(taken)}")
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.lock_file.touch()

    def reset(self) -> None:
        """Delete what the last run left, so that every `up` starts an empty cluster."""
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
    """Replace the file in one step, with one that only its owner can read."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.replace(path)
