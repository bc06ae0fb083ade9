"""The ledger as its readers get it: pages of a snapshot, then the journal's batches."""

from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from tonnage.accounts.accounts import Change, Claim, SampleChange
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.quota_use import Requested, requested
from tonnage.model.devices import Inventory, Load
from tonnage.model.host import Host
from tonnage.model.message import Message
from tonnage.model.quota import Limit

# The writer appends at least this often, so that silence means that it is gone.
HEARTBEAT_SECONDS = 1.0
# So that the account of one namespace fits in a message.
_MOST_LISTED = 256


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
    spare: Host | None = None  # CPU and memory, before the claims' own


class QuotaProblem(Struct, frozen=True):
    source: str  # the ResourceQuota
    message: str


class QuotaAccount(Struct, frozen=True):
    namespace: str
    limits: dict[str, Limit]
    used: dict[str, int]
    # The rest is for people, so it is not in the journal.
    units: dict[str, str] = {}  # by account
    requested: list[Requested] = []
    problems: list[QuotaProblem] = []


def quota_account(ledger: Ledger, namespace: str) -> QuotaAccount:
    limits, used = ledger.accounts.limits.get(namespace, {}), ledger.accounts.used.get(namespace, {})
    stored = sorted(ledger.quotas.get(namespace, {}).items())
    requests = (each for _, quota in stored for each in requested(quota, ledger.vendors))
    problems = (QuotaProblem(name, each) for name, quota in stored for each in quota.problems)
    return QuotaAccount(
        namespace,
        limits,
        used,
        {account: ledger.vendors.quota_charges.unit(account) for account in (*limits, *used)},
        list(islice(requests, _MOST_LISTED)),
        list(islice(problems, _MOST_LISTED)),
    )


class Page(Message, frozen=True):
    epoch: int
    version: int
    nodes: list[NodeAccount]
    quotas: list[QuotaAccount]
    claims: list[Claim]
    cursor: str  # asks for the next page; empty on the last
    sample: list[SampleChange] = []
