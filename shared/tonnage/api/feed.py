"""The ledger as its readers get it: pages of a snapshot, then the journal's batches."""

from typing import Annotated

from msgspec import Meta, Struct

from tonnage.accounts.changes import Change, SampleChange
from tonnage.model.claims import Claim
from tonnage.model.devices import Inventory, Load
from tonnage.model.host import HostResources
from tonnage.model.message import Message
from tonnage.model.quota import Limit

# The writer appends at least this often, so that silence means that it is gone.
HEARTBEAT_SECONDS = 1.0


class Batch(Message, frozen=True):
    """One append. Changes are numbered from 1 in each epoch; an epoch's marker has epoch 0 and none."""

    epoch: int
    version: int  # of the last change so far
    changes: list[Change]


class Query(Message, frozen=True):
    """Empty for everything. With a node or a namespace, only that account and its claims."""

    node: str = ""
    namespace: str = ""
    cursor: Annotated[str, Meta(max_length=64)] = ""


class NodeAccount(Struct, frozen=True):
    name: str
    inventory: Inventory | None
    used: dict[str, Load]
    spare: HostResources | None = None  # CPU and memory, before the claims' own


class QuotaProblem(Struct, frozen=True):
    source: str  # the ResourceQuota
    message: str


class Requested(Struct, frozen=True):
    """A `requests.` key for one of our resources. Kubernetes enforces and counts it, from pods' specs."""

    key: str
    source: str  # the ResourceQuota
    unit: str
    used: int
    limit: int


class QuotaAccount(Struct, frozen=True):
    namespace: str
    limits: dict[str, Limit]
    used: dict[str, int]
    # The rest is for people, so it is not in the journal.
    units: dict[str, str] = {}  # by account
    requested: list[Requested] = []
    problems: list[QuotaProblem] = []


class Page(Message, frozen=True):
    epoch: int
    version: int
    nodes: list[NodeAccount]
    quotas: list[QuotaAccount]
    claims: list[Claim]
    cursor: str  # asks for the next page; empty on the last
    sample: list[SampleChange] = []
