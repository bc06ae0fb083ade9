"""The requests that the ledger's writer answers, and its reply."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field

from tonnage.model.claims import Claim
from tonnage.model.devices import MAX_SLICES, Card, Demand, Selector
from tonnage.model.errors import Invalid
from tonnage.model.gang import MAX_GANG, Gang
from tonnage.model.message import Message, Name
from tonnage.model.policy import Policy
from tonnage.model.scopes import Traits

MAX_VICTIMS = MAX_GANG

Attempt = Annotated[str, Meta(max_length=64)]
HoldSeconds = Annotated[float, Meta(gt=0, le=7200)]
Victims = Annotated[tuple[Name, ...], Meta(max_length=MAX_VICTIMS)]  # pod UIDs
# For each slice: the position of its container, and the id of its card.
ProposedCards = Annotated[tuple[tuple[int, str], ...], Meta(max_length=MAX_SLICES)]


def cards_of(claim: Claim) -> ProposedCards:
    """Return a claim's cards, as a request proposes them."""
    return tuple((grant.container, grant.card) for grant in claim.grants)


class Reserve(Message, frozen=True):
    """A request to choose cards on `node`, check the quota, and hold both."""

    uid: Name
    namespace: Name
    name: Name
    node: Name
    demand: Demand
    hold_seconds: HoldSeconds = 30
    attempt: Attempt = ""  # lets the caller undo a request whose reply it never got
    cards: ProposedCards = ()  # taken if they fit; otherwise the writer chooses


class ReserveGang(Message, frozen=True):
    """A request to reserve for all members of one gang, or for none. It replaces the gang's earlier holds.

    With `victims`, the seats are earmarked, as if those pods had ended.
    """

    members: Annotated[tuple[Reserve, ...], Meta(min_length=1, max_length=MAX_GANG)]
    victims: Victims = ()
    moves: bool = False  # as in `Earmark`

    def __post_init__(self) -> None:
        gangs = {(member.namespace, member.demand.gang) for member in self.members}
        kinds = {(namespace, gang and gang.declaration) for namespace, gang in gangs}
        gang = self.members[0].demand.gang
        if len(kinds) > 1 or gang is None or not _is_whole(gang, self.members):
            raise Invalid("the members must be all of one gang: as many pods as its size, in one namespace")
        if len(self.members) > len({member.uid for member in self.members}):
            raise Invalid("a member is listed twice")

    @property
    def namespace(self) -> str:
        """The namespace of all the members."""
        return self.members[0].namespace

    @property
    def gang(self) -> str:
        """The gang's name."""
        gang = self.members[0].demand.gang
        return gang.name if gang else ""


def _is_whole(gang: Gang, members: tuple[Reserve, ...]) -> bool:
    """Return whether `members` are as many different pods as the gang needs to start."""
    return len({member.uid for member in members}) >= gang.first_members


class ReleaseGang(Message, frozen=True):
    """A request to undo the gang's reservations that named `attempt`."""

    namespace: Name
    gang: Name
    attempt: Annotated[str, Meta(min_length=1, max_length=64)]


class Earmark(Message, frozen=True):
    """A request to reserve as if the victims (UIDs) had ended. What they leave goes to nobody else."""

    reservation: Reserve
    victims: Victims
    # The victims are only moved: their controllers make them again, and the scheduler keeps each a place.
    # So neither their priorities nor their queues' shares protect them.
    moves: bool = False


class Commit(Message, frozen=True):
    """A request to allow a Binding. It turns the hold on `node` into a claim that only evidence can end."""

    uid: Name
    node: Name
    version: Annotated[int, Meta(ge=1, le=2**63 - 1)]  # the pod resourceVersion that the Binding will carry


class Release(Message, frozen=True):
    """A request to give up the claim on `node`; or, with `attempt`, to undo just that reservation."""

    uid: Name
    node: Name
    attempt: Attempt = ""


class Move(Message, frozen=True):
    """A request to give one container of a bound pod other cards. Both sets are charged meanwhile."""

    uid: Name
    node: Name
    version: Annotated[int, Meta(ge=1, le=2**63 - 1)]  # the pod resourceVersion that the patch will carry
    container: int
    vendor: Name
    allowed: Annotated[tuple[str, ...], Meta(min_length=1, max_length=512)]
    selector: Selector = field(default_factory=Selector)
    policy: Policy = field(default_factory=Policy)


class Check(Message, frozen=True):
    """A question: could the namespace's quota take this demand now? It holds nothing."""

    namespace: Name
    demand: Demand
    priority: int | None = None  # of a pod that may preempt: what it may evict then counts as free


class Refused(StrEnum):
    """The reason for which the writer refuses a request."""

    NO_FIT = "no-fit"  # the cards, the quota or the domain cannot take the pod
    NO_HOLD = "no-hold"  # the pod holds nothing on that node
    STALE = "stale"  # the pod has changed since the version that the request names
    UNSEEN = "unseen"  # the ledger has not yet seen the pod, or that version of it
    UNMOVABLE = "unmovable"  # the container's cards cannot be changed
    UNSETTLED = "unsettled"  # an earlier write, or a change of quotas, must be dealt with first
    BOUND = "bound"  # the pod is already on a node
    GONE = "gone"  # the pod has ended or was deleted
    CANCELLED = "cancelled"  # the attempt was undone before this request arrived
    INCOMPLETE = "incomplete"  # the pod's gang has not begun, and not all members hold cards
    PROTECTED = "protected"  # the pod may not evict those victims


class Reply(Message, frozen=True):
    """The writer's answer to any request. `refused` is None if the request was granted."""

    refused: Refused | None = None
    message: str = ""
    claim: Claim | None = None  # the pod's claim afterwards, refused or not
    # The point in the journal that the reply reflects.
    epoch: int = 0
    version: int = 0
    cards: tuple[Card, ...] = ()  # of a commit: what the Binding's annotations need to know of them
    traits: Traits = ()  # of a commit: those under which the quota was checked, which the Binding records


Request = Reserve | Commit | Release | Move | Check | ReserveGang | ReleaseGang | Earmark
