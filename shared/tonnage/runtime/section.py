"""What the sections of the settings have in common."""

from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model import patterns
from tonnage.model.errors import Invalid, quoted

Seconds = Annotated[float, Meta(gt=0, le=3600)]
Name = Annotated[str, patterns.NAME, Meta(max_length=253)]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The base of each section of the settings: frozen, with camelCase keys, and refusing unknown ones."""


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port of a `listen` setting, or raise `Invalid`."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or len(port) > 5 or not 0 < int(port) < 65536:
        raise Invalid(f"listen must be host:port, not {quoted(address)}")
    return host.strip("[]"), int(port)
