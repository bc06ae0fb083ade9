"""What the writer tells the ledger besides requests: what it sees in Kubernetes, and that time passes.

None of these is a wire message. They never leave the accounting process.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.model.queue import Namespace, Queue

WatchedObject = Node | Pod | ResourceQuota | Queue | Namespace


@dataclass(frozen=True, slots=True)
class Seen:
    """An object exists in this form, as a watch, a list or the reply to a write has shown."""

    item: WatchedObject


@dataclass(frozen=True, slots=True)
class Gone:
    """An object was deleted. A watch shows the object as it last was; a list gives only its metadata."""

    item: WatchedObject


@dataclass(frozen=True, slots=True)
class Relisted:
    """All objects of one kind that existed at `version`, listed again after a watch was lost.

    It is too large to apply at once, so `Ledger.observations_in` turns it into `Seen` and `Gone`.
    """

    kind: type[WatchedObject]
    items: Sequence[WatchedObject]
    version: int


@dataclass(frozen=True, slots=True)
class TakeoverPage:
    """One page of the lists with which a new writer takes over.

    No replica follows the ledger yet, so only problems are reported as events, and claims are not.
    """

    items: Sequence[WatchedObject]


@dataclass(frozen=True, slots=True)
class PodInDoubt:
    """An earlier writer may have let this pod, as last seen, be bound to `node` or moved on it."""

    uid: str
    node: str  # empty where no lock says which


@dataclass(frozen=True, slots=True)
class PodUnwritable:
    """The pod at `version` is too large for even the smallest write, so no Binding or move can land."""

    uid: str
    version: int


@dataclass(frozen=True, slots=True)
class RestoreHolds:
    """A takeover's lists are complete, so the gang seats and earmarks recorded on pods can be restored.

    Only now is it known which gangs have begun, and which victims are left.
    """

    seat_seconds: float
    earmark_seconds: float


@dataclass(frozen=True, slots=True)
class Expire:
    """Time has passed, so holds and the charges of deleted pods may have run out."""


@dataclass(frozen=True, slots=True)
class Reprice:
    """A prompt to price a few more of the claims that a change of quotas has left to be priced again."""


@dataclass(frozen=True, slots=True)
class Divide:
    """A prompt to work out the queues' shares again. That is too slow to do after every command."""


Observation = (
    Seen | Gone | TakeoverPage | PodInDoubt | PodUnwritable | RestoreHolds | Expire | Reprice | Divide
)
