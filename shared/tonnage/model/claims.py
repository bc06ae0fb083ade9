"""A claim: the ledger's record of the cards and quota that one pod is charged.

`tonnage.ledger.lifecycle` has the table of the ways in which a claim may change.
"""

from enum import StrEnum

from msgspec import Struct

from tonnage.model.devices import Grant, Load
from tonnage.model.gang import GangEviction, Owners
from tonnage.model.host import NO_HOST_RESOURCES, HostResources


class State(StrEnum):
    """How far a claim has come, from a plan that expires to cards that a pod has."""

    HELD = "held"  # Cards are set aside for a limited time. No Binding has been allowed.
    BINDING = "binding"  # A Binding may be on its way, so only evidence from Kubernetes can end the claim.
    BOUND = "bound"  # The pod is on its node.
    MOVING = "moving"  # A patch that gives one container other cards may be on its way.


class ClaimKind(StrEnum):
    """What a claim stands for. It follows from the claim's fields, and is not sent in messages."""

    POD = "pod"  # an ordinary pod, a member of a gang included
    EARMARK = "earmark"  # a pod that waits for the pods that it preempts to end
    IN_DOUBT = "in-doubt"  # a pod that an earlier writer may have let be bound to the node, or moved on it
    DELETED_POD = "deleted-pod"  # a pod that was deleted by force, and whose containers may still run


class Claim(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The cards and quota that one pod is charged on one node."""

    # The claim's key: the pod's UID, or `key_on_node` where one pod may be charged on several nodes.
    uid: str
    namespace: str
    name: str
    node: str
    state: State
    grants: tuple[Grant, ...]
    # The charge: the grants' peak, unless the pod's annotations gave reason to count more.
    cards: dict[str, Load]
    quota: dict[str, int]
    # While binding or moving, the highest pod resourceVersion that the write may carry.
    version: int = 0
    # The pod's init containers have finished, and are no longer charged.
    shrunk: bool = False
    # The pod's cards are unknown, so its request is charged to each card that it might have.
    withheld: bool = False
    # The grants that a move may give the pod. They are charged too, until the outcome is known.
    target: tuple[Grant, ...] = ()
    # What the pod requests of its node's CPU and memory. Before the pod is bound, only some requests say.
    host: HostResources = NO_HOST_RESOURCES
    gang: str = ""
    # Known once the pod is bound.
    priority: int = 0
    leaving: bool = False  # the pod is being deleted
    # Of an earmark: the pods that must end first. What they hold is left out of the earmark's charge.
    victims: tuple[str, ...] = ()
    # The pod was deleted by force, and its containers may still be running.
    deleted: bool = False
    # Of a gang's earmark: some victim has yet to end. Each is in the `victims` of only one of the seats.
    waits: bool = False
    # Of a member of a gang: the size that it declares, and the owners by which its gang is known.
    gang_size: int = 0
    owners: Owners = ()
    # Known once the pod is bound.
    preemptible: bool = True
    started: int = 0  # in Unix seconds
    eviction: GangEviction | None = None
    has_evicted: bool = False  # other pods were evicted so that it could start
    # Only while queues are on: the queue that the pod's label names, if any, and what the pod costs its
    # queue, in billionths of a card. An earmark has its whole cost here, whatever its victims hold.
    queue: str = ""
    fractions: dict[str, int] = {}
    kept: bool = False  # only in a what-if: it is no pod, but room that a reservation keeps

    @property
    def kind(self) -> ClaimKind:
        """What the claim stands for."""
        if self.victims or self.waits:
            return ClaimKind.EARMARK
        if self.deleted:
            return ClaimKind.DELETED_POD
        # An ordinary claim is binding only by way of a hold, whose cards are always known.
        return ClaimKind.IN_DOUBT if self.withheld and self.state is State.BINDING else ClaimKind.POD

    @property
    def gang_key(self) -> tuple[str, str, Owners]:
        """What the claims of one gang have in common, and those of no other."""
        return self.namespace, self.gang, self.owners


def key_on_node(uid: str, node: str) -> str:
    """Return the key of a claim that a pod has on `node` besides any under its own UID.

    Locks on several nodes can name one pod, and any of them may be the one that counts.
    """
    return f"{uid}/{node}"
