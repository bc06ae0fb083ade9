"""Applies what Kubernetes shows of a pod to the pod's claim. This is how a claim becomes bound, and ends."""

from collections import defaultdict
from collections.abc import Set

from msgspec.structs import replace

from tonnage.api.events import Event
from tonnage.ledger import doubts, earmarks, gangs, reservations
from tonnage.ledger.bound_pods import AllocationProblem, recount
from tonnage.ledger.deletions import Deletions
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.node_resources import NodeResources
from tonnage.ledger.pricing import priced, reprice
from tonnage.ledger.state import WriterState
from tonnage.ledger.workload_sample import WorkloadSampler
from tonnage.model.claims import Claim, State
from tonnage.model.objects import Metadata, Pod
from tonnage.model.pod_info import PodInfo

# The fields of a claim that say nothing of its charge.
_METADATA = frozenset(
    ("leaving", "gang", "gang_size", "owners", "preemptible", "started", "eviction", "has_evicted")
)
_INIT_AGAIN = "its init containers are running again, so it is charged for them again"


class Pods:
    """Keeps the newest view of each pod that asks for devices, and changes claims as the views require."""

    def __init__(
        self,
        state: WriterState,
        deletions: Deletions,
        node_resources: NodeResources,
        sampler: WorkloadSampler,
    ) -> None:
        self._state = state
        self._deletions = deletions
        self._node_resources = node_resources
        self._sampler = sampler
        # By pod UID: what was last reported to be wrong with the pod's allocation.
        self.problems: dict[str, AllocationProblem] = {}
        # By node: the pods whose charge depends on which cards the node has.
        self._dependents: defaultdict[str, set[str]] = defaultdict(set)
        # By pod UID: the allocations of those dependents that were read while one of their cards was missing.
        self._unsized: dict[str, dict[str, str]] = {}

    def seen(self, pod: Pod, now: float) -> None:
        """Take in a view of a pod. Views may come late, twice or out of order."""
        state, uid = self._state, pod.metadata.uid
        if pod.metadata.deletion_timestamp is not None:
            earmarks.report_eviction(state, pod.metadata)
        if pod.ended:
            self._deletions.pod_ended(uid, pod.spec.node_name, now)
        elif uid not in state.gone:
            self._deletions.pod_exists(uid)
        before = state.pods.get(uid)
        if not _is_known_gone(state, uid) and not _is_outdated(pod, before):
            self._apply_view(pod, before, now)
        # A claim carries its pod's CPU and memory itself.
        self._node_resources.pod_seen(pod, counts=uid not in state.accounts.claims and uid not in state.gone)

    def deleted(self, pod: Pod, now: float) -> None:
        """Take in a pod's deletion. If its containers may still be running, its charge goes on."""
        meta = pod.metadata
        known = self._state.pods.get(meta.uid)
        # A lock or a request can pair a live pod's UID with a name that does not exist.
        if known is None or (known.namespace, known.name) == (meta.namespace, meta.name):
            earmarks.report_eviction(self._state, meta)
            # A watch shows the pod as it last was. If it had no node, no kubelet has heard of it.
            ended = pod.ended or (pod.spec.containers is not None and not pod.spec.node_name)
            if ended:
                self._deletions.pod_ended(meta.uid, pod.spec.node_name, now)
            elif meta.uid not in self._deletions:
                self._deleted_by_force(meta.uid, known, now)
            self._forget(meta.uid, "the pod was deleted", seen_to_end=ended)
        self._node_resources.pod_gone(meta.uid)

    def missing_from(self, present: Set[str], version: int) -> list[Metadata]:
        """Return the known pods that a list at `version`, of the UIDs `present`, proves to be deleted."""
        # A pod that a settling patch showed after the list was taken is not missing from the list.
        return [
            Metadata(pod.name, pod.namespace, uid)
            for uid, pod in self._state.pods.items()
            if uid not in present and pod.version <= version
        ]

    def unwritable(self, uid: str, version: int) -> None:
        """Settle a pod that is too large for any write, since no Binding or move at `version` can land."""
        state = self._state
        if (pod := state.pods.get(uid)) is None or pod.version != version:
            return
        claim = state.accounts.claims.get(uid)
        if claim is not None and claim.state is State.BINDING and claim.version <= version:
            state.drop_claim(uid, Cause.BINDING_FAILED, "the pod is too large to be bound")
        elif uid in state.move_deadlines:
            self._seen_on_node(pod)
        doubts.end(state, uid)

    def cards_changed(self, node: str, *, resized: bool) -> None:
        """Work out again the charges that depend on a node's cards.

        `resized` says that a card came, went, or changed its model or memory, on which every price depends.
        """
        state, dependents = self._state, sorted(self._dependents.get(node, ()))
        for uid in dependents:
            self._seen_on_node(state.pods[uid])
        for claim in state.claims_on(node) if resized else ():
            if claim.state is not State.BOUND or claim.uid not in state.pods:
                reprice(state, [claim])
            elif claim.uid not in dependents:
                self._seen_on_node(state.pods[claim.uid], unchanged=True)
        doubts.cards_changed(state, node)

    def _apply_view(self, pod: Pod, before: PodInfo | None, now: float) -> None:
        """Apply a view of a pod that is newer than any so far."""
        state, view = self._state, self._state.adapter.read_pod(pod)
        if not view.asks and view.uid not in state.accounts.claims:
            return
        if view.ended:
            self._forget(view.uid, "the pod has ended", seen_to_end=True)
            return
        # A kubelet that has begun to stop the pod does not start again with a shorter grace period.
        if before is not None and before.grace_seconds > view.grace_seconds:
            view = replace(view, grace_seconds=before.grace_seconds)
        state.pods[view.uid] = view
        if before is None:
            self._sampler.offer(pod, view)
        if not view.node:
            self._seen_unbound(view, now)
        elif view.asks:
            same = before is not None and before.allocations == view.allocations and before.asks == view.asks
            self._seen_on_node(view, unchanged=same)
        else:
            self._forget(view.uid, "the pod asks for no device")
        doubts.end(state, view.uid)

    def _seen_unbound(self, pod: PodInfo, now: float) -> None:
        """Take a binding claim back if the pod has changed without being bound, so that the Binding fails."""
        state = self._state
        claim = state.accounts.claims.get(pod.uid)
        if claim is None or claim.state is not State.BINDING or not _is_past_binding(pod, claim):
            return
        reservation = state.reservations[pod.uid]
        overdue = now >= reservation.deadline
        if overdue and not gangs.is_running(state, claim):
            why = "its Binding did not land, and no longer can"
            reservations.give_up(state, pod.uid, Cause.BINDING_FAILED, why)
        else:
            # The sender is about to get a 409 and try again, or a gang needs the pod, so it keeps its cards.
            reservation.deadline = now + reservation.hold_seconds
            why = "the pod changed before its Binding landed"
            state.put_claim(replace(claim, state=State.HELD, version=0), Cause.BINDING_FAILED, why)

    def _seen_on_node(self, pod: PodInfo, *, unchanged: bool = False) -> None:
        """Give a pod that is on a node its bound claim, whatever claim it had.

        `unchanged` says that the pod's asks and allocation are as they were in the view before.
        """
        state = self._state
        earlier = state.accounts.claims.get(pod.uid)
        claim, problem = self._recount(pod, earlier, unchanged=unchanged)
        if (
            earlier
            and earlier.gang
            and (reservation := state.reservations.get(pod.uid))
            and not reservation.gang_started
        ):
            self._mark_gang_started(earlier)
        state.forget_requests(pod.uid)
        if earlier is None or earlier.state in (State.HELD, State.BINDING):
            state.put_claim(claim, Cause.SEEN_ON_NODE, "the pod is on its node")
        elif earlier.state is State.MOVING:
            if claim.grants == earlier.target:
                state.put_claim(claim, Cause.MOVE_LANDED, "it has its new cards")
            else:
                state.put_claim(claim, Cause.MOVE_FAILED, "its move did not land")
        elif claim != earlier:
            self._update_bound_claim(pod, earlier, claim, problem)
        # With no cards to withhold, it is a pod of another device plugin, on a node that is not ours.
        self._report(pod, problem if claim.cards else None)

    def _recount(
        self, pod: PodInfo, earlier: Claim | None, *, unchanged: bool
    ) -> tuple[Claim, AllocationProblem | None]:
        """Return a bound pod's priced claim and its problem, and note whether the claim depends on cards."""
        state = self._state
        # The first view after a takeover may show an earlier writer's move, which is no edit. Nor is it one
        # when the same allocation comes to more, now that its card is there to size it by.
        if earlier and (pod.uid in state.doubts or self._unsized.pop(pod.uid, None) == pod.allocations):
            earlier = replace(earlier, grants=())
        granted = earlier is not None and earlier.state is not State.HELD and bool(earlier.grants)
        was_bound = granted and earlier is not None and earlier.state is State.BOUND
        as_before = unchanged and was_bound and pod.uid not in self.problems
        claim, problem = recount(state, pod, earlier, as_before=as_before)
        cards = state.accounts.cards(pod.node)
        if not granted and any(grant.card not in cards for grant in claim.grants):
            self._unsized[pod.uid] = pod.allocations
        self._set_dependent(pod, claim.withheld or pod.uid in self._unsized)
        return priced(state, claim), problem

    def _update_bound_claim(
        self, pod: PodInfo, earlier: Claim, claim: Claim, problem: AllocationProblem | None
    ) -> None:
        """Replace one bound claim by another, with the cause and message that the difference calls for."""
        state = self._state
        changed = {name for name in Claim.__struct_fields__ if getattr(claim, name) != getattr(earlier, name)}
        if claim.shrunk and not earlier.shrunk:
            state.put_claim(claim, Cause.INIT_FINISHED, "its init containers have finished")
        elif earlier.shrunk and not pod.shrunk:
            state.put_claim(claim, Cause.RECOUNTED, _INIT_AGAIN)
            state.outcome.events.append(_pod_event("pod.reinitializing", pod, _INIT_AGAIN))
        elif changed <= _METADATA:
            state.put_claim(claim, Cause.METADATA_CHANGED)
        elif changed - _METADATA == {"host"}:
            state.put_claim(claim, Cause.RECOUNTED, "its CPU or memory was resized")
        else:
            why = problem.message if problem else "it is charged as its annotation now states"
            state.put_claim(claim, Cause.RECOUNTED, why)

    def _mark_gang_started(self, seat: Claim) -> None:
        """Let the rest of a gang commit now that this seat's pod is bound, even if it ends before they do."""
        roll = self._state.accounts.gangs.of(seat)
        for uid in (*roll.held, *roll.binding):
            if (reservation := self._state.reservations.get(uid)) is not None:
                reservation.gang_started = True

    def _deleted_by_force(self, uid: str, last_seen: PodInfo | None, now: float) -> None:
        """Hand `deletions` every claim under which a pod that vanished may have been running."""
        state = self._state
        claims = doubts.claims_of(state, uid)
        doubts.end(state, uid)
        if (claim := state.accounts.claims.get(uid)) and claim.state is not State.HELD:
            claims.insert(0, claim)
        self._deletions.pod_vanished(uid, last_seen, claims, now)

    def _forget(self, uid: str, why: str, *, seen_to_end: bool = False) -> None:
        """Drop all that is known of a pod, and its claim unless `deletions` has taken that over."""
        state = self._state
        if (last := state.pods.pop(uid, None)) is not None:
            self._set_dependent(last, False)
        self.problems.pop(uid, None)
        self._unsized.pop(uid, None)
        state.gone[uid] = seen_to_end or state.gone.get(uid, False)
        if uid not in self._deletions:
            state.drop_claim(uid, Cause.POD_ENDED, why)
        doubts.end(state, uid)

    def _set_dependent(self, pod: PodInfo, depends: bool) -> None:
        if depends:
            self._dependents[pod.node].add(pod.uid)
        elif pod.node in self._dependents:
            self._dependents[pod.node].discard(pod.uid)
            if not self._dependents[pod.node]:
                del self._dependents[pod.node]

    def _report(self, pod: PodInfo, problem: AllocationProblem | None) -> None:
        """Tell of a pod's problem once, for as long as the problem lasts."""
        if problem is None:
            self.problems.pop(pod.uid, None)
        elif self.problems.get(pod.uid) != problem:
            self.problems[pod.uid] = problem
            self._state.outcome.events.append(_pod_event("pod.invalid", pod, problem.message))


def _is_known_gone(state: WriterState, uid: str) -> bool:
    """Return whether the pod has ended or was deleted, so that a late view of it must not bring it back."""
    return uid in state.gone


def _is_outdated(pod: Pod, newest: PodInfo | None) -> bool:
    """Return whether a view is no newer than one already seen, as when a patch's reply overtook the watch."""
    return newest is not None and newest.version >= pod.metadata.version


def _is_past_binding(pod: PodInfo, claim: Claim) -> bool:
    """Return whether the pod is newer than any version that its Binding may carry, so that none can land."""
    return pod.version > claim.version


def _pod_event(event: str, pod: PodInfo, message: str) -> Event:
    return Event(event, message, namespace=pod.namespace, pod=pod.name, uid=pod.uid, node=pod.node)
