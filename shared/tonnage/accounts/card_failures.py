"""Finds the failed cards that a running pod is using."""

from tonnage.accounts.accounts import AccountsView
from tonnage.model.claims import Claim, State


def failed_cards_of(claim: Claim, accounts: AccountsView) -> list[str]:
    """Return the ids of a running pod's cards that are unhealthy, or that its node has stopped listing."""
    cards = accounts.cards(claim.node)
    if not cards or claim.state not in (State.BOUND, State.MOVING) or claim.deleted or claim.withheld:
        return []
    in_use = (id_ for id_, load in claim.cards.items() if load.in_use)
    unnamed = _vendors_with_unnamed_failures(accounts, claim.node)
    return sorted(
        id_ for id_ in in_use if id_ not in cards or cards[id_].failed or cards[id_].vendor in unnamed
    )


def describe_failure(claim: Claim, accounts: AccountsView) -> str:
    """Return the message that tells a pod's owner which of the pod's cards have failed."""
    if is_failure_uncertain(claim, accounts):
        return f"a card on node {claim.node} has failed, and its plugin does not say whether it is this pod's"
    return f"its card {', '.join(failed_cards_of(claim, accounts))} on node {claim.node} has failed"


def is_failure_uncertain(claim: Claim, accounts: AccountsView) -> bool:
    """Return whether the pod's cards count as failed only because the node does not say which card failed."""
    cards, unnamed = accounts.cards(claim.node), _vendors_with_unnamed_failures(accounts, claim.node)
    return any(id_ in cards and cards[id_].vendor in unnamed for id_ in claim.cards)


def _vendors_with_unnamed_failures(accounts: AccountsView, node: str) -> set[str]:
    """Return the vendors of which the node says only how many cards have failed, so that any may be one."""
    inventory = accounts.nodes[node]
    return {card.vendor for card in inventory.cards if card.failed} - inventory.allocatable.keys()
