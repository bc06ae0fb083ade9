"""The changes that can be made to the accounts. The journal carries them from the writer to each replica."""

from typing import Annotated

from msgspec import Meta, Struct

from tonnage.accounts.queues.tree import QueueTree, Share
from tonnage.model.claims import Claim
from tonnage.model.devices import Inventory, PodShape
from tonnage.model.gang import Succeeded
from tonnage.model.host import HostResources
from tonnage.model.quota import Limit

# How many recent pods stand for the workload, which the node policy `tight` packs for.
SAMPLE_SIZE = 256


class _Change(Struct, frozen=True, tag_field="kind"):
    """A whole new value for one entry, so that a change which is applied twice does no harm."""


class NodeChange(_Change, frozen=True, tag="node"):
    """A node's cards, or None for a node that no longer has any."""

    name: str
    inventory: Inventory | None


class QuotaChange(_Change, frozen=True, tag="quota"):
    """All of a namespace's quota limits, by account."""

    namespace: str
    limits: dict[str, Limit]


class ClaimChange(_Change, frozen=True, tag="claim"):
    """A pod's claim, or None for a pod that no longer holds anything."""

    uid: str
    claim: Claim | None


class HostChange(_Change, frozen=True, tag="host"):
    """The CPU and memory that a node has for pods with claims, or None if that is unknown."""

    name: str
    spare: HostResources | None  # the node's allocatable, less the requests of pods that have no claim


class SampleChange(_Change, frozen=True, tag="sample"):
    """The pod shape in one slot of the sample of recent pods."""

    slot: Annotated[int, Meta(ge=0, lt=SAMPLE_SIZE)]
    shape: PodShape | None


class SucceededChange(_Change, frozen=True, tag="succeeded"):
    """A member of a gang that has succeeded, or None once its pod is deleted."""

    uid: str
    member: Succeeded | None


class TreeChange(_Change, frozen=True, tag="queues"):
    """All the queues, or None if queues are off."""

    tree: QueueTree | None


class MembersChange(_Change, frozen=True, tag="members"):
    """The queues that list a namespace."""

    namespace: str
    queues: tuple[str, ...]


class ShareChange(_Change, frozen=True, tag="share"):
    """A queue's share, or None for a queue that no longer exists."""

    queue: str
    share: Share | None


QueueChange = TreeChange | MembersChange | ShareChange
Change = NodeChange | QuotaChange | ClaimChange | HostChange | SampleChange | SucceededChange | QueueChange
