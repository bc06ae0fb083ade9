"""The node annotation that stands for a pod which was deleted by force, while its containers may still run.

Such a pod is no longer in Kubernetes, so this record is all that a new writer or an audit can count it by.
Accounting writes it, and so does the agent in case no writer saw the deletion. The agent removes it once
the containers have stopped, which ends the charge.
"""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from tonnage.ledger.books import Claim
from tonnage.ledger.sighting import Sighting
from tonnage.model import keys
from tonnage.model.devices import Load
from tonnage.model.message import Message, Name
from tonnage.model.scopes import Traits

# A kubelet gives a container this long after SIGTERM, however short its grace period.
LEAST_SECONDS = 2
# Each change of `seen_running` keeps the charge for at least this long.
RENEWAL_SECONDS = 60

_DEFAULT_SECONDS = 30  # Kubernetes' own grace period

_Amount = Annotated[int, Meta(ge=0, le=2**53)]


class DeletedPod(Message, frozen=True):
    """What the pod was charged when it was deleted."""

    namespace: Name
    name: Name
    # Its grace period. A writer counts it from when it first knows of the record, so no clocks are compared.
    seconds: Annotated[int, Meta(ge=0)]
    cards: dict[str, Load]
    quota: dict[str, _Amount]
    traits: Traits = ()
    # When the agent last saw a container of the pod. Only the change matters.
    seen_running: str = ""


def deleted_pod(pod: Sighting | None, claim: Claim, traits: Traits = ()) -> DeletedPod:
    """The record for a pod that held `claim`. Narrowed accounts are left out: they follow from the rest.

    A pod can be bound and deleted before any view of it arrives. Its request then gave its `traits`.
    """
    quota = {account: amount for account, amount in claim.quota.items() if "[" not in account}
    if pod is None:
        return DeletedPod(claim.namespace, claim.name, _DEFAULT_SECONDS, claim.cards, quota, traits)
    seconds = max(pod.grace_seconds, LEAST_SECONDS)
    return DeletedPod(pod.namespace, pod.name, seconds, claim.cards, quota, pod.traits)


def annotation_key(uid: str) -> str:
    return keys.DELETED_POD_PREFIX + uid


def write_deleted_pod(record: DeletedPod) -> str:
    return msgspec.json.encode(record).decode()


def read_deleted_pods(annotations: Mapping[str, str]) -> dict[str, DeletedPod | None]:
    """A node's records by pod UID, with None for one that is malformed."""
    return {
        key.removeprefix(keys.DELETED_POD_PREFIX): _read(text)
        for key, text in annotations.items()
        if key.startswith(keys.DELETED_POD_PREFIX)
    }


def _read(text: str) -> DeletedPod | None:
    try:
        return msgspec.json.decode(text, type=DeletedPod)
    except (ValueError, RecursionError):
        return None
