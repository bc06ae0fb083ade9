"""The writer's working state: the books, what it has seen of pods, and what the current command did."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from tonnage.accounts import gang_domain
from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import Change, ClaimChange
from tonnage.accounts.charging import priced
from tonnage.api.accounting import Earmark, Reserve
from tonnage.api.events import Event
from tonnage.ledger.adapter import Adapter
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.pod_info import PodInfo
from tonnage.model.scopes import Traits
from tonnage.vendors.registry import Vendors

# A request about a pod that was forgotten costs a hold that expires, or one settling patch.
_REMEMBERED = 65_536
# A claim may count under 64 limits, so this many take some milliseconds.
_PRICED_AT_ONCE = 32


@dataclass(slots=True)
class Reservation:
    """How a claim that is not yet bound came about, and when it is looked at again."""

    demand: Demand
    attempt: str
    hold_seconds: float
    # When a hold expires, or when a Binding's outcome is overdue.
    deadline: float
    # What `attempt` replaced, in case it is undone.
    replaced: "tuple[Claim, Reservation] | None" = None
    # A member of its gang has been bound, even if that has since ended.
    started: bool = False
    # The traits under which its Binding was allowed. The Binding records them, so they hold from then on.
    committed: Traits = ()

    @classmethod
    def of(cls, request: Reserve, now: float) -> "Reservation":
        return cls(request.demand, request.attempt, request.hold_seconds, now + request.hold_seconds)


class Outcome(Struct):
    changes: list[Change] = []
    events: list[Event] = []
    # Where totals or limits moved, and so where an excess may have begun or ended.
    nodes: set[str] = set()
    namespaces: set[str] = set()
    quiet: bool = False  # claims get no events


class WriterState:
    def __init__(self, vendors: Vendors, adapter: Adapter, settle_after: float) -> None:
        self.adapter = adapter
        self.vendors = vendors
        self.settle_after = settle_after
        self.accounts = Accounts()
        self.terms: dict[str, Reservation] = {}
        # By pod UID: when the outcome of its move is overdue.
        self.moves: dict[str, float] = {}
        self.pods: dict[str, PodInfo] = {}
        # True for a pod that was seen to end; one that only vanished may still be known to its kubelet.
        self.gone: BoundedDict[str, bool] = BoundedDict(_REMEMBERED)
        self.cancelled: BoundedDict[str, None] = BoundedDict(_REMEMBERED)
        # By pod UID: the nodes to which an earlier writer may have let it be bound.
        self.doubts: dict[str, set[str]] = {}
        # By vendor: the pods in doubt that could land on any node. Until none is left, nothing is granted.
        self.unplaced: dict[str, set[str]] = {}
        # During a takeover: what the notes on unbound pods say that they held.
        self.seats: list[Reserve] = []
        self.earmarks: list[Earmark] = []
        self.resumed = False
        self.nodes: set[str] = set()  # all that exist, with cards or without
        # By node with cards. Only a gang's required domain is read from them.
        self.labels: dict[str, dict[str, str]] = {}
        # By namespace: the claims that are not yet priced under its present limits. It is granted nothing.
        self.unpriced: dict[str, list[str]] = {}
        # By claim of a pod that was deleted by force: the traits that the pod had.
        self.deleted: dict[str, Traits] = {}
        self._on_node: dict[str, set[str]] = {}
        self._in_namespace: dict[str, set[str]] = {}
        self.outcome = Outcome()

    def claims_on(self, node: str) -> list[Claim]:
        return [self.accounts.claims[uid] for uid in sorted(self._on_node.get(node, ()))]

    def traits(self, uid: str) -> Traits:
        """The pod's own outrank those that a request gave."""
        if uid in self.deleted:
            return self.deleted[uid]
        seen, terms = self.pods.get(uid) or self.pods.get(uid.partition("/")[0]), self.terms.get(uid)
        claim = self.accounts.claims.get(uid)
        if terms and claim and claim.state is State.BINDING and not (seen and seen.node):
            return terms.committed
        if seen:
            return seen.traits
        return terms.demand.traits if terms else ()

    def as_seen(self, request: Reserve) -> Reserve:
        seen = self.pods.get(request.uid)
        if seen is None or seen.traits == request.demand.traits:
            return request
        return replace(request, demand=replace(request.demand, traits=seen.traits))

    def astray(self, namespace: str, gang: Gang | None, nodes: Iterable[str]) -> bool:
        """Whether any node is outside the domain in which the gang has begun.

        A bind can come from a round that another scheduler has since replaced.
        """
        return gang_domain.leaves_domain(self.accounts, self.labels, namespace, gang, list(nodes))

    def priced(self, claim: Claim) -> Claim:
        if claim.namespace not in self.accounts.narrowed:
            return claim
        return priced(self.accounts, self.vendors.quota_charges, claim, self.traits(claim.uid))

    def price_again(self, claims: Iterable[Claim]) -> None:
        """After a change in which limits there are, or in which model a card is."""
        for claim in [claim for claim in claims if not claim.victims]:
            traits = self.traits(claim.uid)
            self.write(
                ClaimChange(claim.uid, priced(self.accounts, self.vendors.quota_charges, claim, traits))
            )

    def price_namespace_again(self, namespace: str) -> None:
        """Begins to. A large namespace takes several commands, so that none of them holds the writer long."""
        self.unpriced[namespace] = sorted(self._in_namespace.get(namespace, ()))
        self.price_some(namespace)

    def price_some(self, namespace: str) -> None:
        """Takes the next few claims, and puts the namespace behind any others that have claims left."""
        uids = self.unpriced.pop(namespace)
        some = [uids.pop() for _ in range(min(len(uids), _PRICED_AT_ONCE))]
        self.price_again(self.accounts.claims[uid] for uid in some if uid in self.accounts.claims)
        self.outcome.namespaces.add(namespace)
        if uids:
            self.unpriced[namespace] = uids

    def write(self, change: Change) -> None:
        undo = self.accounts.apply(change)
        if undo == change:
            return
        self.outcome.changes.append(change)
        if isinstance(undo, ClaimChange) and isinstance(change, ClaimChange):
            for claim, index in ((undo.claim, _leave), (change.claim, _join)):
                if claim is not None:
                    self.outcome.nodes.add(claim.node)
                    self.outcome.namespaces.add(claim.namespace)
                    index(self._on_node, claim.node, claim.uid)
                    index(self._in_namespace, claim.namespace, claim.uid)

    def put(self, claim: Claim, message: str, what: str = "") -> None:
        if claim != self.accounts.claims.get(claim.uid):
            self.write(ClaimChange(claim.uid, claim))
            if not self.outcome.quiet:
                self.outcome.events.append(claim_event(what or claim.state, claim, message))

    def drop(self, uid: str, message: str) -> None:
        self.terms.pop(uid, None)
        self.moves.pop(uid, None)
        if (claim := self.accounts.claims.get(uid)) is not None:
            self.write(ClaimChange(uid, None))
            self.outcome.events.append(claim_event("released", claim, message))


def claim_event(what: str, claim: Claim, message: str) -> Event:
    return Event(
        f"claim.{what}",
        message,
        namespace=claim.namespace,
        pod=claim.name,
        uid=claim.uid,
        node=claim.node,
        cards=claim.cards,
        quota=claim.quota,
    )


def _join(groups: dict[str, set[str]], group: str, uid: str) -> None:
    groups.setdefault(group, set()).add(uid)


def _leave(groups: dict[str, set[str]], group: str, uid: str) -> None:
    groups[group].discard(uid)
    if not groups[group]:
        del groups[group]
