"""The requests to the ledger and its replies. docs/reference/messages.md describes them."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field

from tonnage.model.claims import Claim
from tonnage.model.devices import Card, Demand, Selector
from tonnage.model.errors import Invalid
from tonnage.model.gang import MAX_GANG
from tonnage.model.message import Message, Name
from tonnage.model.policy import Policy
from tonnage.model.scopes import Traits

MAX_VICTIMS = 1024

Attempt = Annotated[str, Meta(max_length=64)]


class Reserve(Message, frozen=True):
    """Choose cards on `node`, check the quota, and hold both."""

    uid: Name
    namespace: Name
    name: Name
    node: Name
    demand: Demand
    hold_seconds: Annotated[float, Meta(gt=0, le=7200)] = 30
    attempt: Attempt = ""  # lets the caller undo a request whose reply it never got


class ReserveGang(Message, frozen=True):
    """Reserve for every member of one gang, or for none. It replaces the gang's earlier holds."""

    members: Annotated[tuple[Reserve, ...], Meta(min_length=1, max_length=MAX_GANG)]

    def __post_init__(self) -> None:
        kinds = {(member.namespace, member.demand.gang) for member in self.members}
        gang = self.members[0].demand.gang
        if len(kinds) > 1 or gang is None or len({member.uid for member in self.members}) != gang.size:
            raise Invalid("the members must be all of one gang: as many pods as its size, in one namespace")
        if len(self.members) > gang.size:
            raise Invalid("a member is listed twice")

    @property
    def namespace(self) -> str:
        return self.members[0].namespace

    @property
    def gang(self) -> str:
        gang = self.members[0].demand.gang
        return gang.name if gang else ""


class ReleaseGang(Message, frozen=True):
    """Undo the gang's reservations that named `attempt`."""

    namespace: Name
    gang: Name
    attempt: Annotated[str, Meta(min_length=1, max_length=64)]


class Earmark(Message, frozen=True):
    """Reserve as if the victims, given by UID, had ended. What they leave goes to nobody else."""

    reservation: Reserve
    victims: Annotated[tuple[Name, ...], Meta(max_length=MAX_VICTIMS)]


class Commit(Message, frozen=True):
    """Turn the hold on `node` into a claim that only evidence can end."""

    uid: Name
    node: Name
    version: Annotated[int, Meta(ge=1, le=2**63 - 1)]  # the pod resourceVersion that the Binding will carry


class Release(Message, frozen=True):
    """Give up the claim on `node`; or, with `attempt`, undo just that reservation."""

    uid: Name
    node: Name
    attempt: Attempt = ""


class Move(Message, frozen=True):
    """Give one container of a bound pod other cards. Both sets are charged until evidence decides."""

    uid: Name
    node: Name
    version: Annotated[int, Meta(ge=1, le=2**63 - 1)]  # the pod resourceVersion that the patch will carry
    container: int
    vendor: Name
    allowed: Annotated[tuple[str, ...], Meta(min_length=1, max_length=512)]
    selector: Selector = field(default_factory=Selector)
    policy: Policy = field(default_factory=Policy)


class Check(Message, frozen=True):
    """Could the namespace's quota take this demand now? Holds nothing."""

    namespace: Name
    demand: Demand


class Refused(StrEnum):
    NO_FIT = "no-fit"
    NO_HOLD = "no-hold"
    STALE = "stale"
    UNSEEN = "unseen"
    UNMOVABLE = "unmovable"
    UNSETTLED = "unsettled"
    BOUND = "bound"
    GONE = "gone"
    CANCELLED = "cancelled"
    INCOMPLETE = "incomplete"
    PROTECTED = "protected"


class Reply(Message, frozen=True):
    refused: Refused | None = None
    message: str = ""
    claim: Claim | None = None  # the pod's claim afterwards, refused or not
    # The point in the journal that the reply reflects.
    epoch: int = 0
    version: int = 0
    cards: tuple[Card, ...] = ()  # of a commit: what the Binding's annotations need to know of them
    traits: Traits = ()  # of a commit: those under which the quota was checked, which the Binding records


Request = Reserve | Commit | Release | Move | Check | ReserveGang | ReleaseGang | Earmark
