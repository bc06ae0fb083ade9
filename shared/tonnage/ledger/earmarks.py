"""Keeps what victims will leave for the pod, or the gang, that preempts them.

An earmark is a hold that is charged only for what its victims do not hold. It grows in the very command that
shrinks the victims' claims, so nothing is ever free in between, and no total passes its limit. A gang's seats
are earmarked together, wait for all of the victims, and end together.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from math import inf

from tonnage.accounts import eviction
from tonnage.accounts.changes import ClaimChange, NodeChange, QuotaChange
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Earmark, Refused, Reply, Reserve
from tonnage.api.events import Event
from tonnage.ledger import checks
from tonnage.ledger.earmarked import Earmarked
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.reclaims import refuse_reclaim
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.claims import Claim, ClaimKind
from tonnage.model.naming import ANOTHER_POD, NAME_ALL, Naming
from tonnage.model.objects import Metadata
from tonnage.model.queue import queue_label
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe


def earmark(state: WriterState, request: Earmark, now: float) -> Reply:
    """Check that the pod may evict the victims and would then fit, and earmark its cards."""
    accounts, wanted = state.accounts, state.with_seen_traits(request.reservation)
    if refusal := checks.refuse_hold(state, wanted) or checks.refuse_parting(state, wanted):
        return refusal
    old, victims = accounts.claims.get(wanted.uid), remaining(state, request.victims)
    if refusal := refuse_victims(state, [wanted], victims, {wanted.uid}, moves=request.moves):
        return Reply(refusal.refused, refusal.message, old)
    if state.leaves_domain(wanted.namespace, wanted.demand.gang, (wanted.node,)):
        return Reply(Refused.NO_FIT, checks.OUTSIDE_DOMAIN, old)
    if _evicts_own_gang(state, wanted, victims):
        return Reply(Refused.PROTECTED, "a pod may not evict members of the gang that it joins", old)
    grants = checks.choose_cards(state, wanted, victims)
    if isinstance(grants, Refusal):
        return Reply(Refused.NO_FIT, describe([grants]), old)

    hold = build_hold(accounts, state.vendors.quota_charges, wanted, grants)
    if not request.moves and (refusal := refuse_reclaim(state, [hold], request.victims, [wanted.uid])):
        return Reply(refusal.refused, refusal.message, old)
    state.reservations[wanted.uid] = Reservation.of(wanted, now)
    keep(state, [hold], victims, Cause.EARMARK)
    return Reply(claim=accounts.claims[wanted.uid])


def remaining(state: WriterState, uids: Iterable[str]) -> list[str]:
    """Return those of the victims that have not ended, each once."""
    return [uid for uid in dict.fromkeys(uids) if uid in state.accounts.claims or uid in state.claimless]


def refuse_victims(
    state: WriterState,
    preemptors: Sequence[Reserve],
    victims: Sequence[str],
    replaced: Container[str],
    *,
    moves: bool,
) -> Reply | None:
    """Return the refusal, unless each of the pods may evict all of the victims.

    `replaced` has the UIDs of the claims that the request replaces, whose victims it may take over.
    """
    pods = [state.pods[each.uid] for each in preemptors if each.uid in state.pods]
    if len(pods) < len(preemptors):
        return Reply(Refused.UNSEEN, "the ledger has not yet seen the pod")
    if not all(pod.preempts for pod in pods):
        return Reply(Refused.PROTECTED, "the pod's preemptionPolicy is Never")
    if moves and state.accounts.queues.tree is None:
        return Reply(Refused.PROTECTED, "pods are moved only while queues are on")
    queue = state.accounts.queues.path(pods[0].namespace, queue_label(pods[0].traits))
    priority = inf if moves else min(pod.priority for pod in pods)
    preemptor = eviction.Preemptor(priority, queue, state.protected_since, state.unix_time)
    why = eviction.why_protected(state.accounts, replaced, preemptor, victims)
    return Reply(Refused.PROTECTED, why) if why else None


def keep(state: WriterState, holds: Sequence[Claim], victims: Sequence[str], cause: Cause) -> None:
    """Store holds that were fitted as if the victims had ended, as one earmark."""
    earmarked = Earmarked(holds, {uid: state.accounts.claims.get(uid) for uid in victims})
    state.earmarks.update(dict.fromkeys(earmarked.holds, earmarked))
    _put(state, earmarked, earmarked.claims.values(), cause)


def follow_victims(state: WriterState, now: float) -> None:
    """Charge each earmark for what the current command's changes have taken from its victims.

    An earmark whose last victim has gone becomes ordinary holds, with their whole time ahead of them.
    """
    if not state.earmarks:
        return
    changes = list(state.outcome.changes)
    changed = [change.uid for change in changes if isinstance(change, ClaimChange)]
    for uid in changed:
        _end_if_seat_lost(state, uid)
    for uid in (*changed, *state.outcome.claimless_gone):
        if earmarked := state.earmarks.get(state.accounts.victims.get(uid, "")):
            _follow_victim(state, earmarked, uid, now)
    nodes = {change.name for change in changes if isinstance(change, NodeChange)}
    namespaces = {change.namespace for change in changes if isinstance(change, QuotaChange)}
    for earmarked in dict.fromkeys(state.earmarks.values()) if nodes or namespaces else ():
        if earmarked.namespace in namespaces or not nodes.isdisjoint(earmarked.holds_on):
            _price_again(state, earmarked)


def report_eviction(state: WriterState, pod: Metadata) -> None:
    """Name victim and preemptor in the events, if this is the first sign that a victim is being deleted."""
    accounts = state.accounts
    claim, seat = accounts.claims.get(pod.uid), accounts.claims.get(accounts.victims.get(pod.uid, ""))
    mark = claim.eviction if claim else None
    before = claim or state.claimless.get(pod.uid)
    if before is None or before.leaving or not (seat or mark):
        return
    message = partial(_describe_eviction, pod, seat, mark.preemptor if mark else "")
    state.outcome.events.append(_event("pod.preempted", message, pod, before.node))
    if seat:
        state.outcome.events.append(_event("pod.preempting", message, seat, seat.node))


def _describe_eviction(victim: Metadata, seat: Claim | None, marked_for: str, naming: Naming) -> str:
    preemptor = naming.pod(seat.namespace, seat.name) if seat else marked_for
    if seat and seat.gang and naming.shows(seat.namespace):
        preemptor = f"{preemptor}, of gang {seat.gang}"
    if not seat and preemptor and not naming.shows(preemptor.partition("/")[0]):
        preemptor = ANOTHER_POD
    why = f"for {preemptor}" if preemptor else "because its gang stayed below its size"
    return f"{naming.pod(victim.namespace, victim.name)} is evicted {why}"


def _event(event: str, message: Callable[[Naming], str], pod: Metadata | Claim, node: str) -> Event:
    return Event(
        event,
        message(NAME_ALL),
        namespace=pod.namespace,
        pod=pod.name,
        uid=pod.uid,
        node=node,
        tenant_message=message(Naming(pod.namespace)),
    )


def _evicts_own_gang(state: WriterState, wanted: Reserve, victims: Sequence[str]) -> bool:
    """Return whether a victim runs in the gang that the pod joins, without which it could not start."""
    gang = wanted.demand.gang
    own = state.accounts.joined(wanted.namespace, gang) if gang else None
    return own is not None and not own.bound.keys().isdisjoint(victims)


def _end_if_seat_lost(state: WriterState, uid: str) -> None:
    """End the earmark of which `uid` was a seat, if it no longer is. The other seats would wait in vain."""
    earmarked = state.earmarks.get(uid)
    if earmarked is None or _is_earmark(state, uid):
        return
    for seat in earmarked.holds:
        if state.earmarks.get(seat) is earmarked:
            del state.earmarks[seat]
            if _is_earmark(state, seat):
                state.drop_claim(seat, Cause.RELEASE, "its gang's earmark has lost a seat")


def _is_earmark(state: WriterState, uid: str) -> bool:
    claim = state.accounts.claims.get(uid)
    return claim is not None and claim.kind is ClaimKind.EARMARK


def _follow_victim(state: WriterState, earmarked: Earmarked, uid: str, now: float) -> None:
    if uid not in earmarked.victims:
        return
    if not remaining(state, (uid,)):
        _put(state, earmarked, earmarked.victim_ended(uid), Cause.VICTIMS_CHANGED)
        for seat in () if earmarked.victims else earmarked.holds:
            state.reservations[seat].deadline = now + state.reservations[seat].hold_seconds
    elif _charge(state.accounts.claims.get(uid)) != _charge(earmarked.victims[uid]):
        keep(state, list(earmarked.holds.values()), list(earmarked.victims), Cause.VICTIMS_CHANGED)


def _charge(victim: Claim | None) -> object:
    return victim and (victim.node, victim.cards, victim.quota)


def _price_again(state: WriterState, earmarked: Earmarked) -> None:
    """Work out the seats' whole charges again, on the same cards, after cards or limits have changed."""
    holds = []
    for old in earmarked.holds.values():
        request = Reserve(old.uid, old.namespace, old.name, old.node, state.reservations[old.uid].demand)
        request = state.with_seen_traits(request)
        holds.append(build_hold(state.accounts, state.vendors.quota_charges, request, old.grants, old.owners))
    keep(state, holds, list(earmarked.victims), Cause.VICTIMS_CHANGED)


def _put(state: WriterState, earmarked: Earmarked, claims: Iterable[Claim], cause: Cause) -> None:
    for claim in claims:
        if earmarked.victims:
            state.put_claim(claim, cause, f"it waits for {len(earmarked.victims)} preempted pod(s) to end")
        else:
            del state.earmarks[claim.uid]
            state.put_claim(claim, cause, "reserved, now that the pods that it preempted have ended")
