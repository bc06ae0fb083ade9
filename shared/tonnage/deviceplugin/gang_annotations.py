"""Writes and reads the annotations through which a bound member's gang outlasts every process.

The owners are `v1;OWNER,OWNER`. The mark of an eviction is `v1;UID;NAMESPACE/PREEMPTOR`. A value of any other
version counts as absent.
"""

from collections.abc import Mapping

from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.gang import (
    MAX_OWNERS,
    Gang,
    GangEviction,
    Membership,
    Owners,
    Segment,
    own_gang,
    write_membership,
)
from tonnage.model.objects import Metadata

_VERSION = "v1"
# Claims repeat these values, and must fit in a message.
_MAX_LENGTH = 65 * MAX_OWNERS


def write_owners(claim: Claim) -> dict[str, str]:
    """Return the annotations with which a Binding records the gang that its pod belongs to, if any."""
    return {keys.GANG_OWNERS: f"{_VERSION};{','.join(claim.owners)}"} if claim.owners else {}


def write_gang(pod: Metadata, gang: Gang | None, segments: tuple[Segment, ...] = ()) -> dict[str, str]:
    """Return the annotation that records a pod's gang, unless the pod's own annotations already say it all.

    A Binding cannot remove a key, so a record that no longer holds is emptied.
    """
    if gang is not None and (segments or gang != own_gang(pod)):
        return {keys.GANG_MEMBER: write_membership(Membership(1, gang, segments))}
    return {keys.GANG_MEMBER: ""} if keys.GANG_MEMBER in pod.annotations else {}


def read_owners(annotations: Mapping[str, str]) -> Owners:
    """Return the recorded owners of a bound pod's gang."""
    fields = _fields(annotations, keys.GANG_OWNERS)
    return tuple(sorted(set(fields[0].split(",")))) if len(fields) == 1 else ()


def write_eviction(mark: GangEviction) -> str:
    """Return the value of the annotation that marks a member of a gang that is about to be evicted."""
    return f"{_VERSION};{mark.first};{mark.preemptor}"


def read_eviction(annotations: Mapping[str, str]) -> GangEviction | None:
    """Return the pod's mark of an eviction, if it has one."""
    fields = _fields(annotations, keys.GANG_EVICTION)
    return GangEviction(*fields) if len(fields) == 2 and fields[0] else None


def _fields(annotations: Mapping[str, str], key: str) -> list[str]:
    text = annotations.get(key, "")
    return text.split(";")[1:] if text.startswith(f"{_VERSION};") and len(text) <= _MAX_LENGTH else []
