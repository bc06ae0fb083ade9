"""Keeps each claim's quota charge in step with the narrowed limits of its namespace.

A narrowed limit counts only some card models or some pods, so it has an account of its own. To price a claim
is to work out its share of each such account. That must be done again when limits or cards change.
"""

from collections.abc import Iterable

from tonnage.accounts import charging
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.state import WriterState
from tonnage.model.claims import Claim, ClaimKind

# A claim may count under 64 limits, so this many take some milliseconds.
_PRICED_AT_ONCE = 32


def priced(state: WriterState, claim: Claim) -> Claim:
    """Return the claim with its charge to its queue, and to each of its namespace's narrowed limits."""
    return _with_present_price(state, claim) if charging.needs_price(state.accounts, claim) else claim


def reprice(state: WriterState, claims: Iterable[Claim]) -> None:
    """Price claims again, after a change in which limits there are, or in which model a card is.

    Earmarks are left out, because `earmarks.follow_victims` works out their charge.
    """
    for claim in claims:
        if claim.kind is not ClaimKind.EARMARK:
            state.put_claim(_with_present_price(state, claim), Cause.REPRICED)


def start_repricing(state: WriterState, namespace: str) -> None:
    """Begin to price all of a namespace's claims again.

    A large namespace takes several `Reprice` commands, so that none of them holds the writer for long.
    """
    state.unpriced[namespace] = state.claim_keys_in(namespace)
    _reprice_some(state, namespace)


def continue_repricing(state: WriterState) -> None:
    """Price a few more claims, if any are left. Namespaces take turns."""
    if state.unpriced:
        _reprice_some(state, next(iter(state.unpriced)))


def _reprice_some(state: WriterState, namespace: str) -> None:
    """Price the namespace's next few claims, and queue it behind the others if it has more."""
    keys, claims = state.unpriced.pop(namespace), state.accounts.claims
    batch = keys[-_PRICED_AT_ONCE:]
    del keys[-_PRICED_AT_ONCE:]
    reprice(state, [claims[key] for key in reversed(batch) if key in claims])
    state.outcome.namespaces.add(namespace)
    if keys:
        state.unpriced[namespace] = keys


def _with_present_price(state: WriterState, claim: Claim) -> Claim:
    return charging.priced(state.accounts, state.vendors.quota_charges, claim, state.traits(claim.uid))
