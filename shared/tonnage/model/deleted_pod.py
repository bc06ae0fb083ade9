"""The record that stands for a pod which was deleted by force, while its containers may still run.

Such a pod is no longer in Kubernetes, so this record, kept on its node, is all that a new writer or an audit
can count it by. Accounting writes the record, and so does the agent in case no writer saw the deletion. The
agent removes the record once the containers have stopped, which ends the charge.
"""

from typing import Annotated

from msgspec import Meta

from tonnage.model.claims import Claim
from tonnage.model.devices import Load
from tonnage.model.message import Message, Name
from tonnage.model.pod_info import PodInfo
from tonnage.model.scopes import MAX_TRAITS, Traits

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
    """What a pod was charged when it was deleted by force."""

    namespace: Name
    name: Name
    # What is left of the grace period. A writer counts from when it first knows of the record, so no clocks
    # are compared.
    seconds: Annotated[int, Meta(ge=0, le=_LONGEST_SECONDS)]
    cards: dict[str, Load]
    quota: dict[str, _Amount]
    traits: Annotated[Traits, Meta(max_length=MAX_TRAITS)] = ()
    # When the agent last saw a container of the pod. Only the change matters.
    seen_running: str = ""

    @property
    def is_plausible(self) -> bool:
        """Whether the record's cards could be real ones, and account for all that it charges to a quota."""
        loads = self.cards.values()
        largest_charge = sum(max(load.memory, 100 * load.slots, load.cores) for load in loads)
        return all(amount <= largest_charge for amount in self.quota.values()) and all(
            0 <= load.idle <= load.slots
            and max(load.slots, load.memory, load.cores) <= _MOST_OF_A_CARD
            and len(load.units) + len(load.tags) <= _MOST_MARKS
            for load in loads
        )


def record_of(pod: PodInfo | None, claim: Claim, traits: Traits = ()) -> DeletedPod:
    """Return the record for a deleted pod that held `claim`.

    Narrowed quota accounts are left out, because they follow from the rest. `pod` is None for a pod that was
    bound and deleted before any view of it arrived; its request then gave its `traits`.
    """
    quota = {account: amount for account, amount in claim.quota.items() if "[" not in account}
    if pod is None:
        return DeletedPod(claim.namespace, claim.name, _DEFAULT_SECONDS, claim.cards, quota, traits)
    return DeletedPod(pod.namespace, pod.name, seconds_left(pod), claim.cards, quota, pod.traits)


def seconds_left(pod: PodInfo) -> int:
    """Return how long the pod's containers may run after the pod is deleted."""
    return min(max(pod.grace_seconds, LEAST_SECONDS), _LONGEST_SECONDS)
