"""The base class of every message that is sent over NATS."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Name = Annotated[str, Meta(min_length=1, max_length=253)]


class Message(Struct, frozen=True, kw_only=True, rename="camel"):
    """A message with a version.

    Readers ignore fields that they do not know, so `v` rises only for a change that they cannot ignore.
    """

    v: Literal[1] = 1
