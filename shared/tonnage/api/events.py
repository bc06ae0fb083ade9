"""The events in which the ledger tells people what happened to a claim, and what is wrong."""

from typing import Any

from msgspec import UNSET, UnsetType

from tonnage.model.devices import Load
from tonnage.model.message import Message

MOST_ON_A_PAGE = 10_000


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
    # Set if `message` can name a pod of another namespace: what the tenant of `namespace` is shown instead.
    tenant_message: str | UnsetType = UNSET


class EventPage(Message, frozen=True):
    """The view's answer about events."""

    events: list[dict[str, Any]]  # oldest first; some kinds have more fields than `Event`
    cursor: str  # asks for those that follow
    incomplete: bool = False  # older events may match, which the stream has and the view does not
