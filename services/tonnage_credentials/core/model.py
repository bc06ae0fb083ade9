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
    """Return the name of the Secret that holds a server's certificate and key."""
    return f"tonnage-{server}-tls"


def user_secret(user: str) -> str:
    """Return the name of the Secret that holds a NATS user's password."""
    return f"tonnage-nats-{user}"


def token_secret(name: str) -> str:
    """Return the name of the Secret that holds one of the `TOKENS`."""
    return f"tonnage-{name}-token"


class Nats(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The NATS servers that the installation uses, and the users that need passwords."""

    url: str
    # Empty where the administrator supplies the users' Secrets.
    users: tuple[str, ...] = ()
    # The CA of an external server.
    ca: str = ""
    # Of the bundled servers: a label selector for their pods, and the addresses of their routes.
    pods: str = ""
    routes: tuple[str, ...] = ()


class Spec(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The credentials that the chart's values ask for."""

    namespace: str
    days: int
    # The host names of each server that takes its certificate from our CA.
    servers: dict[str, tuple[str, ...]]
    nats: Nats
    # The tokens that the values give, by name. The others are random.
    tokens: dict[str, str] = {}

    @property
    def lifetime(self) -> int:
        """The seconds for which a new certificate is valid, and by which passwords and tokens are renewed."""
        return self.days * 24 * 3600

    @property
    def bundles_nats(self) -> bool:
        """Whether the chart runs NATS itself, as opposed to using an external server."""
        return "nats" in self.servers

    @property
    def secrets(self) -> list[str]:
        """The names of all Secrets that the renewer writes."""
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
    """A Secret's decoded data, and how far its renewal has come. A Secret that does not exist has no data."""

    data: dict[str, str] = {}
    progress: Progress = Progress()


class Webhook(Struct, frozen=True):
    """How the API server calls admission, for one entry of a webhook configuration."""

    ca_bundle: str = ""
    path: str = ""


class State(Struct, frozen=True):
    """All credentials in the cluster: either as they are, or as they should be."""

    secrets: dict[str, Secret] = {}
    # The data of the ConfigMap that gives pods the CAs to trust.
    trust: dict[str, str] = {}
    # The entries of the two webhook configurations, by name.
    mutating: dict[str, Webhook] = {}
    validating: dict[str, Webhook] = {}
    # The `caBundle` of the view's APIService, or None if there is none for us to fill in.
    view_bundle: str | None = None

    def secret(self, name: str) -> Secret:
        """Return the Secret with that name, or an empty one if it does not exist."""
        return self.secrets.get(name, Secret())


class KeyPair(Struct, frozen=True):
    """A certificate and its private key, as PEM text."""

    certificate: str
    key: str


class Generator(Protocol):
    """The source of everything that needs randomness. Times are in seconds since the epoch."""

    def authority(self, now: int, expires: int) -> KeyPair:
        """Return a new self-signed CA."""

    def certificate(self, authority: KeyPair, hosts: tuple[str, ...], now: int, expires: int) -> KeyPair:
        """Return a new certificate for the hosts, signed by the CA."""

    def password(self) -> str:
        """Return a new password or token."""
