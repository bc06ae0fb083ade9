"""A pod as the ledger knows it, free of any annotation format."""

from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct

from tonnage.model.devices import Ask, Demand
from tonnage.model.gang import GangEviction, Owners
from tonnage.model.host import HostResources
from tonnage.model.scopes import Traits


class PodInfo(Struct, frozen=True, gc=False):
    """What matters for accounting in one version of a pod."""

    uid: str
    namespace: str
    name: str
    version: int  # the pod's resourceVersion
    node: str
    scheduler: str  # empty while a scheduling gate keeps the pod from being bound
    ended: bool
    # The pod's init containers hold cards, which they can give back now that they have finished.
    shrunk: bool
    started: bool  # the kubelet has started the pod, or has refused it
    # The device plugins have handed the pod its cards, so the cards can no longer be changed.
    allocated: bool
    asks: tuple[Ask, ...]
    # The record of the pod's cards. Only the adapter reads it: the ledger just notices when it changes.
    allocations: dict[str, str]
    host: HostResources
    traits: Traits
    gang: str
    priority: int
    preempts: bool
    leaving: bool  # the pod is being deleted
    grace_seconds: int
    preemptible: bool
    started_at: int  # in Unix seconds
    has_evicted: bool  # an earmark is recorded on it
    # Of a member of a gang. The last two are recorded on the pod by the scheduler.
    gang_size: int
    owner: str
    owners: Owners
    eviction: GangEviction | None


class RecordedHold(Struct, frozen=True):
    """A gang seat or an earmark that was recorded on an unbound pod, so that it outlasts the writer."""

    demand: Demand
    node: str
    cards: dict[int, frozenset[str]]  # by the position of each container that asks: the ids of its cards
    victims: tuple[str, ...] | None = None  # the UIDs that an earmark waits for; None for a seat
    seating: str = ""  # of a gang's earmark: what `seating_digest` gives for all of its seats
    recorded_at: int = 0  # of an earmark, in Unix seconds; 0 if it does not say


def seating_digest(uids: Iterable[str]) -> str:
    """Return a short digest of the pods that are seated together, which shows whether one is missing."""
    return sha256(",".join(sorted(uids)).encode()).hexdigest()[:16]
