"""The stack's certificates, tokens, passwords and kubeconfigs, made afresh at each `up`."""

import datetime
import secrets
import ssl
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import trustme
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tonnage_cli.manifests import NAMESPACE, api_service, rbac
from tonnage_cli.services import SERVICES
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import LOOPBACK

NATS_USER = "tonnage"
# In the certificate that the API server shows to the view.
FRONT_PROXY_NAME = "tonnage-front-proxy"
# The users of DIR/kubeconfig and of the simulated kubelet, which write what a device plugin would.
STAND_IN_USERS = _ADMIN, _KUBELET = "admin", "tonnage:simulated-kubelet"

_CERTIFICATE_LIFETIME = datetime.timedelta(days=365)


class TlsFiles(NamedTuple):
    """The paths of a CA's certificate, and of the one certificate that it has signed, with its key."""

    ca: Path
    certificate: Path
    key: Path


def signing_key_file(stack: Stack) -> Path:
    """Return the path of the key that signs service accounts' tokens."""
    return stack.state / "service-accounts.key"


def tokens_file(stack: Stack) -> Path:
    """Return the path of the API server's list of users and their bearer tokens."""
    return stack.state / "tokens.csv"


def ca_bundle(stack: Stack) -> str:
    """Return the stack's CA certificate in base64, as a kubeconfig or a webhook's `caBundle` takes it."""
    return b64encode(stack.ca_file.read_bytes()).decode()


def admission_token_file(stack: Stack) -> Path:
    """Return the path of the file that holds `admission_token`."""
    return stack.state / "admission-token"


def admission_token(stack: Stack) -> str:
    """Return the secret by which the admission service recognises the API server."""
    return admission_token_file(stack).read_text()


def etcd_files(stack: Stack) -> TlsFiles:
    """Return the paths of the TLS files that both etcd and its clients use."""
    return _tls_files(stack, "etcd")


def view_files(stack: Stack) -> TlsFiles:
    """Return the paths of the TLS files with which the view serves."""
    return _tls_files(stack, "view")


def front_proxy_files(stack: Stack) -> TlsFiles:
    """Return the paths of the TLS files with which the API server proves itself to the view."""
    return _tls_files(stack, "front-proxy")


def _tls_files(stack: Stack, name: str) -> TlsFiles:
    return TlsFiles(*(stack.state / f"{name}{end}" for end in ("-ca.crt", ".crt", ".key")))


def etcd_client(stack: Stack) -> ssl.SSLContext:
    """Return a TLS context with which a client can connect to the stack's etcd."""
    files = etcd_files(stack)
    context = ssl.create_default_context(cafile=files.ca)
    context.load_cert_chain(files.certificate, files.key)
    return context


def nats_password_file(stack: Stack) -> Path:
    """Return the path of the password of the stack's one NATS user."""
    return stack.state / "nats-password"


def nats_config_file(stack: Stack) -> Path:
    """Return the path of the NATS server's configuration, which holds the password too."""
    return stack.state / "nats.conf"


def with_nats_login(stack: Stack, url: str) -> str:
    """Return the URL with the stack's NATS user and password in it.

    Keep the result out of logs and process arguments.
    """
    return url.replace("://", f"://{NATS_USER}:{nats_password_file(stack).read_text()}@", 1)


def write_keys(stack: Stack, hosts: Sequence[str] = ()) -> None:
    """Write a CA, one server certificate for loopback and `hosts`, and all of the stack's other keys."""
    ca, certificate, key = _issue("tonnage-local", hosts)
    stack.ca_file.write_text(ca)
    stack.cert_file.write_text(certificate)
    _write_secret(stack.key_file, key)
    _write_secret(signing_key_file(stack), _new_signing_key())
    write_etcd_keys(stack)
    write_view_keys(stack)


def write_etcd_keys(stack: Stack) -> None:
    """Write etcd's CA, certificate and key.

    etcd has a CA of its own, so that it admits no holder of another of the stack's certificates.
    """
    _write_issued(etcd_files(stack), "tonnage-etcd", ["etcd"])


def write_view_keys(stack: Stack) -> None:
    """Write the view's certificate, add its CA to the stack's, and write the front proxy's certificate.

    Each has a CA of its own. The front proxy may speak for any user, and the view's certificate can be added
    to a Compose volume that has none, whose first CA can sign no more.
    """
    view = view_files(stack)
    _write_issued(view, "tonnage-view", [api_service.server_name(NAMESPACE)])
    stack.ca_file.write_text(stack.ca_file.read_text() + view.ca.read_text())
    _write_issued(front_proxy_files(stack), FRONT_PROXY_NAME, [])


def _write_issued(files: TlsFiles, name: str, hosts: Sequence[str]) -> None:
    for path, text in zip(files, _issue(name, hosts), strict=True):
        _write_secret(path, text)


def write_nats_user(stack: Stack) -> None:
    """Write a new NATS password, and the server's configuration that demands it.

    The server reads the password from a file, since every user can read a process's arguments.
    """
    password = secrets.token_hex(24)
    _write_secret(nats_password_file(stack), password)
    _write_secret(nats_config_file(stack), f'authorization {{user: "{NATS_USER}", password: "{password}"}}\n')


def write_admission_token(stack: Stack) -> None:
    """Write a new token for the path of the validating webhook."""
    _write_secret(admission_token_file(stack), secrets.token_hex(24))


def write_users(stack: Stack, server: str) -> None:
    """Write the administrator's and each process's kubeconfig, admission's token and NATS's password."""
    write_admission_token(stack)
    write_nats_user(stack)
    _write_secret(tokens_file(stack), _write_kubeconfigs(stack, server, _users(stack)))


def add_missing_users(stack: Stack, server: str) -> None:
    """Give a token and a kubeconfig to each user who has no token, and keep those of the others."""
    known = tokens_file(stack).read_text()
    missing = {path: user for path, user in _users(stack).items() if f",{user[0]}," not in known}
    if missing:
        _write_secret(tokens_file(stack), known + _write_kubeconfigs(stack, server, missing))


def _users(stack: Stack) -> dict[Path, tuple[str, str]]:
    """Return each user's name and group, by the path of its kubeconfig."""
    users = {
        stack.kubeconfig: (_ADMIN, "system:masters"),
        stack.kubeconfig_of("kube-controller-manager"): ("system:kube-controller-manager", "system:masters"),
        stack.kubeconfig_of("kube-scheduler"): ("system:kube-scheduler", "system:authenticated"),
        stack.kubeconfig_of("kubelet"): (_KUBELET, "system:masters"),
    }
    return users | {
        stack.kubeconfig_of(name): (rbac.user_name(name), "system:serviceaccounts") for name in SERVICES
    }


def _write_kubeconfigs(stack: Stack, server: str, users: dict[Path, tuple[str, str]]) -> str:
    """Write each user's kubeconfig with a new token, and return their lines for the API server's list."""
    lines = []
    for path, (user, group) in users.items():
        token = secrets.token_hex(24)
        lines.append(f"{token},{user},{user},{group}\n")
        _write_secret(path, _kubeconfig({"server": server} | _trust(stack, path), token))
    return "".join(lines)


def _issue(name: str, hosts: Sequence[str]) -> tuple[str, str, str]:
    """Return a new CA's certificate, one certificate that it signed, and that certificate's key, as PEM.

    The CA's own key is not kept, so it can sign nothing else.
    """
    ca = trustme.CA(path_length=0, organization_name="Tonnage", organization_unit_name=f"{name}-ca")
    leaf = ca.issue_cert(
        LOOPBACK,
        "localhost",
        *hosts,
        common_name=name,
        organization_name="Tonnage",
        organization_unit_name=name,
        not_after=datetime.datetime.now(datetime.UTC) + _CERTIFICATE_LIFETIME,
    )
    return (
        ca.cert_pem.bytes().decode(),
        leaf.cert_chain_pems[0].bytes().decode(),
        leaf.private_key_pem.bytes().decode(),
    )


def _new_signing_key() -> str:
    """Return a key with which the API server can sign service accounts' tokens, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    # The API server reads a public key out of this format, and not out of PKCS #8.
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def _trust(stack: Stack, kubeconfig: Path) -> dict[str, str]:
    if kubeconfig == stack.kubeconfig:
        return {"certificate-authority-data": ca_bundle(stack)}
    # The Python client copies inline data to a temporary file, which a killed process would leave behind.
    return {"certificate-authority": str(stack.ca_file)}


def _kubeconfig(cluster: dict[str, str], token: str) -> str:
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tonnage", "cluster": cluster}],
            "users": [{"name": "tonnage", "user": {"token": token}}],
            "contexts": [{"name": "tonnage", "context": {"cluster": "tonnage", "user": "tonnage"}}],
            "current-context": "tonnage",
        }
    )


def _write_secret(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
