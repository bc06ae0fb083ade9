"""Turns any text into something that Kubernetes accepts, the same way every time."""

import hashlib
import re

from tonnage.model.errors import Invalid, quoted

_MAX = 63
_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def fnv1a(data: bytes) -> str:
    """Return the 64-bit FNV-1a hash in unpadded hex, as Topograph writes it."""
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return f"{value:x}"


def label_value(text: str) -> str:
    """Return `text` as a valid label value.

    A value that had to be cleaned ends in a hash, so that `a/b` and `a:b` stay two switches.
    """
    if len(data := text.encode()) > _MAX:
        return f"x{fnv1a(data)}"
    if _VALUE.fullmatch(text):
        return text
    cleaned = re.sub(r"[^-A-Za-z0-9_.]+", "-", text)[: _MAX - 9].strip("-_.")
    return f"{cleaned or 'x'}-{_digest(text)}"


def object_name(prefix: str, text: str) -> str:
    """Return a valid object name made of `prefix`, a readable part of `text`, and a hash of `text`."""
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[: _MAX - len(prefix) - 10].strip("-")
    return f"{prefix}-{slug or 'value'}-{_digest(text)}"


def check_label_key(key: str, where: str) -> str:
    """Return `key` if it is a valid label key, or else raise `Invalid` that names `where`."""
    prefix, slash, name = key.rpartition("/")
    prefix_ok = not slash or (len(prefix) <= 253 and _DOMAIN.fullmatch(prefix))
    if not (prefix_ok and len(name) <= _MAX and _VALUE.fullmatch(name)):
        raise Invalid(f"{where}: {quoted(key)} is not a valid label key")
    return key


def check_label_value(value: str, where: str) -> str:
    """Return `value` if it is a valid label value, or else raise `Invalid` that names `where`."""
    if value and value != label_value(value):
        raise Invalid(f"{where}: {quoted(value)} is not a valid label value")
    return value


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
