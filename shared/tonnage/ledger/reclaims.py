"""Checks an earmark that takes cards from other queues, on its final set of seats and victims."""

from collections.abc import Collection, Sequence

from tonnage.accounts.eviction import is_condemned
from tonnage.accounts.queues.reclaim import Borrowers, lacks_guarantee
from tonnage.api.accounting import Refused, Reply
from tonnage.ledger.state import WriterState
from tonnage.model.claims import Claim
from tonnage.model.queue import RECLAIMING
from tonnage.model.quota import queue_shortfall
from tonnage.model.refusal_messages import describe_shortfall


def refuse_reclaim(
    state: WriterState, holds: Sequence[Claim], victim_uids: Sequence[str], replaced: Collection[str]
) -> Reply | None:
    """Return the refusal if the holds break the rule in `tonnage.accounts.queues.reclaim`; otherwise None.

    `victim_uids` are as requested, those that have ended included. `replaced` are the claims it replaces.
    """
    accounts, queues = state.accounts, state.accounts.queues
    if (tree := queues.in_use) is None:
        return None
    claimant = queues.path_of(holds[0])
    victims = [each for each in _undecided(state, victim_uids) if queues.path_of(each) != claimant]
    if not victims:
        return None
    before = accounts.what_if(without=replaced)
    borrowers = Borrowers(before, tree, for_guarantee=lacks_guarantee(before, tree, claimant))
    if why := borrowers.why_not(claimant, victims):
        return Reply(Refused.PROTECTED, why)
    after = before.what_if(without=victim_uids)
    for hold in holds:
        headroom = after.queue_headroom(hold.namespace, (*state.traits(hold.uid), RECLAIMING))
        if short := queue_shortfall(hold.fractions, headroom):
            return Reply(Refused.PROTECTED, describe_shortfall(short))
        after.assume(hold)
    return None


def _undecided(state: WriterState, uids: Sequence[str]) -> list[Claim]:
    """Return the victims whose eviction could still be called off.

    Once one victim has gone, to spare the rest would waste it. And their queue is by then nearer its share.
    A new writer has not seen the first go, and can tell only by a gang's marks.
    """
    accounts = state.accounts
    claims = [accounts.claims[uid] for uid in uids if uid in accounts.claims]
    has_begun = any(claim.leaving for claim in claims) or any(uid in state.gone for uid in uids)
    return [
        claim
        for claim in claims
        if not (
            claim.leaving or is_condemned(accounts, claim) or (has_begun and claim.uid in accounts.victims)
        )
    ]
