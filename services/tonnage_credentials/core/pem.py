"""Reads certificates from text that anyone may have edited. What cannot be read counts as absent."""

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from tonnage_credentials.core.model import RENEW_AFTER, KeyPair

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def certificates(text: str) -> list[x509.Certificate]:
    """Return the certificates in the PEM text, or none if it cannot be read."""
    try:
        return x509.load_pem_x509_certificates(text.encode())
    except ValueError:
        return []


def text_of(certificate: x509.Certificate) -> str:
    """Return the certificate as PEM text."""
    return certificate.public_bytes(Encoding.PEM).decode()


def private_key(text: str) -> SigningKey | None:
    """Return the EC or RSA key in the PEM text, or None if it holds none that can be read."""
    try:
        key = load_pem_private_key(text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, SigningKey) else None


def usable(pair: KeyPair, now: int) -> x509.Certificate | None:
    """Return the pair's certificate if it has not expired and belongs to the key, or else None."""
    chain, key = certificates(pair.certificate), private_key(pair.key)
    if chain and key and chain[0].public_key() == key.public_key() and now < expiry(chain[0]):
        return chain[0]
    return None


def expiry(certificate: x509.Certificate) -> int:
    """Return when the certificate expires, in seconds since the epoch."""
    return int(certificate.not_valid_after_utc.timestamp())


def is_due(certificate: x509.Certificate, now: int) -> bool:
    """Return whether enough of the certificate's life has passed for it to be renewed."""
    start = certificate.not_valid_before_utc.timestamp()
    return now >= start + (expiry(certificate) - start) * RENEW_AFTER


def is_authority(certificate: x509.Certificate) -> bool:
    """Return whether the certificate is a CA's."""
    try:
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except x509.ExtensionNotFound:
        return False


def is_signed_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    """Return whether the CA issued the certificate directly."""
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def hosts(certificate: x509.Certificate) -> set[str]:
    """Return the DNS names for which the certificate is valid."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return set()
    return set(names.get_values_for_type(x509.DNSName))
