"""The node annotation that stands for a pod which was deleted by force, while its containers may still run.

Such a pod is no longer in Kubernetes, so this record is all that a new writer or an audit can count it by.
Accounting writes it, and so does the agent in case no writer saw the deletion. The agent removes it once
the containers have stopped, which ends the charge.
"""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from tonnage.ledger.pod_info import PodInfo
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.devices import Load
from tonnage.model.message import Message, Name
from tonnage.model.scopes import Traits

# A kubelet gives a container this long after SIGTERM, however short its grace period.
LEAST_SECONDS = 2
# Each change of `seen_running` keeps the charge for at least this long.
RENEWAL_SECONDS = 60

_DEFAULT_SECONDS = 30  # Kubernetes' own grace period

# A node writes these records, so they are bounded: no sum of them may overflow for the rest of the cluster.
_LONGEST_SECONDS = 2**31
_MOST_OF_A_CARD = 2**32
_MOST_MARKS = 1024

_Amount = Annotated[int, Meta(ge=0, le=2**53)]


class DeletedPod(Message, frozen=True):
    """What the pod was charged when it was deleted."""

    namespace: Name
    name: Name
    # What is left of its grace period. A writer counts it from when it first knows of the record, so no
    # clocks are compared.
    seconds: Annotated[int, Meta(ge=0, le=_LONGEST_SECONDS)]
    cards: dict[str, Load]
    quota: dict[str, _Amount]
    traits: Annotated[Traits, Meta(max_length=4)] = ()
    # When the agent last saw a container of the pod. Only the change matters.
    seen_running: str = ""

    @property
    def is_plausible(self) -> bool:
        """Whether its cards could be real ones, and account for all that it charges to a quota."""
        loads = self.cards.values()
        dearest = sum(max(load.memory, 100 * load.slots, load.cores) for load in loads)
        return all(amount <= dearest for amount in self.quota.values()) and all(
            0 <= load.idle <= load.slots
            and max(load.slots, load.memory, load.cores) <= _MOST_OF_A_CARD
            and len(load.units) + len(load.tags) <= _MOST_MARKS
            for load in loads
        )


def deleted_pod(pod: PodInfo | None, claim: Claim, traits: Traits = ()) -> DeletedPod:
    """The record for a pod that held `claim`. Narrowed accounts are left out: they follow from the rest.

    A pod can be bound and deleted before any view of it arrives. Its request then gave its `traits`.
    """
    quota = {account: amount for account, amount in claim.quota.items() if "[" not in account}
    if pod is None:
        return DeletedPod(claim.namespace, claim.name, _DEFAULT_SECONDS, claim.cards, quota, traits)
    return DeletedPod(pod.namespace, pod.name, seconds_left(pod), claim.cards, quota, pod.traits)


def seconds_left(pod: PodInfo) -> int:
    """How long its containers may run after it is deleted."""
    return min(max(pod.grace_seconds, LEAST_SECONDS), _LONGEST_SECONDS)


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
        record = msgspec.json.decode(text, type=DeletedPod)
    except (ValueError, RecursionError):
        return None
    return record if record.is_plausible else None
