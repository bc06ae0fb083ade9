"""What a pod's gang is declared to be, whoever's format declares it."""

import re
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct

from tonnage.model.gang import MAX_NAME_LENGTH, Gang, Segment, owner_digest

_DIGEST_LENGTH = 8


class Group(NamedTuple):
    """Stands for the pods that name the same thing, such as one PodGroup or one JobSet."""

    source: str  # whose kind of thing it is
    name: str
    details: tuple[str, ...] = ()  # what else tells groups apart, such as a UID or a revision

    @property
    def digest(self) -> str:
        """The group as the owner of a gang."""
        return owner_digest(self.source, self.name, *self.details)


class Declaration(Struct, frozen=True):
    """One pod's view of its gang. All but `segments` is the same for every member."""

    name: str
    owner: str  # tells apart the gangs of one name
    size: int  # how many pods must start together
    group: Group  # the pods that count towards the size
    # The owner stands for the whole gang, so pods of other owners are never taken in.
    sole_owner: bool = True
    counts_cardless: bool = True  # the size includes pods that ask for no card
    # If set, only the group's pods with these roles count. The others run before or after.
    roles: frozenset[str] | None = None
    task_minimums: tuple[tuple[str, int], ...] = ()  # how many of the pods each task must have
    # Keys of node labels, as in `Gang`.
    required: str = ""
    preferred: str = ""
    segments: tuple[Segment, ...] = ()  # the widest first

    def as_gang(self, size: int) -> Gang:
        """Return the gang as the ledger knows it, given how many of its members have cards."""
        return Gang(self.name, size, self.required, self.preferred, self.owner, self.sole_owner)


def short_name(name: str) -> str:
    """Return a name that a gang may have, which differs wherever the given names differ."""
    if len(name) <= MAX_NAME_LENGTH and re.fullmatch("[-A-Za-z0-9_.]+", name):
        return name
    start = re.sub("[^-A-Za-z0-9_.]", "-", name[: MAX_NAME_LENGTH - _DIGEST_LENGTH - 1])
    return f"{start}-{sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]}"
