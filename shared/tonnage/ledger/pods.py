"""What a view of a pod proves, and what that does to its claim."""

from collections import defaultdict
from collections.abc import Set

from msgspec.structs import replace

from tonnage.accounts.changes import ClaimChange
from tonnage.api.events import Event
from tonnage.ledger.bound_pods import AllocationProblem, recount, withhold
from tonnage.ledger.deletions import Deletions
from tonnage.ledger.reservations import give_up
from tonnage.ledger.state import WriterState
from tonnage.ledger.workload_sample import Sampler
from tonnage.model.claims import Claim, State
from tonnage.model.objects import Metadata, Pod
from tonnage.model.pod_info import PodInfo

_INIT_AGAIN = "its init containers are running again, so it is charged for them again"


class Pods:
    def __init__(self, state: WriterState, deletions: Deletions) -> None:
        self._state = state
        self._deletions = deletions
        self.sampler = Sampler(state)
        self.problems: dict[str, AllocationProblem] = {}
        # By node: the pods whose charge depends on what cards it has.
        self._depends: defaultdict[str, set[str]] = defaultdict(set)
        # By pod UID: the allocations of those among them that were read while a card was missing.
        self._unsized: dict[str, dict[str, str]] = {}

    def seen(self, pod: Pod, now: float) -> None:
        state, uid = self._state, pod.metadata.uid
        before = state.pods.get(uid)
        if pod.ended:
            self._deletions.pod_ended(uid, pod.spec.node_name, now)
        elif uid not in state.gone:
            self._deletions.pod_exists(uid)
        if uid in state.gone or (before is not None and before.version >= pod.metadata.version):
            return
        view = state.adapter.read_pod(pod)
        if not view.asks and uid not in state.accounts.claims:
            return
        if view.ended:
            self._forget(uid, "the pod has ended", seen_to_end=True)
            return
        # A kubelet that has begun to stop the pod does not start again with a shorter grace period.
        if before is not None and before.grace_seconds > view.grace_seconds:
            view = replace(view, grace_seconds=before.grace_seconds)
        state.pods[uid] = view
        if before is None:
            self.sampler.offer(pod, view)
        if view.node and view.asks:
            unchanged = before is not None and (before.allocations, before.asks) == (
                view.allocations,
                view.asks,
            )
            self._bound(view, unchanged=unchanged)
        elif view.node:
            self._forget(uid, "the pod asks for no device")
        else:
            self._unbound(view, now)
        if uid in state.doubts:
            self._end_doubt(uid)

    def deleted(self, pod: Pod, now: float) -> None:
        state, meta = self._state, pod.metadata
        known = state.pods.get(meta.uid)
        # A lock or a request can pair a live pod's UID with a name that does not exist.
        if known is not None and (known.namespace, known.name) != (meta.namespace, meta.name):
            return
        # A watch shows the pod as it last was. If it had no node, no kubelet has heard of it.
        ended = pod.ended or (pod.spec.containers is not None and not pod.spec.node_name)
        if ended:
            self._deletions.pod_ended(meta.uid, pod.spec.node_name, now)
        elif meta.uid not in self._deletions:
            doubts = [
                state.accounts.claims[_doubt_key(meta.uid, node)] for node in state.doubts.get(meta.uid, ())
            ]
            self._end_doubt(meta.uid)
            own = state.accounts.claims.get(meta.uid)
            claims = [own, *doubts] if own and own.state is not State.HELD else doubts
            self._deletions.pod_vanished(meta.uid, known, claims, now)
        self._forget(meta.uid, "the pod was deleted", seen_to_end=ended)

    def _forget(self, uid: str, why: str, *, seen_to_end: bool = False) -> None:
        state = self._state
        if (last := state.pods.pop(uid, None)) is not None:
            self._set_depends(last, False)
        self.problems.pop(uid, None)
        self._unsized.pop(uid, None)
        state.gone[uid] = seen_to_end or state.gone.get(uid, False)
        if uid not in self._deletions:
            state.drop(uid, why)
        self._end_doubt(uid)

    def missing_from(self, present: Set[str], version: int) -> list[Metadata]:
        """The known pods that a list at `version` proves to be deleted."""
        # A pod that a settling patch showed after the list was taken is not missing from it.
        return [
            Metadata(view.name, view.namespace, uid)
            for uid, view in self._state.pods.items()
            if uid not in present and view.version <= version
        ]

    def doubt(self, uid: str, node: str) -> None:
        state = self._state
        view = state.pods.get(uid)
        if view is None or view.node not in ("", node) or (view.node and view.allocated):
            return
        if not node:
            state.doubts.setdefault(uid, set())
            for ask in view.asks:
                state.unplaced.setdefault(ask.vendor, set()).add(uid)
            return
        # Its annotations say nothing of the write that may be on its way.
        claim = withhold(state, replace(view, allocations={}), node, shrunk=False)
        state.doubts.setdefault(uid, set()).add(node)
        key = _doubt_key(uid, node)
        state.write(
            ClaimChange(key, state.priced(replace(claim, uid=key, state=State.BINDING, version=view.version)))
        )

    def unwritable(self, uid: str, version: int) -> None:
        state = self._state
        if (view := state.pods.get(uid)) is None or view.version != version:
            return
        claim = state.accounts.claims.get(uid)
        if claim is not None and claim.state is State.BINDING and claim.version <= version:
            state.drop(uid, "the pod is too large to be bound")
        elif uid in state.moves:
            self._bound(view)
        self._end_doubt(uid)

    def cards_changed(self, node: str, *, resized: bool) -> None:
        """`resized` says that a card came, went, or changed its model or memory, on which prices depend."""
        state, depends = self._state, sorted(self._depends.get(node, ()))
        for uid in depends:
            self._bound(state.pods[uid])
        for claim in state.claims_on(node) if resized else ():
            if claim.state is not State.BOUND or claim.uid not in state.pods:
                state.price_again([claim])
            elif claim.uid not in depends:
                self._bound(state.pods[claim.uid], unchanged=True)
        for uid, nodes in state.doubts.items():
            if node in nodes:
                self.doubt(uid, node)

    def _bound(self, view: PodInfo, *, unchanged: bool = False) -> None:
        state, cards = self._state, self._state.accounts.cards(view.node)
        earlier = basis = state.accounts.claims.get(view.uid)
        # The first view after a takeover may show an earlier writer's move, which is no edit. Nor is it one
        # when the same text comes to more, now that its card is there to size it by.
        if earlier and (view.uid in state.doubts or self._unsized.pop(view.uid, None) == view.allocations):
            basis = replace(earlier, grants=())
        granted = basis is not None and basis.state is not State.HELD and bool(basis.grants)
        settled = (
            granted and basis is not None and basis.state is State.BOUND and view.uid not in self.problems
        )
        claim, problem = recount(state, view, basis, as_before=settled and unchanged)
        claim = state.priced(claim)
        if not granted and any(grant.card not in cards for grant in claim.grants):
            self._unsized[view.uid] = view.allocations
        state.terms.pop(view.uid, None)
        self._set_depends(view, claim.withheld or view.uid in self._unsized)
        if state.moves.pop(view.uid, None) is not None and earlier is not None:
            moved = claim.grants == earlier.target
            state.put(
                claim, "it has its new cards" if moved else "its move did not land", "moved" if moved else ""
            )
        elif earlier is None or earlier.state is not State.BOUND:
            state.put(claim, "the pod is on its node")
            if claim.gang and earlier is not None:
                self._roll_forward(claim)
        elif claim.shrunk and not earlier.shrunk:
            state.put(claim, "its init containers have finished", "shrunk")
        elif earlier.shrunk and not view.shrunk:
            state.put(claim, _INIT_AGAIN, "recounted")
            state.outcome.events.append(_about(view, "pod.reinitializing", _INIT_AGAIN))
        elif replace(claim, leaving=earlier.leaving, gang=earlier.gang) == earlier:
            state.write(ClaimChange(claim.uid, claim))
        elif replace(claim, host=earlier.host) == earlier:
            state.put(claim, "its CPU or memory was resized", "recounted")
        else:
            state.put(
                claim,
                problem.message if problem else "it is charged as its annotation now states",
                "recounted",
            )
        # With no cards to withhold, it is a pod of another device plugin, on a node that is not ours.
        if problem or view.uid in self.problems:
            self._report(view, problem if claim.cards else None)

    def _roll_forward(self, bound: Claim) -> None:
        for member in self._state.accounts.members(bound.namespace, bound.gang):
            if (terms := self._state.terms.get(member.uid)) is not None:
                terms.started = True

    def _unbound(self, view: PodInfo, now: float) -> None:
        state = self._state
        claim = state.accounts.claims.get(view.uid)
        if claim is None or claim.state is not State.BINDING or view.version <= claim.version:
            return
        terms = state.terms[view.uid]
        if now >= terms.deadline and not state.accounts.begun(claim.namespace, claim.gang, besides=claim.uid):
            give_up(state, view.uid, "its Binding did not land, and no longer can")
        else:
            # Its sender is about to get a 409 and try again, or its gang needs it, so it keeps its place.
            terms.deadline = now + terms.hold_seconds
            state.put(
                replace(claim, state=State.HELD, version=0), "the pod changed before its Binding landed"
            )

    def _end_doubt(self, uid: str) -> None:
        for vendor, uids in list(self._state.unplaced.items()):
            uids.discard(uid)
            if not uids:
                del self._state.unplaced[vendor]
        for node in sorted(self._state.doubts.pop(uid, ())):
            self._state.write(ClaimChange(_doubt_key(uid, node), None))

    def _set_depends(self, view: PodInfo, depends: bool) -> None:
        if depends:
            self._depends[view.node].add(view.uid)
        elif view.node in self._depends:
            self._depends[view.node].discard(view.uid)
            if not self._depends[view.node]:
                del self._depends[view.node]

    def _report(self, view: PodInfo, problem: AllocationProblem | None) -> None:
        if not problem:
            self.problems.pop(view.uid, None)
        elif self.problems.get(view.uid) != problem:
            self.problems[view.uid] = problem
            self._state.outcome.events.append(_about(view, "pod.invalid", problem.message))


def _about(pod: PodInfo, event: str, message: str) -> Event:
    return Event(event, message, namespace=pod.namespace, pod=pod.name, uid=pod.uid, node=pod.node)


def _doubt_key(uid: str, node: str) -> str:
    """Locks on several nodes can name one pod, and any of them may be the one that counts."""
    return f"{uid}/{node}"
