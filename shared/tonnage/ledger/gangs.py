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
from tonnage.ledger.reservations import ASTRAY, barred, fit_on, kept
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
    """The cards that were found for one member, and its node as it then was."""

    usage: NodeUsage
    grants: Grants


def needs_rehearsal(request: ReserveGang) -> bool:
    return sum(len(member.demand.asks) for member in request.members) > _MOST_FITS


def rehearse(state: WriterState, request: ReserveGang) -> Iterator[tuple[str, Rehearsed]]:
    """By member's UID, up to the first that does not fit. Other commands may be applied between any two."""
    accounts, members = state.accounts, [state.as_seen(member) for member in request.members]
    if any(barred(state, member) for member in members):
        return
    claims, replaced = _kept_and_replaced(state, request, members)
    what_if = accounts.what_if(without=replaced)
    sites = {member.node: what_if.node_usage(member.node, ()) for member in members}
    room = what_if.headroom(request.namespace)
    spent: Counter[str] = Counter()
    for member in (member for member in members if member.uid not in claims):
        own = (each for each in room if each.limit.covers(member.demand.traits))
        left = tuple(replace(each, free=each.free - spent[each.resource]) for each in own)
        usage = replace(sites[member.node], headroom=left)
        if isinstance(grants := fit_on(state, member.demand, usage), Refusal) or usage.inventory is None:
            return
        spent.update(state.vendors.quota_charges.cost(grants, usage.inventory.by_id, left))
        taken = {card: usage.loads.get(card, NO_LOAD) + load for card, load in peak_loads(grants).items()}
        sites[member.node] = replace(usage, loads={**usage.loads, **taken})
        yield member.uid, Rehearsed(usage, grants)


def reserve_gang(
    state: WriterState, request: ReserveGang, now: float, rehearsed: Mapping[str, Rehearsed] | None
) -> Reply:
    accounts, members = state.accounts, [state.as_seen(member) for member in request.members]
    for member in members:
        if refusal := barred(state, member):
            return Reply(refusal.refused, f"member {member.name}: {refusal.message}")
    if state.astray(request.namespace, members[0].demand.gang, (member.node for member in members)):
        return Reply(Refused.NO_FIT, ASTRAY)
    claims, replaced = _kept_and_replaced(state, request, members)
    fits, budget = 0, None if rehearsed is None else SearchBudget()
    what_if = accounts.what_if(without=replaced)
    for member in (member for member in members if member.uid not in claims):
        usage = what_if.node_usage(member.node, what_if.headroom(member.namespace, member.demand.traits))
        if (claim := _as_rehearsed(state, member, usage, rehearsed or {})) is None:
            if rehearsed is not None and fits > _MOST_FITS:
                return Reply(Refused.NO_FIT, "too many of its nodes changed while it was being fitted")
            fits += len(member.demand.asks)
            if isinstance(grants := fit_on(state, member.demand, usage, budget), Refusal):
                return _unseated(member, grants)
            claim = build_hold(accounts, state.vendors.quota_charges, member, grants)
        if not what_if.can_host(claim.node, claim.host):
            return Reply(Refused.NO_FIT, f"{claim.node} lacks the CPU or memory for member {claim.name}")
        claims[member.uid] = claim
        what_if.assume(claim)
    for uid in replaced:
        if uid not in claims:
            state.drop(uid, "its gang was reserved without it")
    for member in members:
        state.terms[member.uid] = Reservation.of(member, now)
        state.put(claims[member.uid], f"reserved, with all of gang {request.gang}")
    return Reply()


def release_gang(state: WriterState, request: ReleaseGang) -> Reply:
    """Once a Binding has been allowed, the rest keep their holds."""
    state.cancelled[request.attempt] = None
    if not state.accounts.begun(request.namespace, request.gang):
        for claim in state.accounts.members(request.namespace, request.gang):
            if claim.state is State.HELD and state.terms[claim.uid].attempt == request.attempt:
                state.drop(claim.uid, f"gang {request.gang} did not start")
    return Reply()


def _kept_and_replaced(
    state: WriterState, request: ReserveGang, members: Sequence[Reserve]
) -> tuple[dict[str, Claim], list[str]]:
    """The holds that stay as they are, by UID; and the UIDs of the gang's other pods."""
    accounts = state.accounts
    # An earmark is charged for less than its cards, so the others could not be fitted around it.
    keepers = (m for m in members if m.uid in accounts.claims and not accounts.claims[m.uid].victims)
    claims = {member.uid: claim for member in keepers if (claim := kept(state, member))}
    held = (
        claim.uid for claim in accounts.members(request.namespace, request.gang) if claim.state is State.HELD
    )
    return claims, sorted({*held, *(member.uid for member in members)} - claims.keys())


def _as_rehearsed(
    state: WriterState, member: Reserve, usage: NodeUsage, rehearsed: Mapping[str, Rehearsed]
) -> Claim | None:
    found = rehearsed.get(member.uid)
    if found is None or (found.usage.inventory, found.usage.loads) != (usage.inventory, usage.loads):
        return None
    claim = build_hold(state.accounts, state.vendors.quota_charges, member, found.grants)
    return None if shortfall(claim.quota, usage.headroom) else claim


def _unseated(member: Reserve, refusal: Refusal) -> Reply:
    return Reply(Refused.NO_FIT, f"member {member.name} on {member.node}: {describe([refusal])}")
