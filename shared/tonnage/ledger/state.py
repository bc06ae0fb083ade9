"""The writer's state: the accounts, what only the writer knows, and what the current command has done."""

from collections.abc import Collection
from dataclasses import dataclass
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from tonnage.accounts import gang_domain
from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import (
    Change,
    ClaimChange,
    HostChange,
    NodeChange,
    QueueChange,
    QuotaChange,
    SampleChange,
    SucceededChange,
)
from tonnage.api.accounting import ProposedCards, Reserve
from tonnage.api.events import Event
from tonnage.ledger import lifecycle
from tonnage.ledger.adapter import Adapter
from tonnage.ledger.earmarked import Earmarked
from tonnage.ledger.lifecycle import Cause, Transition, stage_of
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.host import HostResources
from tonnage.model.pod_info import PodInfo
from tonnage.model.scopes import Traits
from tonnage.vendors.registry import Vendors

# A request about a pod that was forgotten costs a hold that expires, or one settling patch.
_MOST_REMEMBERED = 65_536


@dataclass(slots=True)
class Reservation:
    """The request behind a claim that is held, earmarked or binding, and when to look at the claim again."""

    demand: Demand
    attempt: str
    hold_seconds: float
    # When a hold expires, or when a Binding's outcome is overdue.
    deadline: float
    # The hold that `attempt` replaced, which comes back if the attempt is undone.
    replaced: "tuple[Claim, Reservation] | None" = None
    # A member of the pod's gang has been bound, even if that member has since ended.
    gang_started: bool = False
    # The traits under which the Binding was allowed. The Binding records them, so they hold from then on.
    committed_traits: Traits = ()
    proposed: ProposedCards = ()

    @classmethod
    def of(cls, request: Reserve, now: float) -> "Reservation":
        """Return the reservation for a request that is granted at `now`."""
        seconds = request.hold_seconds
        return cls(request.demand, request.attempt, seconds, now + seconds, proposed=request.cards)


class ClaimlessPod(Struct, frozen=True, gc=False):
    """A live pod on a node that has no claim, and so takes only CPU and memory."""

    node: str
    host: HostResources
    leaving: bool


class Outcome(Struct):
    """What the current command has done so far. The later phases of `Ledger.apply` work from it."""

    changes: list[Change] = []
    events: list[Event] = []
    unlisted: list[Transition] = []  # changes to claims that the lifecycle's table does not allow
    # Where totals or limits moved, and so where an excess may have begun or ended.
    nodes: set[str] = set()
    namespaces: set[str] = set()
    claimless_gone: list[str] = []  # the UIDs that have left `WriterState.claimless`
    doubt_ended: bool = False
    loading: bool = False  # The command is a page of a takeover's list, so new claims get no events.


class WriterState:
    """All that the ledger's modules share. Claims change only through `put_claim` and `drop_claim`."""

    def __init__(self, vendors: Vendors, adapter: Adapter, settle_after: float) -> None:
        self.vendors = vendors
        self.adapter = adapter
        self.settle_after = settle_after  # seconds until the outcome of a Binding or a move is overdue
        self.accounts = Accounts()  # the part that replicas have too
        self.outcome = Outcome()
        # For the current command: the wall clock, and what `eviction.protected_since` makes of it.
        self.unix_time, self.protected_since = 0.0, inf

        # Requests
        self.reservations: dict[str, Reservation] = {}  # by the UID of each claim that is not yet bound
        self.move_deadlines: dict[str, float] = {}  # by the UID of each moving claim: when it is overdue
        self.cancelled_attempts: BoundedDict[str, None] = BoundedDict(_MOST_REMEMBERED)
        self.earmarks: dict[str, Earmarked] = {}  # by the UID of each seat; written by `earmarks`
        # The gang that was last found to lack a seat, and the accounts' revision then.
        self.found_incomplete: tuple[object, int] | None = None

        # Kubernetes
        self.pods: dict[str, PodInfo] = {}  # by UID: the newest view of each live pod that asks for devices
        # By UID. True for a pod that was seen to end. One that only vanished may be known to its kubelet.
        self.gone: BoundedDict[str, bool] = BoundedDict(_MOST_REMEMBERED)
        self.claimless: dict[str, ClaimlessPod] = {}  # by UID; written by `node_resources`
        self.node_names: set[str] = set()  # of all nodes, with cards or without
        self.node_labels: dict[str, dict[str, str]] = {}  # of nodes with cards, for gangs' required domains

        # Written by `doubts`. By pod UID: the nodes to which an earlier writer may have let the pod be bound.
        self.doubts: dict[str, set[str]] = {}
        # By the key of each claim in doubt: the UID of its pod.
        self.doubted_pods: dict[str, str] = {}
        # By vendor: the pods in doubt that could land on any node. Until none is left, it grants nothing.
        self.blocked_vendors: dict[str, set[str]] = {}

        # Written by `pricing`. By namespace: the claims that are not yet priced under its present limits.
        # Such a namespace is granted nothing.
        self.unpriced: dict[str, list[str]] = {}

        # Written by `deletions`. By the key of each deleted pod's claim: the traits that the pod had.
        self.deleted_traits: dict[str, Traits] = {}

        self._keys_by_node: dict[str, set[str]] = {}
        self._keys_by_namespace: dict[str, set[str]] = {}

    def claims_on(self, node: str) -> list[Claim]:
        """Return the claims on a node, in the order of their keys."""
        return [self.accounts.claims[key] for key in sorted(self._keys_by_node.get(node, ()))]

    def claim_keys_in(self, namespace: str) -> list[str]:
        """Return the keys of a namespace's claims, in order."""
        return sorted(self._keys_by_namespace.get(namespace, ()))

    def traits(self, key: str) -> Traits:
        """Return the traits that decide which scoped quotas count a claim.

        The pod's own traits outrank those that a request gave, except while a Binding is on its way.
        """
        if key in self.deleted_traits:
            return self.deleted_traits[key]
        pod, reservation = self.pods.get(self.doubted_pods.get(key, key)), self.reservations.get(key)
        claim = self.accounts.claims.get(key)
        if reservation and claim and claim.state is State.BINDING and not (pod and pod.node):
            return reservation.committed_traits
        if pod:
            return pod.traits
        return reservation.demand.traits if reservation else ()

    def with_seen_traits(self, request: Reserve) -> Reserve:
        """Return the request with the traits of the newest view of its pod, if there is one."""
        pod = self.pods.get(request.uid)
        if pod is None or pod.traits == request.demand.traits:
            return request
        return replace(request, demand=replace(request.demand, traits=pod.traits))

    def leaves_domain(self, namespace: str, gang: Gang | None, nodes: Collection[str]) -> bool:
        """Return whether any of `nodes` is outside the required domain in which the gang has begun.

        The scheduler keeps to the domain too, but a bind can come from a plan that another scheduler has
        since replaced.
        """
        return gang_domain.leaves_domain(self.accounts, self.node_labels, namespace, gang, nodes)

    def write(
        self, change: NodeChange | QuotaChange | HostChange | SampleChange | SucceededChange | QueueChange
    ) -> None:
        """Apply a change to anything but a claim, and record it for the journal if it changes something."""
        if self.accounts.apply(change) != change:
            self.outcome.changes.append(change)

    def put_claim(self, claim: Claim, cause: Cause, message: str = "") -> None:
        """Add or replace a claim. `message` goes in the event, if the lifecycle's table gives one."""
        old = self.accounts.claims.get(claim.uid)
        if claim == old:
            return
        event = self._change_claim(claim.uid, old, claim, cause)
        if event and not self.outcome.loading:
            self.outcome.events.append(_claim_event(event, claim, message))

    def drop_claim(self, key: str, cause: Cause, message: str = "") -> None:
        """End the claim with this key, if there is one, and forget its reservation or its move."""
        self.forget_requests(key)
        if (old := self.accounts.claims.get(key)) is None:
            return
        if event := self._change_claim(key, old, None, cause):
            self.outcome.events.append(_claim_event(event, old, message))

    def forget_requests(self, key: str) -> None:
        """Forget the reservation and the move of a claim that evidence has overtaken."""
        self.reservations.pop(key, None)
        self.move_deadlines.pop(key, None)

    def _change_claim(self, key: str, old: Claim | None, new: Claim | None, cause: Cause) -> str:
        """Replace `old` by `new` in the accounts, and return the name of the transition's event."""
        outcome, change = self.outcome, ClaimChange(key, new)
        self.accounts.apply(change)
        outcome.changes.append(change)
        for claim, update_index in ((old, _remove_from), (new, _add_to)):
            if claim is not None:
                outcome.nodes.add(claim.node)
                outcome.namespaces.add(claim.namespace)
                update_index(self._keys_by_node, claim.node, key)
                update_index(self._keys_by_namespace, claim.namespace, key)
        transition = Transition(stage_of(old), cause, stage_of(new))
        if (event := lifecycle.EVENTS.get(transition)) is None:
            outcome.unlisted.append(transition)
            return new.state if new else "released"
        return event


def _claim_event(event: str, claim: Claim, message: str) -> Event:
    return Event(
        f"claim.{event}",
        message,
        namespace=claim.namespace,
        pod=claim.name,
        uid=claim.uid,
        node=claim.node,
        cards=claim.cards,
        quota=claim.quota,
    )


def _add_to(index: dict[str, set[str]], group: str, key: str) -> None:
    index.setdefault(group, set()).add(key)


def _remove_from(index: dict[str, set[str]], group: str, key: str) -> None:
    index[group].discard(key)
    if not index[group]:
        del index[group]
