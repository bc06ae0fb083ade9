"""Holds or earmarks cards for all members of a gang, or for none.

To fit thousands of members can take seconds, which is too long for one command. So a large gang is first
rehearsed, one member at a time and on a copy. The command then takes each result whose node is unchanged.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tonnage.api.accounting import Refused, ReleaseGang, Reply, Reserve, ReserveGang
from tonnage.ledger import checks, earmarks
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.member_fitter import MOST_FITS, Fitted, MemberFitter
from tonnage.ledger.reclaims import refuse_reclaim
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.claims import Claim
from tonnage.model.gang import MAX_OWNERS, Gang, Owners


def needs_rehearsal(request: ReserveGang) -> bool:
    """Return whether the gang has too many containers to be fitted within one command."""
    return sum(len(member.demand.asks) for member in request.members) > MOST_FITS


def rehearse(state: WriterState, request: ReserveGang) -> Iterator[Fitted | None]:
    """Yield each member's hold, up to the first member that does not fit, and None for any other step.

    Nothing is changed, and other commands may be applied between any two steps.
    """
    members = [state.with_seen_traits(member) for member in request.members]
    if any(checks.refuse_hold(state, member) for member in members):
        return
    without = _replaced(state, request).union(request.victims)
    for step in MemberFitter(state, members, _owners(state, request), without, None).fit():
        if isinstance(step, Reply):
            return
        yield step


def reserve_gang(
    state: WriterState, request: ReserveGang, now: float, rehearsed: Mapping[str, Fitted] | None
) -> Reply:
    """Hold cards for every member in place of the gang's earlier holds, or refuse and change nothing."""
    members = [state.with_seen_traits(member) for member in request.members]
    for member in members:
        if refusal := checks.refuse_hold(state, member):
            return Reply(refusal.refused, f"member {member.name}: {refusal.message}")
    nodes = {member.node for member in members}
    if any(state.leaves_domain(request.namespace, gang, nodes) for gang in _declared(members)[:MAX_OWNERS]):
        return Reply(Refused.NO_FIT, checks.OUTSIDE_DOMAIN)
    replaced, victims = _replaced(state, request), earmarks.remaining(state, request.victims)
    if victims and (
        refusal := earmarks.refuse_victims(state, members, victims, replaced, moves=request.moves)
    ):
        return refusal
    fitter = MemberFitter(state, members, _owners(state, request), replaced.union(victims), rehearsed)
    seats = _fit_all_or_none(fitter)
    if isinstance(seats, Reply):
        return seats
    holds = [seat.hold for seat in seats]
    if victims and not request.moves and (refusal := refuse_reclaim(state, holds, request.victims, replaced)):
        return refusal
    for uid in sorted(replaced - {seat.hold.uid for seat in seats}):
        state.drop_claim(uid, Cause.RELEASE, "its gang was reserved without it")
    for seat in seats:
        state.reservations[seat.hold.uid] = _no_shorter(state, seat.member, now)
    if victims:
        earmarks.keep(state, holds, victims, Cause.EARMARK)
    else:
        for seat in seats:
            state.put_claim(seat.hold, Cause.RESERVE, f"reserved, with all of gang {request.gang}")
    return Reply()


def release_gang(state: WriterState, request: ReleaseGang) -> Reply:
    """End the gang's holds of one attempt, unless a Binding has been allowed: then all keep their holds."""
    state.cancelled_attempts[request.attempt] = None
    for roll in list(state.accounts.gangs.named(request.namespace, request.gang).values()):
        holds = [
            hold for uid, hold in roll.held.items() if state.reservations[uid].attempt == request.attempt
        ]
        for hold in holds if holds and not is_running(state, holds[0]) else ():
            state.drop_claim(hold.uid, Cause.RELEASE, f"gang {request.gang} did not start")
    return Reply()


def is_running(state: WriterState, claim: Claim) -> bool:
    """Return whether another member of the claim's gang stays on a node, and so waits for this one.

    A member whose Binding did not record its gang's owners may be of any gang of that name.
    """
    rolls = state.accounts.gangs.named(claim.namespace, claim.gang)
    own = (rolls[owners] for owners in (claim.owners, ()) if owners in rolls)
    return any(other.uid != claim.uid for roll in own for other in state.accounts.staying(roll))


def has_all_seats(state: WriterState, claim: Claim, gang: Gang) -> bool:
    """Return whether as many members as the claim's gang needs have a hold that could be committed now."""
    # Each member will ask, and to look at every seat each time would take a large gang minutes.
    question = (claim.gang_key, gang.first_members), state.accounts.revision
    if question == state.found_incomplete:
        return False
    holds = state.accounts.gangs.of(claim).held
    ready = (checks.still_fits(state, hold) for uid, hold in holds.items() if uid not in state.earmarks)
    if len(holds) >= gang.first_members and sum(ready) >= gang.first_members:
        return True
    state.found_incomplete = question
    return False


def _no_shorter(state: WriterState, member: Reserve, now: float) -> Reservation:
    """Return a member's new reservation, which lasts at least as long as the hold that it replaces.

    Another scheduler may have permitted the gang's binds, and its members count on the long hold for that.
    """
    new, old = Reservation.of(member, now), state.reservations.get(member.uid)
    if old is not None and member.uid not in state.earmarks:
        new.deadline = max(new.deadline, old.deadline)
    return new


def _fit_all_or_none(fitter: MemberFitter) -> list[Fitted] | Reply:
    """Return every member with its hold, or the first refusal. Part of a gang would hold cards in vain."""
    seats = []
    for step in filter(None, fitter.fit()):
        if isinstance(step, Reply):
            return step
        seats.append(step)
    return seats


def _declared(members: Sequence[Reserve]) -> list[Gang]:
    """Return the members' declarations, which is one for each of their owners."""
    return list(filter(None, dict.fromkeys(member.demand.gang for member in members)))


def _owners(state: WriterState, request: ReserveGang) -> Owners:
    """Return the owners of the gang that these members form, or join.

    A gang of several owners also takes in any that has too few waiting pods for a gang of its own. A gang of
    one owner does not: the other's pods may be only the first of a second Job.
    """
    accounts, namespace, name = state.accounts, request.namespace, request.gang
    gangs = _declared(request.members)
    joined = accounts.joined(namespace, gangs[0])
    if joined and all(accounts.joined(namespace, gang) is joined for gang in gangs[1:]):
        return joined.owners
    if len(owners := {gang.owner for gang in gangs}) == 1:
        return tuple(owners)
    waiting = Counter(
        pod.owner
        for pod in state.pods.values()
        if pod.gang == name and pod.namespace == namespace and not pod.node
    )
    size = gangs[0].size
    too_few = (owner for owner, count in waiting.items() if count < size)
    owners.update(owner for owner in too_few if not accounts.joins(namespace, Gang(name, size, owner=owner)))
    return tuple(sorted(owners)) if len(owners) <= MAX_OWNERS else ()


def _replaced(state: WriterState, request: ReserveGang) -> set[str]:
    """Return the UIDs of the members, and of all pods that are seated with any pod of the members' owners."""
    owners = {gang.owner for gang in _declared(request.members)}
    replaced = {member.uid for member in request.members}
    for roll in state.accounts.gangs.named(request.namespace, request.gang).values():
        seated = (state.reservations[uid].demand.gang for uid in roll.held)
        if not replaced.isdisjoint(roll.held) or any(gang and gang.owner in owners for gang in seated):
            replaced.update(roll.held)
    return replaced
