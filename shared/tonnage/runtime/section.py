"""What the sections of the settings have in common."""

from typing import Annotated

from msgspec import Meta, Struct

from tonnage.model import patterns
from tonnage.model.errors import Invalid, quoted

Seconds = Annotated[float, Meta(gt=0, le=3600)]
Name = Annotated[str, patterns.NAME, Meta(max_length=253)]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or len(port) > 5 or not 0 < int(port) < 65536:
        raise Invalid(f"listen must be host:port, not {quoted(address)}")
    return host.strip("[]"), int(port)
