"""Holds cards for all members of a gang, or for none."""

from tonnage.ledger.books import ClaimChange, State
from tonnage.ledger.commands import Refused, ReleaseGang, Reply, ReserveGang
from tonnage.ledger.desk import Desk, Terms
from tonnage.ledger.holds import hold
from tonnage.ledger.requests import ASTRAY, barred, choose, kept
from tonnage.placement.refusal import Refusal, describe


def reserve_gang(desk: Desk, request: ReserveGang, now: float) -> Reply:
    books, members = desk.books, [desk.as_seen(member) for member in request.members]
    for member in members:
        if refusal := barred(desk, member):
            return Reply(refusal.refused, f"member {member.name}: {refusal.message}")
    if desk.astray(request.namespace, members[0].demand.gang, (member.node for member in members)):
        return Reply(Refused.NO_FIT, ASTRAY)
    # An earmark is charged for less than its cards, so the others could not be fitted around it.
    keepers = (m for m in members if m.uid in books.claims and not books.claims[m.uid].victims)
    claims = {member.uid: claim for member in keepers if (claim := kept(desk, member))}
    held = (
        claim.uid for claim in books.members(request.namespace, request.gang) if claim.state is State.HELD
    )
    replaced = sorted({*held, *(member.uid for member in members)} - claims.keys())
    with books.what_if(books.without(replaced)) as suppose:
        for member in (member for member in members if member.uid not in claims):
            if isinstance(grants := choose(desk, member), Refusal):
                return Reply(Refused.NO_FIT, f"member {member.name} on {member.node}: {describe([grants])}")
            claim = claims[member.uid] = hold(books, desk.vendors.tariff, member, grants)
            if not books.can_host(claim.node, claim.host):
                return Reply(Refused.NO_FIT, f"{claim.node} lacks the CPU or memory for member {claim.name}")
            suppose(ClaimChange(claim.uid, claim))
    for uid in replaced:
        if uid not in claims:
            desk.drop(uid, "its gang was reserved without it")
    for member in members:
        desk.terms[member.uid] = Terms.of(member, now)
        desk.put(claims[member.uid], f"reserved, with all of gang {request.gang}")
    return Reply()


def release_gang(desk: Desk, request: ReleaseGang) -> Reply:
    """Once a Binding has been allowed, the rest keep their holds."""
    desk.cancelled[request.attempt] = None
    if not desk.books.begun(request.namespace, request.gang):
        for claim in desk.books.members(request.namespace, request.gang):
            if claim.state is State.HELD and desk.terms[claim.uid].attempt == request.attempt:
                desk.drop(claim.uid, f"gang {request.gang} did not start")
    return Reply()
