"""Reserve, commit and release. Gangs and earmarks grant by way of the same checks."""

from collections.abc import Sequence
from dataclasses import replace as copy_with

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Check, Commit, Refused, Release, Reply, Reserve
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Demand, Selector
from tonnage.model.gang import Gang
from tonnage.model.quota import shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe, describe_shortfall
from tonnage.model.scopes import Traits
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants, beyond_kubelet, fit
from tonnage.placement.search import NodeUsage
from tonnage.vendors.quota_charges import update_largest_cards

_FEW_LIMITS = 3

_WHY = {
    Refused.NO_HOLD: "the pod holds no cards on that node",
    Refused.STALE: "the pod has changed since that version",
    Refused.UNSETTLED: "the outcome of an earlier Binding of this pod is not yet known",
    Refused.BOUND: "the pod is already bound",
    Refused.GONE: "the pod has ended or was deleted",
    Refused.CANCELLED: "that attempt was already undone",
    Refused.INCOMPLETE: "its gang has not begun, and not every member holds its cards",
}
UNPRICED = "the namespace's pods are being counted under a changed quota"
ASTRAY = "its gang has begun in another domain"


def reserve(state: WriterState, request: Reserve, now: float) -> Reply:
    request, old = state.as_seen(request), state.accounts.claims.get(request.uid)
    if refusal := barred(state, request):
        return refusal
    gang, seated = request.demand.gang, old is not None and old.node == request.node
    if gang and not seated and not state.accounts.begun(request.namespace, gang.name):
        return _refuse(Refused.INCOMPLETE, old)
    if state.astray(request.namespace, gang, (request.node,)):
        return Reply(Refused.NO_FIT, ASTRAY, old)
    grants = choose(state, request)
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)

    earlier, terms = state.terms.get(request.uid), Reservation.of(request, now)
    if old is not None and earlier is not None and not old.victims:
        repeated = bool(request.attempt) and request.attempt == earlier.attempt
        terms.replaced = earlier.replaced if repeated else (old, copy_with(earlier, replaced=None))
        if gang:
            # Its seat was given for a whole bind, which a second filter must not cut short.
            terms.deadline, terms.started = max(terms.deadline, earlier.deadline), earlier.started
            terms.hold_seconds = max(terms.hold_seconds, earlier.hold_seconds)
    state.terms[request.uid] = terms
    claim = build_hold(state.accounts, state.vendors.quota_charges, request, grants)
    state.put(claim, "reserved")
    return Reply(claim=claim)


def barred(state: WriterState, request: Reserve) -> Reply | None:
    """Why the pod can be given no hold now, wherever it would fit."""
    old = state.accounts.claims.get(request.uid)
    if refused := _closed(state, request.uid, old):
        return _refuse(refused, old)
    if old is not None and old.state is State.BINDING:
        return _refuse(Refused.UNSETTLED, old)
    if request.attempt in state.cancelled:
        return _refuse(Refused.CANCELLED, old)
    if request.namespace in state.unpriced:
        return Reply(Refused.UNSETTLED, UNPRICED, old)
    for ask in request.demand.asks:
        if ask.vendor in state.unplaced:
            pod = state.pods[next(iter(state.unplaced[ask.vendor]))]
            why = f"pending {ask.vendor} pods, such as {pod.namespace}/{pod.name}, are being settled"
            return Reply(Refused.UNSETTLED, f"{why} after a takeover", old)
    return None


def commit(state: WriterState, request: Commit, now: float) -> Reply:
    claim, seen = state.accounts.claims.get(request.uid), state.pods.get(request.uid)
    if refused := _closed(state, request.uid, claim):
        return _refuse(refused, claim)
    terms = state.terms.get(request.uid)
    if claim is None or terms is None or claim.node != request.node:
        in_flight = claim is not None and claim.state is State.BINDING
        return _refuse(Refused.UNSETTLED if in_flight else Refused.NO_HOLD, claim)
    # No view would ever settle a version that the watch has already passed.
    if seen is not None and request.version < seen.version:
        return _refuse(Refused.STALE, claim)
    if claim.victims:
        return Reply(Refused.NO_FIT, "the pods that it preempts have not yet ended", claim)
    if claim.namespace in state.unpriced:
        return Reply(Refused.UNSETTLED, UNPRICED, claim)
    if not _grantable(state, state.priced(claim)):
        return Reply(Refused.NO_FIT, "the held cards or quota are no longer available", claim)
    if (gang := terms.demand.gang) and not (terms.started or _may_start(state, claim.namespace, gang)):
        return _refuse(Refused.INCOMPLETE, claim)
    if state.astray(claim.namespace, gang, (claim.node,)):
        return Reply(Refused.NO_FIT, ASTRAY, claim)
    terms.deadline, terms.committed = now + state.settle_after, state.traits(claim.uid)
    claim = replace(state.priced(claim), state=State.BINDING, version=max(claim.version, request.version))
    state.put(claim, "a Binding may now be sent")
    cards = tuple(card for card in state.accounts.nodes[claim.node].cards if card.id in claim.cards)
    return Reply(claim=claim, cards=cards, traits=state.traits(claim.uid))


def release(state: WriterState, request: Release, now: float) -> Reply:
    if request.attempt:
        # The reservation may be delayed behind this request.
        state.cancelled[request.attempt] = None
    claim, terms = state.accounts.claims.get(request.uid), state.terms.get(request.uid)
    if request.uid in state.moves and not request.attempt:
        state.moves[request.uid] = now
    if (
        claim is None
        or terms is None
        or claim.node != request.node
        or request.attempt not in ("", terms.attempt)
    ):
        return Reply(claim=claim)
    if claim.state is State.BINDING:
        # The Binding may yet land, so all that its sender can do is to have it settled sooner.
        terms.deadline = now
    elif request.attempt or not _outlasts_a_bind(state, claim, terms):
        give_up(state, claim.uid, "released by the scheduler")
    return Reply(claim=state.accounts.claims.get(request.uid))


def _outlasts_a_bind(state: WriterState, claim: Claim, terms: Reservation) -> bool:
    """A failed bind takes away neither a preemptor's earmark nor a seat in a gang that has begun."""
    return bool(terms.attempt) if claim.victims else state.accounts.begun(claim.namespace, claim.gang)


def give_up(state: WriterState, uid: str, why: str) -> None:
    """Ends a claim that was never bound. If its attempt was undone, the hold that it replaced comes back."""
    terms = state.terms[uid]
    if terms.attempt in state.cancelled and terms.replaced and _restorable(state, *terms.replaced):
        earlier, state.terms[uid] = terms.replaced
        state.put(state.priced(earlier), "restored, after a later reservation was undone")
    else:
        state.drop(uid, why)


def expire(state: WriterState, now: float) -> None:
    for uid in [uid for uid, terms in state.terms.items() if terms.deadline <= now]:
        if state.accounts.claims[uid].state is State.HELD:
            state.drop(uid, "the hold expired")


def check(state: WriterState, request: Check) -> Reply:
    short = shortfall(
        state.vendors.quota_charges.min_charge(request.demand.asks),
        state.accounts.headroom(request.namespace, request.demand.traits),
    )
    if short is None:
        return Reply()
    # Memory or cores that a pod does not state are known only once its cards are chosen.
    unit, asks = state.vendors.quota_charges.unit(short.headroom.resource), request.demand.asks
    depends = any((unit == "MiB" and not ask.memory) or (unit == "cores" and not ask.cores) for ask in asks)
    return Reply(
        Refused.NO_FIT, describe_shortfall(short, "the pod needs at least" if depends else "the pod needs")
    )


def _refuse(refused: Refused, claim: Claim | None) -> Reply:
    return Reply(refused, _WHY[refused], claim)


def _closed(state: WriterState, uid: str, claim: Claim | None) -> Refused | None:
    if uid in state.gone:
        return Refused.GONE
    if claim is not None and claim.state in (State.BOUND, State.MOVING):
        return Refused.BOUND
    return Refused.UNSETTLED if uid in state.doubts else None


def choose(state: WriterState, request: Reserve, without: Sequence[str] = ()) -> Grants | Refusal:
    """Return the pod's cards on the requested node, as if the pods with the UIDs `without` had ended."""
    if claim := kept(state, request, without):
        return claim.grants
    return fit_on(state, request.demand, site_without(state, request, request.demand.traits, without))


def fit_on(
    state: WriterState, demand: Demand, usage: NodeUsage, budget: SearchBudget | None = None
) -> Grants | Refusal:
    """Leaves out the limits that the pod cannot reach, since the search checks each of them at every step."""
    if len(usage.headroom) > _FEW_LIMITS and usage.inventory:
        largest = update_largest_cards({}, usage.inventory.cards)
        usage = replace(
            usage, headroom=state.vendors.quota_charges.breakable_limits(demand.asks, largest, usage.headroom)
        )
    return fit(demand, usage, state.vendors, budget)


def kept(state: WriterState, request: Reserve, without: Sequence[str] = ()) -> Claim | None:
    """A repeated request keeps the cards that it has, even where others now score better."""
    old = state.accounts.claims.get(request.uid)
    if (
        old is not None
        and (old.node, old.namespace) == (request.node, request.namespace)
        and state.terms[old.uid].demand == request.demand
        and _grantable(
            state,
            claim := build_hold(state.accounts, state.vendors.quota_charges, request, old.grants),
            without,
        )
    ):
        return claim
    return None


def _may_start(state: WriterState, namespace: str, gang: Gang) -> bool:
    if state.accounts.begun(namespace, gang.name):
        return True
    held = [claim for claim in state.accounts.members(namespace, gang.name) if claim.state is State.HELD]
    return sum(not claim.victims and _grantable(state, claim) for claim in held) >= gang.size


def _grantable(state: WriterState, claim: Claim, without: Sequence[str] = ()) -> bool:
    """Whether a claim still fits. A card can fail, or a quota be lowered, while it is held."""
    usage = site_without(state, claim, state.traits(claim.uid), without)
    cards = usage.inventory.by_id if usage.inventory else {}
    if shortfall(claim.quota, usage.headroom) is not None or beyond_kubelet(claim.grants, usage):
        return False
    return all(
        (card := cards.get(name)) is not None
        and card.healthy
        and not card.cordoned
        and not (usage.loads.get(name, NO_LOAD) + load).exceeds(card)
        for name, load in claim.cards.items()
    )


def _restorable(state: WriterState, claim: Claim, terms: Reservation) -> bool:
    """Its cards were free for a while, so whoever took a share of them meanwhile comes first."""
    if terms.attempt in state.cancelled:
        return False
    if claim == state.accounts.claims[claim.uid]:
        return True
    if claim.namespace in state.unpriced:
        return False
    pinned = tuple(
        replace(
            ask, selector=Selector(ids=tuple(g.card for g in claim.grants if g.container == ask.container))
        )
        for ask in terms.demand.asks
    )
    usage = site_without(state, claim, state.traits(claim.uid))
    found = fit(Demand(pinned, terms.demand.policy), usage, state.vendors)
    return not isinstance(found, Refusal) and set(found) == set(claim.grants)


def site_without(
    state: WriterState, pod: Claim | Reserve, traits: Traits, without: Sequence[str] = ()
) -> NodeUsage:
    """Return the pod's node and quota as they would be without its own claim, and those of `without`."""
    accounts: AccountsView = state.accounts
    if without or pod.uid in accounts.claims:
        accounts = accounts.what_if(without=[pod.uid, *without])
    return accounts.node_usage(pod.node, accounts.headroom(pod.namespace, traits))
