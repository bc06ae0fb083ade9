"""Answers the requests that take one pod to its node: reserve, commit and release.

`reserve` gives the pod a hold, which expires. `commit` turns the hold into a binding claim, and only then may
the scheduler send the Binding. The claim becomes bound in `pods`, once Kubernetes shows the pod on its node.
"""

from dataclasses import replace as replace_dataclass
from math import inf

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Check, Commit, Refused, Release, Reply, Reserve
from tonnage.ledger import checks, gangs, lifecycle
from tonnage.ledger.checks import BEING_REPRICED, OUTSIDE_DOMAIN, refuse
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.pricing import priced
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.claims import Claim, ClaimKind, State
from tonnage.model.devices import Ask, Demand, Selector
from tonnage.model.gang import Gang, Owners
from tonnage.model.quota import shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe, describe_shortfall
from tonnage.placement.fit import fit


def reserve(state: WriterState, request: Reserve, now: float) -> Reply:
    """Choose the pod's cards on the requested node, and hold them in place of any earlier hold."""
    request, old = state.with_seen_traits(request), state.accounts.claims.get(request.uid)
    if refusal := checks.refuse_hold(state, request) or checks.refuse_parting(state, request):
        return refusal
    gang, seated = request.demand.gang, old is not None and old.node == request.node
    if gang and not seated and not state.accounts.joins(request.namespace, gang):
        return refuse(Refused.INCOMPLETE, old)
    if state.leaves_domain(request.namespace, gang, (request.node,)):
        return Reply(Refused.NO_FIT, OUTSIDE_DOMAIN, old)
    grants = checks.choose_cards(state, request)
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)

    earlier, reservation = state.reservations.get(request.uid), Reservation.of(request, now)
    if old is not None and earlier is not None and old.kind is not ClaimKind.EARMARK:
        repeated = bool(request.attempt) and request.attempt == earlier.attempt
        reservation.replaced = (
            earlier.replaced if repeated else (old, replace_dataclass(earlier, replaced=None))
        )
        if gang:
            reservation.deadline = _seat_deadline(reservation, earlier)
            reservation.hold_seconds = max(reservation.hold_seconds, earlier.hold_seconds)
            reservation.gang_started = earlier.gang_started
    state.reservations[request.uid] = reservation
    owners = old.owners if old and seated and gang and old.gang == gang.name else None
    claim = build_hold(state.accounts, state.vendors.quota_charges, request, grants, owners)
    state.put_claim(claim, Cause.RESERVE, "reserved")
    return Reply(claim=claim)


def _seat_deadline(reservation: Reservation, earlier: Reservation) -> float:
    """Return when a gang member's new hold expires.

    The member's seat was given for a whole bind, which a second filter must not cut short.
    """
    return max(reservation.deadline, earlier.deadline)


def commit(state: WriterState, request: Commit, now: float) -> Reply:
    """Check a hold once more and make it binding, which allows a Binding at the requested pod version."""
    claim, pod = state.accounts.claims.get(request.uid), state.pods.get(request.uid)
    if refused := checks.why_not_pending(state, request.uid, claim):
        return refuse(refused, claim)
    reservation = state.reservations.get(request.uid)
    if claim is None or reservation is None or claim.node != request.node:
        in_flight = claim is not None and claim.state is State.BINDING
        return refuse(Refused.UNSETTLED if in_flight else Refused.NO_HOLD, claim)
    # No view would ever settle a version that the watch has already passed.
    if pod is not None and request.version < pod.version:
        return refuse(Refused.STALE, claim)
    if _waits_for_victims(claim):
        return Reply(Refused.NO_FIT, checks.WAITS_FOR_VICTIMS, claim)
    if claim.namespace in state.unpriced:
        return Reply(Refused.UNSETTLED, BEING_REPRICED, claim)
    if not checks.still_fits(state, priced(state, claim)):
        return Reply(Refused.NO_FIT, "the held cards or quota are no longer available", claim)
    gang = reservation.demand.gang
    owners = _gang_to_start_in(state, claim, gang) if gang and not reservation.gang_started else claim.owners
    if owners is None:
        return refuse(Refused.INCOMPLETE, claim)
    if state.leaves_domain(claim.namespace, gang, (claim.node,)):
        return Reply(Refused.NO_FIT, OUTSIDE_DOMAIN, claim)

    reservation.deadline, reservation.committed_traits = now + state.settle_after, state.traits(claim.uid)
    claim = replace(
        priced(state, claim), state=State.BINDING, version=_highest_version(claim, request), owners=owners
    )
    state.put_claim(claim, Cause.COMMIT, "a Binding may now be sent")
    cards = tuple(card for card in state.accounts.nodes[claim.node].cards if card.id in claim.cards)
    return Reply(claim=claim, cards=cards, traits=state.traits(claim.uid))


def _waits_for_victims(claim: Claim) -> bool:
    """Return whether the claim is an earmark, whose cards its victims may still be using."""
    return claim.kind is ClaimKind.EARMARK


def _highest_version(claim: Claim, request: Commit) -> int:
    """Return the highest pod version that any allowed Binding carries. Commits can arrive out of order."""
    return max(claim.version, request.version)


def _gang_to_start_in(state: WriterState, claim: Claim, gang: Gang) -> Owners | None:
    """Return the owners of the gang in which a member may be bound now, or None if there is no such gang.

    That is its own, if that runs or has a hold that fits for every member; or else one that it joins.
    """
    joined = state.accounts.joined(claim.namespace, gang)
    runs = any(state.accounts.staying(state.accounts.gangs.of(claim)))
    if runs or (joined and joined.owners == claim.owners) or gangs.has_all_seats(state, claim, gang):
        return claim.owners
    return joined.owners if joined else None


def release(state: WriterState, request: Release, now: float) -> Reply:
    """Give up a hold, or undo one attempt. For a Binding or a move, only have the pod settled sooner."""
    if request.attempt:
        # The reservation may be delayed behind this request.
        state.cancelled_attempts[request.attempt] = None
    elif request.uid in state.move_deadlines:
        _settle_move_now(state, request.uid, now)
    claim, reservation = state.accounts.claims.get(request.uid), state.reservations.get(request.uid)
    if (
        claim is None
        or reservation is None
        or claim.node != request.node
        or request.attempt not in ("", reservation.attempt)
    ):
        return Reply(claim=claim)
    if not _may_be_released(claim):
        reservation.deadline = now
    elif request.attempt or not _outlasts_failed_bind(state, claim, reservation):
        give_up(state, claim.uid, Cause.RELEASE, "released by the scheduler")
    return Reply(claim=state.accounts.claims.get(request.uid))


def _settle_move_now(state: WriterState, uid: str, now: float) -> None:
    """Make a move overdue. Its patch may yet land, so no request can end the charge for it."""
    state.move_deadlines[uid] = now


def _may_be_released(claim: Claim) -> bool:
    """Return whether a request may end the claim. None may while a Binding could still land."""
    return lifecycle.allows(claim, Cause.RELEASE)


def _outlasts_failed_bind(state: WriterState, claim: Claim, reservation: Reservation) -> bool:
    """Return whether a hold stays when its bind fails: a preemptor's earmark does, and so may a seat."""
    return bool(reservation.attempt) if claim.kind is ClaimKind.EARMARK else _gang_needs_seat(state, claim)


def _gang_needs_seat(state: WriterState, claim: Claim) -> bool:
    """Return whether the claim is a seat in a gang that has begun, and so cannot finish without it."""
    return gangs.is_running(state, claim)


def give_up(state: WriterState, uid: str, cause: Cause, message: str) -> None:
    """End a claim that was never bound. If its attempt was undone, bring back the hold that it replaced."""
    reservation = state.reservations[uid]
    undone = reservation.attempt in state.cancelled_attempts
    if undone and reservation.replaced and _can_restore(state, *reservation.replaced):
        earlier, state.reservations[uid] = reservation.replaced
        state.put_claim(priced(state, earlier), Cause.UNDO, "restored, after a later reservation was undone")
    else:
        state.drop_claim(uid, cause, message)


def _can_restore(state: WriterState, claim: Claim, reservation: Reservation) -> bool:
    """Return whether a replaced hold still fits on its cards. Whoever took a share meanwhile comes first."""
    if reservation.attempt in state.cancelled_attempts:
        return False
    if claim == state.accounts.claims[claim.uid]:
        return True
    if claim.namespace in state.unpriced:
        return False

    def pinned(ask: Ask) -> Ask:
        ids = tuple(grant.card for grant in claim.grants if grant.container == ask.container)
        return replace(ask, selector=Selector(ids=ids))

    demand = Demand(tuple(map(pinned, reservation.demand.asks)), reservation.demand.policy)
    grants = fit(demand, checks.usage_without(state, claim, state.traits(claim.uid)), state.vendors)
    return not isinstance(grants, Refusal) and set(grants) == set(claim.grants)


def expire_holds(state: WriterState, now: float) -> None:
    """End the holds and earmarks whose time is up, so that a scheduler that dies leaves nothing behind."""
    for uid in [uid for uid, reservation in state.reservations.items() if reservation.deadline <= now]:
        if _may_expire(state.accounts.claims[uid]):
            state.drop_claim(uid, Cause.EXPIRY, "the hold expired")


def _may_expire(claim: Claim) -> bool:
    """Return whether time may end the claim. It may not once a Binding was allowed, however late that is."""
    return lifecycle.allows(claim, Cause.EXPIRY)


def check_quota(state: WriterState, request: Check) -> Reply:
    """Say whether the namespace's quota could take the least that the demand can cost. Nothing is held."""
    charges, asks = state.vendors.quota_charges, request.demand.asks
    headroom = state.accounts.quota_headroom(request.namespace, request.demand.traits)
    least = charges.min_charge(asks)
    if (short := shortfall(least, headroom)) is None:
        return Reply()
    if request.priority is not None:
        victims = _evictable(state, request, request.priority)
        if not shortfall(
            least, checks.headroom_without(state, request.namespace, request.demand.traits, victims)
        ):
            return Reply()
    # Memory or cores that a pod does not state are known only once its cards are chosen.
    unit = charges.unit(short.headroom.resource)
    unstated = any((unit == "MiB" and not ask.memory) or (unit == "cores" and not ask.cores) for ask in asks)
    who_needs = "the pod needs at least" if unstated else "the pod needs"
    return Reply(Refused.NO_FIT, describe_shortfall(short, who_needs))


def _evictable(state: WriterState, request: Check, priority: int) -> list[Claim]:
    """Return the claims of the pod's namespace that it could evict, which are none of the gang it joins.

    A pod that is too young counts, since waiting for it is no reason to deny a pod.
    """
    accounts, gang = state.accounts, request.demand.gang
    own = accounts.joined(request.namespace, gang) if gang else None
    keys = (key for key in state.claim_keys_in(request.namespace) if not (own and key in own.bound))
    claims = map(accounts.claims.__getitem__, keys)
    return list(eviction.evictable(accounts, priority, claims, protected_since=inf))
