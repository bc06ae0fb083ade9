"""Reserve, commit and release. Gangs and earmarks grant by way of the same checks."""

from contextlib import nullcontext
from dataclasses import replace as copy_with

from msgspec.structs import replace

from tonnage.accounts.accounts import Claim, State
from tonnage.accounts.charging import hold
from tonnage.api.accounting import Check, Commit, Refused, Release, Reply, Reserve
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.devices import IDLE, Demand, Selector
from tonnage.model.gang import Gang
from tonnage.model.quota import shortfall
from tonnage.model.scopes import Traits
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants, beyond_kubelet, fit
from tonnage.placement.refusal import Refusal, describe
from tonnage.placement.search import NodeUsage
from tonnage.vendors.quota_charges import enlarge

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


def reserve(desk: WriterState, request: Reserve, now: float) -> Reply:
    request, old = desk.as_seen(request), desk.accounts.claims.get(request.uid)
    if refusal := barred(desk, request):
        return refusal
    gang, seated = request.demand.gang, old is not None and old.node == request.node
    if gang and not seated and not desk.accounts.begun(request.namespace, gang.name):
        return _refuse(Refused.INCOMPLETE, old)
    if desk.astray(request.namespace, gang, (request.node,)):
        return Reply(Refused.NO_FIT, ASTRAY, old)
    grants = choose(desk, request)
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)

    earlier, terms = desk.terms.get(request.uid), Reservation.of(request, now)
    if old is not None and earlier is not None and not old.victims:
        repeated = bool(request.attempt) and request.attempt == earlier.attempt
        terms.replaced = earlier.replaced if repeated else (old, copy_with(earlier, replaced=None))
        if gang:
            # Its seat was given for a whole bind, which a second filter must not cut short.
            terms.deadline, terms.started = max(terms.deadline, earlier.deadline), earlier.started
            terms.hold_seconds = max(terms.hold_seconds, earlier.hold_seconds)
    desk.terms[request.uid] = terms
    claim = hold(desk.accounts, desk.vendors.quota_charges, request, grants)
    desk.put(claim, "reserved")
    return Reply(claim=claim)


def barred(desk: WriterState, request: Reserve) -> Reply | None:
    """Why the pod can be given no hold now, wherever it would fit."""
    old = desk.accounts.claims.get(request.uid)
    if refused := _closed(desk, request.uid, old):
        return _refuse(refused, old)
    if old is not None and old.state is State.BINDING:
        return _refuse(Refused.UNSETTLED, old)
    if request.attempt in desk.cancelled:
        return _refuse(Refused.CANCELLED, old)
    if request.namespace in desk.unpriced:
        return Reply(Refused.UNSETTLED, UNPRICED, old)
    for ask in request.demand.asks:
        if ask.vendor in desk.unplaced:
            pod = desk.pods[next(iter(desk.unplaced[ask.vendor]))]
            why = f"pending {ask.vendor} pods, such as {pod.namespace}/{pod.name}, are being settled"
            return Reply(Refused.UNSETTLED, f"{why} after a takeover", old)
    return None


def commit(desk: WriterState, request: Commit, now: float) -> Reply:
    claim, seen = desk.accounts.claims.get(request.uid), desk.pods.get(request.uid)
    if refused := _closed(desk, request.uid, claim):
        return _refuse(refused, claim)
    terms = desk.terms.get(request.uid)
    if claim is None or terms is None or claim.node != request.node:
        in_flight = claim is not None and claim.state is State.BINDING
        return _refuse(Refused.UNSETTLED if in_flight else Refused.NO_HOLD, claim)
    # No view would ever settle a version that the watch has already passed.
    if seen is not None and request.version < seen.version:
        return _refuse(Refused.STALE, claim)
    if claim.victims:
        return Reply(Refused.NO_FIT, "the pods that it preempts have not yet ended", claim)
    if claim.namespace in desk.unpriced:
        return Reply(Refused.UNSETTLED, UNPRICED, claim)
    if not _grantable(desk, desk.priced(claim)):
        return Reply(Refused.NO_FIT, "the held cards or quota are no longer available", claim)
    if (gang := terms.demand.gang) and not (terms.started or _may_start(desk, claim.namespace, gang)):
        return _refuse(Refused.INCOMPLETE, claim)
    if desk.astray(claim.namespace, gang, (claim.node,)):
        return Reply(Refused.NO_FIT, ASTRAY, claim)
    terms.deadline, terms.committed = now + desk.settle_after, desk.traits(claim.uid)
    claim = replace(desk.priced(claim), state=State.BINDING, version=max(claim.version, request.version))
    desk.put(claim, "a Binding may now be sent")
    cards = tuple(card for card in desk.accounts.nodes[claim.node].cards if card.id in claim.cards)
    return Reply(claim=claim, cards=cards, traits=desk.traits(claim.uid))


def release(desk: WriterState, request: Release, now: float) -> Reply:
    if request.attempt:
        # The reservation may be delayed behind this request.
        desk.cancelled[request.attempt] = None
    claim, terms = desk.accounts.claims.get(request.uid), desk.terms.get(request.uid)
    if request.uid in desk.moves and not request.attempt:
        desk.moves[request.uid] = now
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
    elif request.attempt or not _outlasts_a_bind(desk, claim, terms):
        give_up(desk, claim.uid, "released by the scheduler")
    return Reply(claim=desk.accounts.claims.get(request.uid))


def _outlasts_a_bind(desk: WriterState, claim: Claim, terms: Reservation) -> bool:
    """A failed bind takes away neither a preemptor's earmark nor a seat in a gang that has begun."""
    return bool(terms.attempt) if claim.victims else desk.accounts.begun(claim.namespace, claim.gang)


def give_up(desk: WriterState, uid: str, why: str) -> None:
    """Ends a claim that was never bound. If its attempt was undone, the hold that it replaced comes back."""
    terms = desk.terms[uid]
    if terms.attempt in desk.cancelled and terms.replaced and _restorable(desk, *terms.replaced):
        earlier, desk.terms[uid] = terms.replaced
        desk.put(desk.priced(earlier), "restored, after a later reservation was undone")
    else:
        desk.drop(uid, why)


def expire(desk: WriterState, now: float) -> None:
    for uid in [uid for uid, terms in desk.terms.items() if terms.deadline <= now]:
        if desk.accounts.claims[uid].state is State.HELD:
            desk.drop(uid, "the hold expired")


def check(desk: WriterState, request: Check) -> Reply:
    short = shortfall(
        desk.vendors.quota_charges.least(request.demand.asks),
        desk.accounts.room(request.namespace, request.demand.traits),
    )
    if short is None:
        return Reply()
    # Memory or cores that a pod does not state are known only once its cards are chosen.
    unit, asks = desk.vendors.quota_charges.unit(short.room.resource), request.demand.asks
    depends = any((unit == "MiB" and not ask.memory) or (unit == "cores" and not ask.cores) for ask in asks)
    return Reply(Refused.NO_FIT, short.told("the pod needs at least" if depends else "the pod needs"))


def _refuse(refused: Refused, claim: Claim | None) -> Reply:
    return Reply(refused, _WHY[refused], claim)


def _closed(desk: WriterState, uid: str, claim: Claim | None) -> Refused | None:
    if uid in desk.gone:
        return Refused.GONE
    if claim is not None and claim.state in (State.BOUND, State.MOVING):
        return Refused.BOUND
    return Refused.UNSETTLED if uid in desk.doubts else None


def choose(desk: WriterState, request: Reserve) -> Grants | Refusal:
    if claim := kept(desk, request):
        return claim.grants
    return fit_on(desk, request.demand, site_without(desk, request, request.demand.traits))


def fit_on(
    desk: WriterState, demand: Demand, site: NodeUsage, effort: SearchBudget | None = None
) -> Grants | Refusal:
    """Leaves out the limits that the pod cannot reach, since the search checks each of them at every step."""
    if len(site.room) > _FEW_LIMITS and site.inventory:
        largest = enlarge({}, site.inventory.cards)
        site = replace(site, room=desk.vendors.quota_charges.within_reach(demand.asks, largest, site.room))
    return fit(demand, site, desk.vendors, effort)


def kept(desk: WriterState, request: Reserve) -> Claim | None:
    """A repeated request keeps the cards that it has, even where others now score better."""
    old = desk.accounts.claims.get(request.uid)
    if (
        old is not None
        and (old.node, old.namespace) == (request.node, request.namespace)
        and desk.terms[old.uid].demand == request.demand
        and _grantable(desk, claim := hold(desk.accounts, desk.vendors.quota_charges, request, old.grants))
    ):
        return claim
    return None


def _may_start(desk: WriterState, namespace: str, gang: Gang) -> bool:
    if desk.accounts.begun(namespace, gang.name):
        return True
    held = [claim for claim in desk.accounts.members(namespace, gang.name) if claim.state is State.HELD]
    return sum(not claim.victims and _grantable(desk, claim) for claim in held) >= gang.size


def _grantable(desk: WriterState, claim: Claim) -> bool:
    """Whether a claim still fits. A card can fail, or a quota be lowered, while it is held."""
    site = site_without(desk, claim, desk.traits(claim.uid))
    cards = site.inventory.by_id if site.inventory else {}
    if shortfall(claim.quota, site.room) is not None or beyond_kubelet(claim.grants, site):
        return False
    return all(
        (card := cards.get(name)) is not None
        and card.healthy
        and not card.cordoned
        and not (site.loads.get(name, IDLE) + load).exceeds(card)
        for name, load in claim.cards.items()
    )


def _restorable(desk: WriterState, claim: Claim, terms: Reservation) -> bool:
    """Its cards were free for a while, so whoever took a share of them meanwhile comes first."""
    if terms.attempt in desk.cancelled:
        return False
    if claim == desk.accounts.claims[claim.uid]:
        return True
    if claim.namespace in desk.unpriced:
        return False
    pinned = tuple(
        replace(
            ask, selector=Selector(ids=tuple(g.card for g in claim.grants if g.container == ask.container))
        )
        for ask in terms.demand.asks
    )
    site = site_without(desk, claim, desk.traits(claim.uid))
    found = fit(Demand(pinned, terms.demand.policy), site, desk.vendors)
    return not isinstance(found, Refusal) and set(found) == set(claim.grants)


def site_without(desk: WriterState, pod: Claim | Reserve, traits: Traits) -> NodeUsage:
    accounts, node = desk.accounts, pod.node
    with accounts.what_if(accounts.without([pod.uid])) if pod.uid in accounts.claims else nullcontext():
        return accounts.site(node, accounts.room(pod.namespace, traits))
