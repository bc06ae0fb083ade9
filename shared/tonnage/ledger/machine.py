"""The ledger: a synchronous state machine that is handed each command, and the time."""

from collections.abc import Iterable, Sequence
from typing import cast

from msgspec import Struct

from tonnage.ledger import earmarks, gangs, notes, requests
from tonnage.ledger.books import Change, Claim, State
from tonnage.ledger.capacity import Nodes, Quotas
from tonnage.ledger.commands import (
    Check,
    Commit,
    Doubt,
    Earmark,
    Evidence,
    Expire,
    Gone,
    Loaded,
    Move,
    Observed,
    Release,
    ReleaseGang,
    Relisted,
    Reply,
    Request,
    Reserve,
    ReserveGang,
    Resume,
    Seen,
)
from tonnage.ledger.desk import Desk, Outcome
from tonnage.ledger.events import Event
from tonnage.ledger.hosts import Hosts
from tonnage.ledger.locks import Lock
from tonnage.ledger.moves import move
from tonnage.ledger.pods import Pods
from tonnage.ledger.sighting import Sighting
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata, Node, Pod, ResourceQuota
from tonnage.vendors.registry import Vendors

_DONE = Reply()


class Result(Struct, frozen=True):
    reply: Reply
    changes: list[Change]
    events: list[Event]


class Ledger:
    def __init__(self, vendors: Vendors, settle_after: float) -> None:
        self._desk = desk = Desk(vendors, settle_after)
        self._pods = Pods(desk)
        self._hosts = Hosts(desk)
        self._nodes = Nodes(desk, self._hosts, self._pods.cards_changed)
        self._quotas = Quotas(desk)
        self.books = desk.books

    def apply(self, command: Request | Evidence, now: float) -> Result:
        """Raises `Invalid`, before it changes anything, for a request that makes no sense."""
        outcome = self._desk.outcome = Outcome()
        reply = _DONE
        if isinstance(command, Request):
            reply = self._answer(command, now)
        else:
            doubts = len(self._desk.doubts)
            self._learn(command, now)
            if len(self._desk.doubts) < doubts and self._desk.resumed:
                earmarks.follow_victims(self._desk, outcome.changes, now)
                notes.hold_again(self._desk, now)
        earmarks.follow_victims(self._desk, outcome.changes, now)
        if outcome.nodes or outcome.namespaces:
            self._report_excess(outcome)
        return Result(reply, outcome.changes, outcome.events)

    def overdue(self, now: float) -> list[Metadata]:
        """The pods that a Binding or a move might still change, and that nobody is waiting to hear about."""
        desk = self._desk
        claims = [desk.books.claims[uid] for uid, terms in desk.terms.items() if terms.deadline <= now]
        # A claim has the name that its request gave, and a patch under a wrong name would settle nothing.
        pods: list[Claim | Sighting] = [
            desk.pods.get(claim.uid) or claim for claim in claims if claim.state is State.BINDING
        ]
        pods += [
            desk.pods[uid] for uid in (*desk.doubts, *(uid for uid, due in desk.moves.items() if due <= now))
        ]
        return [Metadata(pod.name, pod.namespace, pod.uid) for pod in pods]

    def named_by(self, locks: Iterable[tuple[str, Lock]]) -> list[tuple[str, Sighting]]:
        """Each node, with each device pod that one of its locks names."""
        named = {(pod.namespace, pod.name): pod for pod in self._desk.pods.values()}
        found = ((node, pod) for node, lock in locks if (pod := named.get((lock.namespace, lock.name))))
        return list({(node, pod.uid): (node, pod) for node, pod in found}.values())

    def bindable_without_lock(self) -> list[Sighting]:
        pending = (pod for pod in self._desk.pods.values() if pod.scheduler and not pod.node)
        return [pod for pod in pending if not self._desk.vendors.locks(pod.asks)]

    def exceeded(self) -> dict[str, int]:
        """How many cards, and how many quota limits, pods hold more of than there is."""
        return {"card": self._nodes.exceeded, "quota": self._quotas.exceeded}

    def sightings(self) -> Iterable[Sighting]:
        return self._desk.pods.values()

    def sighting(self, uid: str) -> Sighting | None:
        return self._desk.pods.get(uid)

    def knows_gone(self, uid: str) -> bool:
        return uid in self._desk.gone

    def saw_end(self, uid: str) -> bool:
        return self._desk.gone.get(uid, False)

    def _report_excess(self, outcome: Outcome) -> None:
        """A pod in doubt is overcharged on purpose, so its accounts are judged once it is settled."""
        for uid, nodes in self._desk.doubts.items():
            if nodes:
                outcome.nodes -= nodes
                outcome.namespaces.discard(self._desk.pods[uid].namespace)
        for node in sorted(outcome.nodes):
            self._nodes.report_excess(node)
        for namespace in sorted(outcome.namespaces):
            self._quotas.report_excess(namespace)

    def _answer(self, request: Request, now: float) -> Reply:
        for asking in _asking(request):
            for ask in asking.demand.asks:
                if ask.vendor not in self._desk.vendors:
                    raise Invalid(f"unknown vendor {quoted(ask.vendor)}")
        match request:
            case Reserve():
                return requests.reserve(self._desk, request, now)
            case Commit():
                return requests.commit(self._desk, request, now)
            case Release():
                return requests.release(self._desk, request, now)
            case Move():
                return move(self._desk, request, now)
            case Check():
                return requests.check(self._desk, request)
            case ReserveGang():
                return gangs.reserve_gang(self._desk, request, now)
            case ReleaseGang():
                return gangs.release_gang(self._desk, request)
            case Earmark():
                return earmarks.earmark(self._desk, request, now)

    def _learn(self, evidence: Evidence, now: float) -> None:
        match evidence:
            case Seen(item):
                self._seen(item, now)
            case Gone(item):
                self._gone(item)
            case Relisted():
                self._relisted(evidence, now)
            case Loaded(items):
                self._desk.outcome.quiet = True
                for item in items:
                    self._seen(item, now)
                    if isinstance(item, Pod):
                        notes.read_notes(self._desk, item)
            case Resume():
                self._pods.sampler.flush()
                notes.resume(self._desk, evidence, now)
            case Doubt(uid, node):
                self._pods.doubt(uid, node)
            case Expire():
                requests.expire(self._desk, now)

    def _seen(self, item: Observed, now: float) -> None:
        match item:
            case Pod():
                self._pods.seen(item, now)
                self._hosts.pod_seen(item)
            case Node():
                self._nodes.seen(item)
            case ResourceQuota():
                self._quotas.seen(item)

    def _gone(self, item: Observed) -> None:
        match item:
            case Pod():
                self._pods.deleted(item)
                self._hosts.pod_gone(item.metadata.uid)
            case Node():
                self._nodes.gone(item.metadata.name)
            case ResourceQuota():
                self._quotas.gone(item.metadata.namespace, item.metadata.name)

    def _relisted(self, listed: Relisted, now: float) -> None:
        if listed.kind is Pod:
            self._pods.relisted(pods := cast(Sequence[Pod], listed.items), listed.version, now)
            self._hosts.pods_relisted(pods)
        elif listed.kind is Node:
            self._nodes.relisted(cast(Sequence[Node], listed.items))
        else:
            self._quotas.relisted(cast(Sequence[ResourceQuota], listed.items))


def _asking(request: Request) -> Sequence[Reserve | Check]:
    if isinstance(request, Reserve | Check):
        return (request,)
    if isinstance(request, Earmark):
        return (request.reservation,)
    return request.members if isinstance(request, ReserveGang) else ()
