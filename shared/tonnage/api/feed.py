"""The messages in which the ledger's readers get it: pages of a snapshot, then the journal's batches."""

from typing import Annotated

from msgspec import Meta, Struct

from tonnage.accounts.changes import Change, QueueChange, SampleChange, SucceededChange
from tonnage.model.claims import Claim
from tonnage.model.devices import Inventory, Load
from tonnage.model.host import HostResources
from tonnage.model.message import Message
from tonnage.model.quota import Limit

# The writer appends at least this often, so that silence means that it is gone.
HEARTBEAT_SECONDS = 1.0


class Batch(Message, frozen=True):
    """One append to the journal.

    Changes are numbered from 1 in each epoch. The marker that begins an epoch has epoch 0 and no changes.
    """

    epoch: int
    version: int  # of the last change so far
    changes: list[Change]


class Query(Message, frozen=True):
    """A request for a snapshot: of everything, or of one node's or namespace's account and claims."""

    node: str = ""
    namespace: str = ""
    cursor: Annotated[str, Meta(max_length=64)] = ""


class NodeAccount(Struct, frozen=True):
    """A node's cards, and what claims hold of each."""

    name: str
    inventory: Inventory | None
    used: dict[str, Load]
    spare: HostResources | None = None  # CPU and memory, before the claims' own


class QuotaProblem(Struct, frozen=True):
    """Something that keeps a ResourceQuota from limiting what it says."""

    source: str  # the ResourceQuota
    message: str


class Requested(Struct, frozen=True):
    """A quota's `requests.` key for a vendor's resource. Kubernetes enforces it, from pods' specs."""

    key: str
    source: str  # the ResourceQuota
    unit: str
    used: int
    limit: int


class QuotaAccount(Struct, frozen=True):
    """A namespace's limits, and what its claims use of them."""

    namespace: str
    limits: dict[str, Limit]
    used: dict[str, int]
    # The rest is for people, so it is not in the journal.
    units: dict[str, str] = {}  # by account
    requested: list[Requested] = []
    problems: list[QuotaProblem] = []


class Page(Message, frozen=True):
    """One part of a snapshot. All pages of a snapshot are of the same `version` of the journal."""

    epoch: int
    version: int
    nodes: list[NodeAccount]
    quotas: list[QuotaAccount]
    claims: list[Claim]
    cursor: str  # asks for the next page; empty on the last
    sample: list[SampleChange] = []
    succeeded: list[SucceededChange] = []
    queues: list[QueueChange] = []
