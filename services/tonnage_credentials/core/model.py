"""What the chart asks for, and the parts of the cluster that hold credentials."""

from typing import Protocol

from msgspec import Struct

AUTHORITY = "tonnage-ca"
NATS_PASSWORDS = "tonnage-nats-passwords"
TOKENS = ("admission", "metrics")
# The NATS users whose Secrets people read, and which therefore also say how to reach NATS.
HUMAN_USERS = ("reader", "operator")

# How long both an old and a new credential work, at each step of a renewal. A kubelet takes up to about
# 90 seconds to bring a changed Secret into a pod, and each kubelet does so in its own time.
OVERLAP_SECONDS = 300
# The share of its life after which a credential is renewed.
RENEW_AFTER = 2 / 3


def certificate_secret(server: str) -> str:
    return f"tonnage-{server}-tls"


def user_secret(user: str) -> str:
    return f"tonnage-nats-{user}"


def token_secret(name: str) -> str:
    return f"tonnage-{name}-token"


class Nats(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    url: str
    # Empty where the administrator supplies the users' Secrets.
    users: tuple[str, ...] = ()
    # Of an external server.
    ca: str = ""
    # Of the bundled servers: a label selector for their pods, and the addresses of their routes.
    pods: str = ""
    routes: tuple[str, ...] = ()


class Spec(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """What the chart's values ask for."""

    namespace: str
    days: int
    # The host names of each server that takes its certificate from our CA.
    servers: dict[str, tuple[str, ...]]
    nats: Nats
    # Those that the values give. The others are random.
    tokens: dict[str, str] = {}

    @property
    def lifetime(self) -> int:
        """Of a certificate, in seconds."""
        return self.days * 24 * 3600

    @property
    def bundles_nats(self) -> bool:
        return "nats" in self.servers

    @property
    def secrets(self) -> list[str]:
        """The names of all Secrets that are ours to write."""
        return [
            *([AUTHORITY] if self.servers else []),
            *map(certificate_secret, self.servers),
            *map(user_secret, self.nats.users),
            *([NATS_PASSWORDS] if self.bundles_nats else []),
            *map(token_secret, TOKENS),
        ]


class Progress(Struct, frozen=True, rename="camel", omit_defaults=True):
    """When each step of a Secret's renewal was reached, in seconds since the epoch."""

    # Of the CA: since when every client has been told to trust it.
    trusted_at: int | None = None
    # Of the CA: since when every server has had a certificate from it.
    served_at: int | None = None
    # Of a password or token: when it was made or, once that is so, put to use.
    changed_at: int | None = None


class Secret(Struct, frozen=True):
    """One that does not exist has no data."""

    data: dict[str, str] = {}
    progress: Progress = Progress()


class Webhook(Struct, frozen=True):
    """How the API server calls admission, for one entry of a webhook configuration."""

    ca_bundle: str = ""
    path: str = ""


class State(Struct, frozen=True):
    secrets: dict[str, Secret] = {}
    # The data of the ConfigMap that gives pods the CAs to trust.
    trust: dict[str, str] = {}
    # By the entries' names.
    mutating: dict[str, Webhook] = {}
    validating: dict[str, Webhook] = {}

    def secret(self, name: str) -> Secret:
        return self.secrets.get(name, Secret())


class KeyPair(Struct, frozen=True):
    """A certificate and its private key, as PEM text."""

    certificate: str
    key: str


class Generator(Protocol):
    """Makes whatever needs randomness. Times are in seconds since the epoch."""

    def authority(self, now: int, expires: int) -> KeyPair: ...

    def certificate(self, authority: KeyPair, hosts: tuple[str, ...], now: int, expires: int) -> KeyPair: ...

    def password(self) -> str: ...
