"""Holds cards for all members of a gang, or for none.

To fit hundreds of members can take seconds, which is too long for one command. So a large gang is first
rehearsed, one member at a time and on a copy. The command then takes each result whose node is unchanged.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Refused, ReleaseGang, Reply, Reserve, ReserveGang
from tonnage.ledger import checks
from tonnage.ledger.lifecycle import Cause, Stage, stage_of
from tonnage.ledger.state import Reservation, WriterState
from tonnage.model.charge import peak_loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD
from tonnage.model.quota import shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants
from tonnage.placement.search import NodeUsage

# The most containers that one command fits afresh.
_MOST_FITS = 128


@dataclass(frozen=True, slots=True)
class Rehearsed:
    """The cards that a rehearsal found for one member, and the member's node as it then was."""

    usage: NodeUsage
    grants: Grants


def needs_rehearsal(request: ReserveGang) -> bool:
    """Return whether the gang has too many containers to be fitted within one command."""
    return sum(len(member.demand.asks) for member in request.members) > _MOST_FITS


def rehearse(state: WriterState, request: ReserveGang) -> Iterator[tuple[str, Rehearsed]]:
    """Yield each member's UID with its cards, up to the first member that does not fit.

    Nothing is changed, and other commands may be applied between any two results.
    """
    members = [state.with_seen_traits(member) for member in request.members]
    if any(checks.refuse_hold(state, member) for member in members):
        return
    kept, replaced = _kept_and_replaced(state, request, members)
    what_if = state.accounts.what_if(without=sorted(replaced))
    usages = {member.node: what_if.node_usage(member.node, ()) for member in members}
    at_start = what_if.headroom(request.namespace)
    spent: Counter[str] = Counter()
    for member in members:
        if member.uid in kept:
            continue
        headroom = tuple(
            replace(left, free=left.free - spent[left.resource])
            for left in at_start
            if left.limit.covers(member.demand.traits)
        )
        usage = replace(usages[member.node], headroom=headroom)
        grants = checks.fit_on(state, member.demand, usage)
        if isinstance(grants, Refusal) or usage.inventory is None:
            return
        spent.update(state.vendors.quota_charges.cost(grants, usage.inventory.by_id, headroom))
        taken = {card: usage.loads.get(card, NO_LOAD) + load for card, load in peak_loads(grants).items()}
        usages[member.node] = replace(usage, loads={**usage.loads, **taken})
        yield member.uid, Rehearsed(usage, grants)


def reserve_gang(
    state: WriterState, request: ReserveGang, now: float, rehearsed: Mapping[str, Rehearsed] | None
) -> Reply:
    """Hold cards for every member in place of the gang's earlier holds, or refuse and change nothing."""
    members = [state.with_seen_traits(member) for member in request.members]
    for member in members:
        if refusal := checks.refuse_hold(state, member):
            return Reply(refusal.refused, f"member {member.name}: {refusal.message}")
    if state.leaves_domain(request.namespace, members[0].demand.gang, [member.node for member in members]):
        return Reply(Refused.NO_FIT, checks.OUTSIDE_DOMAIN)
    kept, replaced = _kept_and_replaced(state, request, members)
    seats = _fit_all_or_none(_MemberFitter(state, kept, replaced, rehearsed), members)
    if isinstance(seats, Reply):
        return seats

    for uid in sorted(replaced - {member.uid for member, _ in seats}):
        state.drop_claim(uid, Cause.RELEASE, "its gang was reserved without it")
    for member, claim in seats:
        state.reservations[member.uid] = Reservation.of(member, now)
        state.put_claim(claim, Cause.RESERVE, f"reserved, with all of gang {request.gang}")
    return Reply()


def release_gang(state: WriterState, request: ReleaseGang) -> Reply:
    """End the gang's holds of one attempt, unless a Binding has been allowed: then all keep their holds."""
    state.cancelled_attempts[request.attempt] = None
    if not state.accounts.begun(request.namespace, request.gang):
        for claim in state.accounts.members(request.namespace, request.gang):
            if claim.state is State.HELD and state.reservations[claim.uid].attempt == request.attempt:
                state.drop_claim(claim.uid, Cause.RELEASE, f"gang {request.gang} did not start")
    return Reply()


class _MemberFitter:
    """Fits a gang's members one after another, each beside those before it, without changing the accounts."""

    def __init__(
        self,
        state: WriterState,
        kept: Mapping[str, Claim],
        replaced: set[str],
        rehearsed: Mapping[str, Rehearsed] | None,
    ) -> None:
        self._state = state
        self._kept = kept
        self._rehearsed = rehearsed
        self._what_if = state.accounts.what_if(without=sorted(replaced))
        # The members of a rehearsed gang that must be fitted afresh share one budget.
        self._budget = None if rehearsed is None else SearchBudget()
        self._fits = 0

    def fit(self, member: Reserve) -> Claim | Reply:
        """Return the member's hold, or the refusal of the whole gang."""
        if member.uid in self._kept:
            return self._kept[member.uid]
        what_if = self._what_if
        usage = what_if.node_usage(member.node, what_if.headroom(member.namespace, member.demand.traits))
        hold = self._as_rehearsed(member, usage) or self._fit_afresh(member, usage)
        if isinstance(hold, Reply):
            return hold
        if not what_if.can_host(hold.node, hold.host):
            return Reply(Refused.NO_FIT, f"{hold.node} lacks the CPU or memory for member {hold.name}")
        what_if.assume(hold)
        return hold

    def _as_rehearsed(self, member: Reserve, usage: NodeUsage) -> Claim | None:
        """Return the hold on the rehearsed cards, if the node is as it was and the quota still takes it."""
        earlier = (self._rehearsed or {}).get(member.uid)
        if earlier is None or (earlier.usage.inventory, earlier.usage.loads) != (
            usage.inventory,
            usage.loads,
        ):
            return None
        hold = self._build_hold(member, earlier.grants)
        return None if shortfall(hold.quota, usage.headroom) else hold

    def _fit_afresh(self, member: Reserve, usage: NodeUsage) -> Claim | Reply:
        if self._rehearsed is not None and self._fits > _MOST_FITS:
            return Reply(Refused.NO_FIT, "too many of its nodes changed while it was being fitted")
        self._fits += len(member.demand.asks)
        grants = checks.fit_on(self._state, member.demand, usage, self._budget)
        if isinstance(grants, Refusal):
            return Reply(Refused.NO_FIT, f"member {member.name} on {member.node}: {describe([grants])}")
        return self._build_hold(member, grants)

    def _build_hold(self, member: Reserve, grants: Grants) -> Claim:
        return build_hold(self._state.accounts, self._state.vendors.quota_charges, member, grants)


def _fit_all_or_none(
    fitter: _MemberFitter, members: Sequence[Reserve]
) -> list[tuple[Reserve, Claim]] | Reply:
    """Return every member with its hold, or the first refusal. Part of a gang would hold cards in vain."""
    seats = []
    for member in members:
        hold = fitter.fit(member)
        if isinstance(hold, Reply):
            return hold
        seats.append((member, hold))
    return seats


def _kept_and_replaced(
    state: WriterState, request: ReserveGang, members: Sequence[Reserve]
) -> tuple[dict[str, Claim], set[str]]:
    """Return the members' holds that stay as they are, by UID; and the UIDs of the gang's other pods."""
    accounts, kept = state.accounts, {}
    for member in members:
        # An earmark is charged for less than its cards, so the others could not be fitted around it.
        if stage_of(accounts.claims.get(member.uid)) is not Stage.HELD:
            continue
        if hold := checks.kept_hold(state, member):
            kept[member.uid] = hold
    gang = accounts.members(request.namespace, request.gang)
    held = {claim.uid for claim in gang if claim.state is State.HELD}
    return kept, (held | {member.uid for member in members}) - kept.keys()
