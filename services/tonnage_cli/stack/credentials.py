"""The stack's certificates, tokens and kubeconfigs, made afresh at each `up`."""

import datetime
import ipaddress
import secrets
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from tonnage_cli.manifests import rbac
from tonnage_cli.services import SERVICES
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import LOOPBACK

_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


def signing_key_file(stack: Stack) -> Path:
    return stack.state / "service-accounts.key"


def tokens_file(stack: Stack) -> Path:
    return stack.state / "tokens.csv"


def ca_bundle(stack: Stack) -> str:
    return b64encode(stack.ca_file.read_bytes()).decode()


def write_keys(stack: Stack, hosts: Sequence[str] = ()) -> None:
    """A CA whose key is not kept, one certificate for loopback and `hosts`, and the token-signing key."""
    ca_key, server_key, signing_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    ca = (
        _certificate("tonnage-local-ca", ca_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    addresses = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), *map(x509.DNSName, ("localhost", *hosts))]
    server = (
        _certificate("tonnage-local", server_key)
        .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False
        )
    )
    pem = serialization.Encoding.PEM
    for path, certificate in ((stack.ca_file, ca), (stack.cert_file, server)):
        path.write_bytes(certificate.sign(ca_key, hashes.SHA256()).public_bytes(pem))
    for path, key in ((stack.key_file, server_key), (signing_key_file(stack), signing_key)):
        # The API server reads a public key out of this format, and not out of PKCS #8.
        plain = key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        _write_secret(path, plain.decode())


def write_users(stack: Stack, server: str) -> None:
    """A bearer token and a kubeconfig for the administrator and for each process."""
    users = {
        stack.kubeconfig: ("admin", "system:masters"),
        stack.kubeconfig_of("kube-controller-manager"): ("system:kube-controller-manager", "system:masters"),
        stack.kubeconfig_of("kube-scheduler"): ("system:kube-scheduler", "system:authenticated"),
        stack.kubeconfig_of("kubelet"): ("tonnage:simulated-kubelet", "system:masters"),
    }
    users |= {
        stack.kubeconfig_of(name): (rbac.user_name(name), "system:serviceaccounts") for name in SERVICES
    }
    lines = []
    for path, (user, group) in users.items():
        token = secrets.token_hex(24)
        lines.append(f"{token},{user},{user},{group}\n")
        _write_secret(path, _kubeconfig({"server": server} | _trust(stack, path), token))
    _write_secret(tokens_file(stack), "".join(lines))


def _certificate(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=tonnage-local-ca"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(hours=1),
        not_valid_after=now + datetime.timedelta(days=365),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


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
