"""The only code that grants: reserve, commit and release."""

from contextlib import nullcontext
from dataclasses import replace as copy_with

from msgspec.structs import replace

from tonnage.ledger.books import Claim, State
from tonnage.ledger.commands import Check, Commit, Refused, Release, Reply, Reserve
from tonnage.ledger.desk import Desk, Terms
from tonnage.model.charge import peak
from tonnage.model.devices import IDLE, Demand, Selector
from tonnage.model.host import NOTHING
from tonnage.model.quota import shortfall
from tonnage.placement.fit import Grants, Site, fit
from tonnage.placement.refusal import Refusal, describe

_WHY = {
    Refused.NO_HOLD: "the pod holds no cards on that node",
    Refused.STALE: "the pod has changed since that version",
    Refused.UNSETTLED: "the outcome of an earlier Binding of this pod is not yet known",
    Refused.BOUND: "the pod is already bound",
    Refused.GONE: "the pod has ended or was deleted",
    Refused.CANCELLED: "that attempt was already undone",
}


def reserve(desk: Desk, request: Reserve, now: float) -> Reply:
    old = desk.books.claims.get(request.uid)
    if refused := _closed(desk, request.uid, old):
        return _refuse(refused, old)
    if old is not None and old.state is State.BINDING:
        return _refuse(Refused.UNSETTLED, old)
    if request.attempt in desk.cancelled:
        return _refuse(Refused.CANCELLED, old)
    if unsure := next((ask.vendor for ask in request.demand.asks if ask.vendor in desk.unplaced), None):
        pod = desk.pods[next(iter(desk.unplaced[unsure]))]
        why = f"pending {unsure} pods, such as {pod.namespace}/{pod.name}, are being settled after a takeover"
        return Reply(Refused.UNSETTLED, why, old)
    grants = _choose(desk, request, old)
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)

    earlier = desk.terms.get(request.uid)
    terms = Terms(request.demand, request.attempt, request.hold_seconds, now + request.hold_seconds)
    if old is not None and earlier is not None:
        repeated = bool(request.attempt) and request.attempt == earlier.attempt
        terms.replaced = earlier.replaced if repeated else (old, copy_with(earlier, replaced=None))
    desk.terms[request.uid] = terms
    cards = peak(grants)
    quota = desk.vendors.tariff.charge(grants, cards)
    claim = Claim(
        request.uid,
        request.namespace,
        request.name,
        request.node,
        State.HELD,
        grants,
        cards,
        quota,
        host=request.demand.host or NOTHING,
    )
    desk.put(claim, "reserved")
    return Reply(claim=claim)


def commit(desk: Desk, request: Commit, now: float) -> Reply:
    claim, seen = desk.books.claims.get(request.uid), desk.pods.get(request.uid)
    if refused := _closed(desk, request.uid, claim):
        return _refuse(refused, claim)
    terms = desk.terms.get(request.uid)
    if claim is None or terms is None or claim.node != request.node:
        in_flight = claim is not None and claim.state is State.BINDING
        return _refuse(Refused.UNSETTLED if in_flight else Refused.NO_HOLD, claim)
    # No view would ever settle a version that the watch has already passed.
    if seen is not None and request.version < seen.version:
        return _refuse(Refused.STALE, claim)
    if not _grantable(desk, claim):
        return Reply(Refused.NO_FIT, "the held cards or quota are no longer available", claim)
    terms.deadline = now + desk.settle_after
    claim = replace(claim, state=State.BINDING, version=max(claim.version, request.version))
    desk.put(claim, "a Binding may now be sent")
    cards = tuple(card for card in desk.books.nodes[claim.node].cards if card.id in claim.cards)
    return Reply(claim=claim, cards=cards)


def release(desk: Desk, request: Release, now: float) -> Reply:
    if request.attempt:
        # The reservation may be delayed behind this request.
        desk.cancelled[request.attempt] = None
    claim, terms = desk.books.claims.get(request.uid), desk.terms.get(request.uid)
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
    else:
        give_up(desk, claim.uid, "released by the scheduler")
    return Reply(claim=desk.books.claims.get(request.uid))


def give_up(desk: Desk, uid: str, why: str) -> None:
    """Ends a claim that was never bound. If its attempt was undone, the hold that it replaced comes back."""
    terms = desk.terms[uid]
    if terms.attempt in desk.cancelled and terms.replaced and _restorable(desk, *terms.replaced):
        earlier, desk.terms[uid] = terms.replaced
        desk.put(earlier, "restored, after a later reservation was undone")
    else:
        desk.drop(uid, why)


def expire(desk: Desk, now: float) -> None:
    for uid in [uid for uid, terms in desk.terms.items() if terms.deadline <= now]:
        if desk.books.claims[uid].state is State.HELD:
            desk.drop(uid, "the hold expired")


def check(desk: Desk, request: Check) -> Reply:
    short = shortfall(desk.vendors.tariff.least(request.demand.asks), desk.books.room(request.namespace))
    return Reply() if short is None else Reply(Refused.NO_FIT, str(short))


def _refuse(refused: Refused, claim: Claim | None) -> Reply:
    return Reply(refused, _WHY[refused], claim)


def _closed(desk: Desk, uid: str, claim: Claim | None) -> Refused | None:
    if uid in desk.gone:
        return Refused.GONE
    if claim is not None and claim.state in (State.BOUND, State.MOVING):
        return Refused.BOUND
    return Refused.UNSETTLED if uid in desk.doubts else None


def _choose(desk: Desk, request: Reserve, old: Claim | None) -> Grants | Refusal:
    """A repeated request keeps the cards that it has, even where others now score better."""
    if (
        old is not None
        and (old.node, old.namespace) == (request.node, request.namespace)
        and desk.terms[old.uid].demand == request.demand
        and _grantable(desk, old)
    ):
        return old.grants
    return fit(request.demand, site_without(desk, request.uid, request.node, request.namespace), desk.vendors)


def _grantable(desk: Desk, claim: Claim) -> bool:
    """Whether a claim still fits. A card can fail, or a quota be lowered, while it is held."""
    site = site_without(desk, claim.uid, claim.node, claim.namespace)
    cards = site.inventory.by_id if site.inventory else {}
    return shortfall(claim.quota, site.room) is None and all(
        (card := cards.get(name)) is not None
        and card.healthy
        and not card.cordoned
        and not (site.loads.get(name, IDLE) + load).exceeds(card)
        for name, load in claim.cards.items()
    )


def _restorable(desk: Desk, claim: Claim, terms: Terms) -> bool:
    """Its cards were free for a while, so whoever took a share of them meanwhile comes first."""
    if terms.attempt in desk.cancelled:
        return False
    if claim == desk.books.claims[claim.uid]:
        return True
    pinned = tuple(
        replace(
            ask, selector=Selector(ids=tuple(g.card for g in claim.grants if g.container == ask.container))
        )
        for ask in terms.demand.asks
    )
    site = site_without(desk, claim.uid, claim.node, claim.namespace)
    found = fit(Demand(pinned, terms.demand.policy), site, desk.vendors)
    return not isinstance(found, Refusal) and set(found) == set(claim.grants)


def site_without(desk: Desk, uid: str, node: str, namespace: str) -> Site:
    books = desk.books
    with books.what_if(books.without([uid])) if uid in books.claims else nullcontext():
        return books.site(node, books.room(namespace))
