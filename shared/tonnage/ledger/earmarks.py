"""Keeps what victims will leave for the pod that preempts them.

An earmark is a hold that is charged only for what its victims do not hold. It grows in the very command that
shrinks the victims' claims, so nothing is ever free in between, and no total passes its limit.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.accounts.changes import ClaimChange, NodeChange, QuotaChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Earmark, Refused, Reply, Reserve
from tonnage.ledger import checks
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe


def earmark(state: WriterState, request: Earmark, now: float) -> Reply:
    """Check that the pod may evict the victims and would then fit, and earmark its cards."""
    accounts, wanted = state.accounts, state.with_seen_traits(request.reservation)
    if refusal := checks.refuse_hold(state, wanted):
        return refusal
    old = accounts.claims.get(wanted.uid)
    if (pod := state.pods.get(wanted.uid)) is None:
        return Reply(Refused.UNSEEN, "the ledger has not yet seen the pod", old)
    if not pod.preempts:
        return Reply(Refused.PROTECTED, "the pod's preemptionPolicy is Never", old)
    if state.leaves_domain(wanted.namespace, wanted.demand.gang, (wanted.node,)):
        return Reply(Refused.NO_FIT, checks.OUTSIDE_DOMAIN, old)
    victims = _remaining(state, dict.fromkeys(request.victims))
    if why := eviction.why_protected(accounts, wanted.uid, pod.priority, victims):
        return Reply(Refused.PROTECTED, why, old)
    grants = checks.choose_cards(state, wanted, [victim.uid for victim in victims])
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)

    state.reservations[wanted.uid] = Reservation.of(wanted, now)
    claim = _less_victims(build_hold(accounts, state.vendors.quota_charges, wanted, grants), victims)
    _put(state, claim, Cause.EARMARK)
    return Reply(claim=claim)


def follow_victims(state: WriterState, now: float) -> None:
    """Charge each earmark for what the current command's changes have taken from its victims.

    An earmark whose last victim has gone becomes an ordinary hold, with its whole time ahead of it.
    """
    if not state.accounts.victims:
        return
    for uid in sorted(_affected_earmarks(state)):
        old, reservation = state.accounts.claims[uid], state.reservations[uid]
        victims = _remaining(state, old.victims)
        if not victims:
            reservation.deadline = now + reservation.hold_seconds
        _put(state, _charged_anew(state, old, victims), Cause.VICTIMS_CHANGED)


def _affected_earmarks(state: WriterState) -> set[str]:
    """Return the UIDs of the earmarks whose charge the current command may have changed."""
    preemptors, changes = state.accounts.victims, state.outcome.changes
    if any(isinstance(change, NodeChange | QuotaChange) for change in changes):
        return set(preemptors.values())
    changed = (change.uid for change in changes if isinstance(change, ClaimChange))
    return {preemptors[uid] for uid in changed if uid in preemptors}


def _charged_anew(state: WriterState, old: Claim, victims: Sequence[Claim]) -> Claim:
    """Return the earmark on the same cards, charged for all that its remaining victims do not hold."""
    request = Reserve(old.uid, old.namespace, old.name, old.node, state.reservations[old.uid].demand)
    hold = build_hold(
        state.accounts, state.vendors.quota_charges, state.with_seen_traits(request), old.grants
    )
    return _less_victims(hold, victims)


def _remaining(state: WriterState, uids: Iterable[str]) -> list[Claim]:
    return [state.accounts.claims[uid] for uid in uids if uid in state.accounts.claims]


def _less_victims(hold: Claim, victims: Sequence[Claim]) -> Claim:
    """Return the hold as an earmark: charged only for the cards and quota that its victims do not hold."""
    cards, quota = dict(hold.cards), Counter(hold.quota)
    for victim in victims:
        for card in victim.cards.keys() & cards.keys() if victim.node == hold.node else ():
            cards[card] = (cards[card] | victim.cards[card]) - victim.cards[card]
        if victim.namespace == hold.namespace:
            quota.subtract(victim.quota)
    return replace(
        hold,
        cards={card: load for card, load in cards.items() if load != NO_LOAD},
        quota={account: max(quota[account], 0) for account in hold.quota},
        victims=tuple(victim.uid for victim in victims),
    )


def _put(state: WriterState, claim: Claim, cause: Cause) -> None:
    if claim.victims:
        state.put_claim(claim, cause, f"it waits for {len(claim.victims)} preempted pod(s) to end")
    else:
        state.put_claim(claim, cause, "reserved, now that the pods that it preempted have ended")
