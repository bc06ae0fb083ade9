"""Keeps what victims will leave for the pod that preempts them.

An earmark is a hold that is charged only for what its victims do not hold. It grows in the very command
that shrinks them, so nothing is ever free in between, and no total passes its limit.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.accounts.changes import Change, ClaimChange, NodeChange, QuotaChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Earmark, Refused, Reply, Reserve
from tonnage.ledger.reservations import ASTRAY, barred, choose
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe


def earmark(state: WriterState, request: Earmark, now: float) -> Reply:
    accounts, pod = state.accounts, state.as_seen(request.reservation)
    if refusal := barred(state, pod):
        return refusal
    old = accounts.claims.get(pod.uid)
    if (seen := state.pods.get(pod.uid)) is None:
        return Reply(Refused.UNSEEN, "the ledger has not yet seen the pod", old)
    if not seen.preempts:
        return Reply(Refused.PROTECTED, "the pod's preemptionPolicy is Never", old)
    if state.astray(pod.namespace, pod.demand.gang, (pod.node,)):
        return Reply(Refused.NO_FIT, ASTRAY, old)
    victims = [accounts.claims[uid] for uid in dict.fromkeys(request.victims) if uid in accounts.claims]
    if why := eviction.why_protected(accounts, pod.uid, seen.priority, victims):
        return Reply(Refused.PROTECTED, why, old)
    grants = choose(state, pod, without=[victim.uid for victim in victims])
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)
    state.terms[pod.uid] = Reservation.of(pod, now)
    claim = _beyond(build_hold(accounts, state.vendors.quota_charges, pod, grants), victims)
    _put(state, claim)
    return Reply(claim=claim)


def follow_victims(state: WriterState, changes: Sequence[Change], now: float) -> None:
    """Call it at the end of every command, and before any grant that follows a claim's change within one."""
    accounts = state.accounts
    if not accounts.victims:
        return
    if any(isinstance(change, NodeChange | QuotaChange) for change in changes):
        uids = set(accounts.victims.values())
    else:
        changed = (change.uid for change in changes if isinstance(change, ClaimChange))
        uids = {accounts.victims[uid] for uid in changed if uid in accounts.victims}
    for old in map(accounts.claims.__getitem__, sorted(uids)):
        terms = state.terms[old.uid]
        request = state.as_seen(Reserve(old.uid, old.namespace, old.name, old.node, terms.demand))
        victims = [accounts.claims[uid] for uid in old.victims if uid in accounts.claims]
        if not victims:
            terms.deadline = now + terms.hold_seconds
        _put(state, _beyond(build_hold(accounts, state.vendors.quota_charges, request, old.grants), victims))


def _put(state: WriterState, claim: Claim) -> None:
    if claim.victims:
        state.put(claim, f"it waits for {len(claim.victims)} preempted pod(s) to end", "earmarked")
    else:
        state.put(claim, "reserved, now that the pods that it preempted have ended")


def _beyond(whole: Claim, victims: Sequence[Claim]) -> Claim:
    cards, quota = dict(whole.cards), Counter(whole.quota)
    for victim in victims:
        for card in victim.cards.keys() & cards.keys() if victim.node == whole.node else ():
            cards[card] = (cards[card] | victim.cards[card]) - victim.cards[card]
        if victim.namespace == whole.namespace:
            quota.subtract(victim.quota)
    return replace(
        whole,
        cards={card: load for card, load in cards.items() if load != NO_LOAD},
        quota={name: max(quota[name], 0) for name in whole.quota},
        victims=tuple(victim.uid for victim in victims),
    )
