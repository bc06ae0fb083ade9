"""Paths and addresses as the containers see them."""

from pathlib import Path

from tonnage.runtime.settings import Settings, load_settings
from tonnage_cli.stack.configuration import StackConfiguration
from tonnage_cli.stack.layout import Stack

# A volume, laid out as the folder of `tonnage up`.
STACK = Stack(Path("/stack"))
# The image's user and group, as which every container that mounts the volume runs.
USER = 65532

# The stock kube-scheduler, and then the one that has Tonnage as its extender.
KUBE_SCHEDULERS = ("kube-scheduler", "kube-scheduler-tonnage")

_PORTS = {
    "etcd": 2379,
    "etcd-peer": 2380,
    "nats": 4222,
    "kube-apiserver": 6443,
    **dict.fromkeys(KUBE_SCHEDULERS, 10259),
    "accounting": 9440,
    "admission": 9443,
    "scheduler": 9444,
    "refit": 9445,
    "view": 9447,
    "topology": 49021,
    "trace-relay": 4318,
}
# The service called `nats` is the command-line client.
_HOSTS = {"etcd-peer": "etcd", "nats": "nats-server"}


class ContainerNetwork:
    """The Compose project's `Network`, on which each program has a host name and a fixed port."""

    bind_address = "0.0.0.0"

    def __getitem__(self, name: str) -> int:
        return _PORTS[name]

    def url(self, name: str, scheme: str = "http") -> str:
        """Return the URL at which other containers reach the listener with that name."""
        return f"{scheme}://{_HOSTS.get(name, name)}:{self[name]}"


NETWORK = ContainerNetwork()


def nats_context_file(stack: Stack) -> Path:
    """Return the path of the file that gives NATS's command-line client its address and credentials."""
    return stack.state / "nats-context.json"


def read_settings(stack: Stack) -> Settings:
    """Read the volume's copy of the settings, ignoring the environment."""
    return load_settings(stack.settings_file, {})


def configuration(stack: Stack) -> StackConfiguration:
    """Return the programs' configuration for the containers' network."""
    return StackConfiguration(stack, NETWORK, read_settings(stack))
