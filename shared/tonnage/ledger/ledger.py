"""The ledger: a synchronous state machine that is handed each command, and the time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf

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
from tonnage.ledger import doubts, earmarks, gangs, moves, pricing, reservations
from tonnage.ledger.adapter import Adapter
from tonnage.ledger.bound_pods import AllocationProblem
from tonnage.ledger.deletions import Deletions
from tonnage.ledger.excess import Excess
from tonnage.ledger.failures import Failures
from tonnage.ledger.lifecycle import Transition
from tonnage.ledger.member_fitter import Fitted
from tonnage.ledger.node_resources import NodeResources
from tonnage.ledger.nodes import Nodes
from tonnage.ledger.observations import (
    Divide,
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
from tonnage.ledger.queues import QueueRules, Queues
from tonnage.ledger.quotas import Quotas, StoredQuota
from tonnage.ledger.recovery import Recovery
from tonnage.ledger.state import Outcome, WriterState
from tonnage.ledger.succeeded import SucceededMembers
from tonnage.ledger.workload_sample import WorkloadSampler
from tonnage.model.claims import Claim, State
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata, Node, Pod, ResourceQuota
from tonnage.model.pod_info import PodInfo
from tonnage.model.queue import Namespace, Queue, QueueMetadata
from tonnage.vendors.registry import Vendors

_NO_REPLY = Reply()


class Result(Struct, frozen=True):
    """All that one command did: the reply to send, the changes to journal, and the events to publish."""

    reply: Reply
    changes: list[Change]
    events: list[Event]
    unlisted: list[Transition] = []  # changes to claims that `lifecycle.TABLE` does not allow; each is a bug


class Ledger:
    """The one authority on who holds which cards and quota.

    A command is a request from another service, or an observation of Kubernetes. The ledger does no I/O and
    reads no clock, so the same commands at the same times always give the same results.
    """

    def __init__(
        self, vendors: Vendors, adapter: Adapter, settle_after: float, queues: QueueRules | None = None
    ) -> None:
        """`settle_after` is how many seconds a Binding or a move has before `overdue` lists its pod.

        With `queues`, the accounts start with a tree. Replicas get that from their first snapshot.
        """
        self._state = state = WriterState(vendors, adapter, settle_after)
        self.queues = Queues(state, queues) if queues else None
        self.vendors = vendors
        self.accounts = state.accounts
        self.deletions = Deletions(state)
        self.failures = Failures(state)
        self._excess = Excess(state)
        self._recovery = Recovery(state)
        self._sampler = WorkloadSampler(state)
        self._node_resources = NodeResources(state)
        self._succeeded = SucceededMembers(state)
        self._quotas = Quotas(state)
        self._pods = Pods(state, self.deletions, self._node_resources, self._sampler)
        self._nodes = Nodes(state, self._pods, self._node_resources, self._quotas)
        # By namespace, then by name.
        self.quotas: Mapping[str, Mapping[str, StoredQuota]] = self._quotas.stored
        # By pod UID.
        self.allocation_problems: Mapping[str, AllocationProblem] = self._pods.problems

    def apply(
        self,
        command: Request | Observation,
        now: float,
        rehearsed: Mapping[str, Fitted] | None = None,
        protected_since: float = inf,
        unix_time: float = 0,
    ) -> Result:
        """Apply one command, and return all that it did.

        A request that makes no sense raises `Invalid`, before anything has changed. `rehearsed` is what
        `rehearse` gave for a large `ReserveGang`, by UID. A pod that started after the Unix time
        `protected_since` is too young to be evicted. Queues have minimum runtimes of their own, and past use,
        for which they need `unix_time`.
        """
        self._state.protected_since, self._state.unix_time = protected_since, unix_time
        outcome = self._state.outcome = Outcome(loading=isinstance(command, TakeoverPage))
        ends_takeover = isinstance(command, RestoreHolds)

        # 1. Carry out the command itself.
        if isinstance(command, Request):
            reply = self._answer(command, now, rehearsed)
        else:
            reply = _NO_REPLY
            self._observe(command, now)

        # 2. Give earmarks what their victims have just freed, before phase 3 or a later command can grant it.
        earmarks.follow_victims(self._state, now)

        # 3. Restore the seats and earmarks that a takeover found, or retry those that a pod in doubt blocked.
        if ends_takeover or outcome.doubt_ended:
            self._recovery.restore(now)

        # 4. Report failed cards and exceeded limits. Until a takeover's lists are complete, it is not known
        #    which pods a failure affects.
        if ends_takeover:
            self.failures.report(self.accounts.nodes)
        elif not outcome.loading:
            self.failures.report(outcome.nodes)
        self._excess.report(outcome.nodes, outcome.namespaces)

        # 5. Keep the queues in step with the fleet and with their objects.
        if self.queues:
            self.queues.follow_changes()

        return Result(reply, outcome.changes, outcome.events, outcome.unlisted)

    def rehearse(self, request: ReserveGang) -> Iterator[Fitted | None]:
        """Fit a large gang's members one by one, without changing anything, for `apply` to use later."""
        self._check_vendors(request)
        return gangs.rehearse(self._state, request)

    def observations_in(self, listed: Relisted) -> Iterator[Seen | Gone]:
        """Yield what a fresh list proves, as small commands, in the order in which to apply them.

        What is there comes before what is missing, so that in between too much is charged and limited, never
        too little.
        """
        yield from map(Seen, listed.items)
        metas = [item.metadata for item in listed.items]
        if listed.kind is Pod:
            present = {meta.uid for meta in metas}
            for meta in self._pods.missing_from(present, listed.version):
                yield Gone(Pod(meta))
            for meta in self._succeeded.missing_from(present, listed.version):
                yield Gone(Pod(meta))
            for uid in sorted(self._node_resources.counted_pods() - present):
                yield Gone(Pod(Metadata(uid=uid)))
        elif listed.kind is Node:
            for name in sorted(self._state.node_names - {meta.name for meta in metas}):
                yield Gone(Node(Metadata(name)))
        elif listed.kind is Queue:
            for name in sorted(self._queues().tree.specs.keys() - {meta.name for meta in metas}):
                yield Gone(Queue(QueueMetadata(name)))
        elif listed.kind is Namespace:
            for name in sorted(self._queues().tree.namespaces.keys() - {meta.name for meta in metas}):
                yield Gone(Namespace(Metadata(name)))
        else:
            listed_names = {(meta.namespace, meta.name) for meta in metas}
            for namespace, name in sorted(self._quotas.names() - listed_names):
                yield Gone(ResourceQuota(Metadata(name, namespace)))

    @property
    def repricing(self) -> bool:
        """Whether `Reprice` has work to do."""
        return bool(self._state.unpriced)

    def overdue(self, now: float) -> list[Metadata]:
        """Return the pods to settle: a Binding or a move may still change each, and its time is up."""
        state = self._state
        late = (uid for uid, reservation in state.reservations.items() if reservation.deadline <= now)
        # A claim has the name that its request gave, and a patch under a wrong name would settle nothing.
        pods: list[Claim | PodInfo] = [
            state.pods.get(claim.uid) or claim
            for claim in map(state.accounts.claims.__getitem__, late)
            if claim.state is State.BINDING
        ]
        pods += [state.pods[uid] for uid in state.doubts]
        pods += [state.pods[uid] for uid, deadline in state.move_deadlines.items() if deadline <= now]
        return [Metadata(pod.name, pod.namespace, pod.uid) for pod in pods]

    def exceeded(self) -> dict[str, int]:
        """Return how many cards, and how many quota limits, pods hold more of than there is."""
        return self._excess.counts()

    def pod_infos(self) -> Iterable[PodInfo]:
        """Return the newest view of every live pod that asks for devices."""
        return self._state.pods.values()

    def pod_info(self, uid: str) -> PodInfo | None:
        """Return the newest view of a pod, or None unless the pod is live and asks for devices."""
        return self._state.pods.get(uid)

    def knows_gone(self, uid: str) -> bool:
        """Return whether the pod is known to have ended or been deleted."""
        return uid in self._state.gone

    def saw_end(self, uid: str) -> bool:
        """Return whether the pod was seen to end, unlike one that only vanished and may still be running."""
        return self._state.gone.get(uid, False)

    def _queues(self) -> Queues:
        if self.queues is None:
            raise Invalid("queues are off")
        return self.queues

    def _check_vendors(self, request: Request) -> None:
        for part in _parts_with_demands(request):
            for ask in part.demand.asks:
                if ask.vendor not in self.vendors:
                    raise Invalid(f"unknown vendor {quoted(ask.vendor)}")

    def _answer(self, request: Request, now: float, rehearsed: Mapping[str, Fitted] | None) -> Reply:
        self._check_vendors(request)
        if (
            self.queues
            and self.queues.shares.is_stale
            and isinstance(request, Earmark | ReserveGang)
            and request.victims
        ):
            self.queues.divide()
        match request:
            case Reserve():
                return reservations.reserve(self._state, request, now)
            case Commit():
                return reservations.commit(self._state, request, now)
            case Release():
                return reservations.release(self._state, request, now)
            case Move():
                return moves.move(self._state, request, now)
            case Check():
                return reservations.check_quota(self._state, request)
            case ReserveGang():
                return gangs.reserve_gang(self._state, request, now, rehearsed)
            case ReleaseGang():
                return gangs.release_gang(self._state, request)
            case Earmark():
                return earmarks.earmark(self._state, request, now)

    def _observe(self, observation: Observation, now: float) -> None:
        match observation:
            case Seen(item):
                self._seen(item, now)
            case Gone(item):
                self._gone(item, now)
            case TakeoverPage(items):
                self._load(items, now)
            case RestoreHolds():
                self._sampler.flush()
                if self.queues:
                    self.queues.divide()
                self._recovery.lists_complete(observation)
            case PodInDoubt(uid, node):
                doubts.begin(self._state, uid, node)
            case PodUnwritable(uid, version):
                self._pods.unwritable(uid, version)
            case Expire():
                reservations.expire_holds(self._state, now)
                self.deletions.expire(now)
            case Reprice():
                pricing.continue_repricing(self._state)
            case Divide():
                self._queues().divide()

    def _load(self, items: Sequence[WatchedObject], now: float) -> None:
        for item in items:
            self._seen(item, now)
            if isinstance(item, Pod):
                self._recovery.pod_loaded(item)

    def _seen(self, item: WatchedObject, now: float) -> None:
        match item:
            case Pod():
                # In this order, so that no replica sees the gang without the member.
                self._succeeded.seen(item)
                self._pods.seen(item, now)
                if self.queues:
                    self.queues.shares.demand.pod_seen(item)
            case Node():
                node = self._state.adapter.read_node(item)
                self._nodes.seen(node)
                self.deletions.node_seen(node, now)
            case ResourceQuota():
                self._quotas.seen(item)
            case Queue():
                self._queues().queue_seen(item)
            case Namespace():
                self._queues().tree.namespace_seen(item.metadata.name, item.metadata.labels)

    def _gone(self, item: WatchedObject, now: float) -> None:
        match item:
            case Pod():
                self._succeeded.deleted(item.metadata)
                self._pods.deleted(item, now)
                if self.queues:
                    self.queues.shares.demand.review([item.metadata.uid])
            case Node():
                self._nodes.gone(item.metadata.name)
                self.deletions.node_gone(item.metadata.name)
            case ResourceQuota():
                self._quotas.gone(item.metadata.namespace, item.metadata.name)
            case Queue():
                self._queues().tree.queue_gone(item.metadata.name)
            case Namespace():
                self._queues().tree.namespace_seen(item.metadata.name, None)


def _parts_with_demands(request: Request) -> Sequence[Reserve | Check]:
    if isinstance(request, Reserve | Check):
        return (request,)
    if isinstance(request, Earmark):
        return (request.reservation,)
    return request.members if isinstance(request, ReserveGang) else ()
