"""Makes keys, certificates and passwords, from the system's randomness."""

import secrets
import string
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tonnage_credentials.core import pem
from tonnage_credentials.core.model import KeyPair

# A certificate is valid from this long ago, for nodes whose clocks are behind.
_CLOCK_SKEW_SECONDS = 3600
# The last moment that a certificate can name, at the end of the year 9999.
_LATEST = 253_402_300_799


class RandomGenerator:
    """The `Generator` that uses the system's randomness, and makes P-256 keys."""

    def authority(self, now: int, expires: int) -> KeyPair:
        """Return a new self-signed CA with a name of its own."""
        key = ec.generate_private_key(ec.SECP256R1())
        # Two CAs are trusted side by side during a renewal, so each has a name of its own.
        name = f"tonnage-ca-{secrets.token_hex(4)}"
        certificate = (
            _builder(name, key, now, expires, is_authority=True)
            .issuer_name(_name(name))
            .sign(key, hashes.SHA256())
        )
        return _pair(certificate, key)

    def certificate(self, authority: KeyPair, hosts: tuple[str, ...], now: int, expires: int) -> KeyPair:
        """Return a new server and client certificate for the hosts, signed by the CA."""
        issuer, issuer_key = pem.certificates(authority.certificate)[0], pem.private_key(authority.key)
        if issuer_key is None:
            raise ValueError("the CA's key cannot be read")
        key = ec.generate_private_key(ec.SECP256R1())
        # NATS servers also show theirs to each other, as clients.
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        certificate = (
            _builder(hosts[0].partition(".")[0], key, now, expires, is_authority=False)
            .issuer_name(issuer.subject)
            .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .add_extension(_key_identifier(issuer, issuer_key), critical=False)
            .sign(issuer_key, hashes.SHA256())
        )
        return _pair(certificate, key)

    def password(self) -> str:
        """Return 48 random lower-case letters and digits, beginning with a letter.

        A webhook's path must be lower case, and NATS would take a leading digit for a number.
        """
        return "p" + "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(47))


def _builder(
    name: str, key: ec.EllipticCurvePrivateKey, now: int, expires: int, *, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - _CLOCK_SKEW_SECONDS, UTC))
        .not_valid_after(datetime.fromtimestamp(min(expires, _LATEST), UTC))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_identifier(issuer: x509.Certificate, key: pem.SigningKey) -> x509.AuthorityKeyIdentifier:
    """Return the identifier by which a certificate names its CA's key.

    It is copied from the CA where that has one, since Helm derived its CA's in another way than
    `cryptography`.
    """
    try:
        identifier = issuer.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
    except x509.ExtensionNotFound:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return KeyPair(pem.text_of(certificate), text)
