"""The events in which the ledger tells people what happened to a claim, and what is wrong."""

from msgspec import UNSET, UnsetType

from tonnage.model.devices import Load
from tonnage.model.message import Message


class Event(Message, frozen=True):
    """One thing that happened. Only the fields that concern it are set."""

    event: str  # such as `claim.bound`; also the end of its subject
    message: str
    time: str = ""  # set when it is published
    namespace: str | UnsetType = UNSET
    pod: str | UnsetType = UNSET
    source: str | UnsetType = UNSET  # a ResourceQuota's name
    uid: str | UnsetType = UNSET
    node: str | UnsetType = UNSET
    cards: dict[str, Load] | UnsetType = UNSET
    quota: dict[str, int] | UnsetType = UNSET
