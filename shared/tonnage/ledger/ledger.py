"""The ledger: a synchronous state machine that is handed each command, and the time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from tonnage.accounts.changes import Change
from tonnage.api.accounting import (
    Check,
    Commit,
    Earmark,
    Move,
    Release,
    ReleaseGang,
    Reply,
    Request,
    Reserve,
    ReserveGang,
)
from tonnage.api.events import Event
from tonnage.ledger import earmarks, gangs, recovery, reservations
from tonnage.ledger.adapter import Adapter
from tonnage.ledger.bound_pods import AllocationProblem
from tonnage.ledger.deletions import Deletions
from tonnage.ledger.excess import Excess
from tonnage.ledger.failures import Failures
from tonnage.ledger.gangs import Rehearsed
from tonnage.ledger.moves import move
from tonnage.ledger.node_resources import Hosts
from tonnage.ledger.nodes import Nodes
from tonnage.ledger.observations import (
    Expire,
    Gone,
    Observation,
    PodInDoubt,
    PodUnwritable,
    Relisted,
    Reprice,
    RestoreHolds,
    Seen,
    TakeoverPage,
    WatchedObject,
)
from tonnage.ledger.pods import Pods
from tonnage.ledger.quotas import Quotas, StoredQuota
from tonnage.ledger.state import Outcome, WriterState
from tonnage.model.claims import Claim, State
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata, Node, Pod, ResourceQuota
from tonnage.model.pod_info import PodInfo
from tonnage.vendors.registry import Vendors

_DONE = Reply()


class Result(Struct, frozen=True):
    reply: Reply
    changes: list[Change]
    events: list[Event]


class Ledger:
    def __init__(self, vendors: Vendors, adapter: Adapter, settle_after: float) -> None:
        self._state = state = WriterState(vendors, adapter, settle_after)
        self.deletions = Deletions(state)
        self.failures = Failures(state)
        self._pods = Pods(state, self.deletions)
        self._hosts = Hosts(state)
        self._quotas = Quotas(state)
        self._nodes = Nodes(state, self._pods, self._hosts, self._quotas)
        self._excess = Excess(state)
        self.accounts = state.accounts
        self.vendors = vendors
        self.allocation_problems: Mapping[str, AllocationProblem] = self._pods.problems
        # By namespace, then by name.
        self.quotas: Mapping[str, Mapping[str, StoredQuota]] = self._quotas.stored

    def apply(
        self, command: Request | Observation, now: float, rehearsed: Mapping[str, Rehearsed] | None = None
    ) -> Result:
        """Raises `Invalid`, before it changes anything, for a request that makes no sense."""
        outcome = self._state.outcome = Outcome()
        reply = _DONE
        if isinstance(command, Request):
            reply = self._answer(command, now, rehearsed)
        else:
            doubts = len(self._state.doubts)
            self._learn(command, now)
            if len(self._state.doubts) < doubts and self._state.resumed:
                earmarks.follow_victims(self._state, outcome.changes, now)
                recovery.hold_again(self._state, now)
        earmarks.follow_victims(self._state, outcome.changes, now)
        if outcome.nodes or outcome.namespaces:
            # While a takeover's lists are loading, it is not yet known which pods a failure affects.
            self.failures.report(() if outcome.quiet else outcome.nodes)
            self._excess.report()
        return Result(reply, outcome.changes, outcome.events)

    def rehearse(self, request: ReserveGang) -> Iterator[tuple[str, Rehearsed]]:
        """Fits the members one by one, for `apply` to use. It changes nothing."""
        self._check_vendors(request)
        return gangs.rehearse(self._state, request)

    def observations_in(self, listed: Relisted) -> Iterator[Seen | Gone]:
        """What a fresh list proves, as small commands. Apply each before taking the next.

        What is there comes before what is missing, so that in between too much is charged and limited, never
        too little.
        """
        yield from map(Seen, listed.items)
        metas = [item.metadata for item in listed.items]
        if listed.kind is Pod:
            present = {meta.uid for meta in metas}
            yield from (Gone(Pod(meta)) for meta in self._pods.missing_from(present, listed.version))
            yield from (Gone(Pod(Metadata(uid=uid))) for uid in sorted(self._hosts.known() - present))
        elif listed.kind is Node:
            for name in sorted(self._state.nodes - {meta.name for meta in metas}):
                yield Gone(Node(Metadata(name)))
        else:
            for namespace, name in sorted(self._quotas.known() - {(m.namespace, m.name) for m in metas}):
                yield Gone(ResourceQuota(Metadata(name, namespace)))

    @property
    def repricing(self) -> bool:
        """Whether `Reprice` has work to do."""
        return bool(self._state.unpriced)

    def overdue(self, now: float) -> list[Metadata]:
        """The pods that a Binding or a move might still change, and that nobody is waiting to hear about."""
        state = self._state
        claims = [state.accounts.claims[uid] for uid, terms in state.terms.items() if terms.deadline <= now]
        # A claim has the name that its request gave, and a patch under a wrong name would settle nothing.
        pods: list[Claim | PodInfo] = [
            state.pods.get(claim.uid) or claim for claim in claims if claim.state is State.BINDING
        ]
        pods += [
            state.pods[uid]
            for uid in (*state.doubts, *(uid for uid, due in state.moves.items() if due <= now))
        ]
        return [Metadata(pod.name, pod.namespace, pod.uid) for pod in pods]

    def exceeded(self) -> dict[str, int]:
        """How many cards, and how many quota limits, pods hold more of than there is."""
        return self._excess.counts()

    def pod_infos(self) -> Iterable[PodInfo]:
        return self._state.pods.values()

    def pod_info(self, uid: str) -> PodInfo | None:
        return self._state.pods.get(uid)

    def knows_gone(self, uid: str) -> bool:
        return uid in self._state.gone

    def saw_end(self, uid: str) -> bool:
        return self._state.gone.get(uid, False)

    def _check_vendors(self, request: Request) -> None:
        for asking in _asking(request):
            for ask in asking.demand.asks:
                if ask.vendor not in self._state.vendors:
                    raise Invalid(f"unknown vendor {quoted(ask.vendor)}")

    def _answer(self, request: Request, now: float, rehearsed: Mapping[str, Rehearsed] | None) -> Reply:
        self._check_vendors(request)
        match request:
            case Reserve():
                return reservations.reserve(self._state, request, now)
            case Commit():
                return reservations.commit(self._state, request, now)
            case Release():
                return reservations.release(self._state, request, now)
            case Move():
                return move(self._state, request, now)
            case Check():
                return reservations.check(self._state, request)
            case ReserveGang():
                return gangs.reserve_gang(self._state, request, now, rehearsed)
            case ReleaseGang():
                return gangs.release_gang(self._state, request)
            case Earmark():
                return earmarks.earmark(self._state, request, now)

    def _learn(self, evidence: Observation, now: float) -> None:
        match evidence:
            case Seen(item):
                self._seen(item, now)
            case Gone(item):
                self._gone(item, now)
            case TakeoverPage(items):
                self._state.outcome.quiet = True
                for item in items:
                    self._seen(item, now)
                    if isinstance(item, Pod):
                        recovery.read_notes(self._state, item)
            case RestoreHolds():
                self._pods.sampler.flush()
                recovery.resume(self._state, evidence, now)
                self.failures.report(self.accounts.nodes)
            case PodInDoubt(uid, node):
                self._pods.doubt(uid, node)
            case PodUnwritable(uid, version):
                self._pods.unwritable(uid, version)
            case Expire():
                reservations.expire(self._state, now)
                self.deletions.expire(now)
            case Reprice() if self.repricing:
                self._state.price_some(next(iter(self._state.unpriced)))

    def _seen(self, item: WatchedObject, now: float) -> None:
        match item:
            case Pod():
                self._pods.seen(item, now)
                self._hosts.pod_seen(item)
            case Node():
                node = self._state.adapter.read_node(item)
                self._nodes.seen(node)
                self.deletions.node_seen(node, now)
            case ResourceQuota():
                self._quotas.seen(item)

    def _gone(self, item: WatchedObject, now: float) -> None:
        match item:
            case Pod():
                self._pods.deleted(item, now)
                self._hosts.pod_gone(item.metadata.uid)
            case Node():
                self._nodes.gone(item.metadata.name)
                self.deletions.node_gone(item.metadata.name)
            case ResourceQuota():
                self._quotas.gone(item.metadata.namespace, item.metadata.name)


def _asking(request: Request) -> Sequence[Reserve | Check]:
    if isinstance(request, Reserve | Check):
        return (request,)
    if isinstance(request, Earmark):
        return (request.reservation,)
    return request.members if isinstance(request, ReserveGang) else ()
