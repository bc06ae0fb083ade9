"""Reports when pods hold more than there is, which can come about without a grant.

A quota may be lowered, a card may vanish, and an init container may run again.
"""

from collections.abc import Iterable, Set

from tonnage.api.events import Event
from tonnage.ledger.state import WriterState


class Excess:
    """Publishes an event when a card or a quota limit is first exceeded, and counts those that still are."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        # What was last reported: by node its cards, and by namespace its accounts.
        self._cards: dict[str, set[str]] = {}
        self._accounts: dict[str, set[str]] = {}

    def counts(self) -> dict[str, int]:
        """Return how many cards and how many quota accounts are exceeded."""
        return {"card": sum(map(len, self._cards.values())), "quota": sum(map(len, self._accounts.values()))}

    def report(self, nodes: Set[str], namespaces: Set[str]) -> None:
        """Look for new excesses on the nodes and in the namespaces where a total or a limit has moved."""
        if not nodes and not namespaces:
            return
        state = self._state
        # A pod in doubt is overcharged on purpose, so its node and namespace are judged once it is settled.
        for uid, doubted_nodes in state.doubts.items():
            if doubted_nodes:
                nodes, namespaces = nodes - doubted_nodes, namespaces - {state.pods[uid].namespace}
        for node in sorted(nodes):
            self._report_cards(node)
        for namespace in sorted(namespaces):
            if namespace not in state.unpriced:
                self._report_accounts(namespace)

    def _report_cards(self, node: str) -> None:
        loads, cards = self._state.accounts.loads.get(node, {}), self._state.accounts.cards(node)
        exceeded = {id_ for id_, load in loads.items() if id_ not in cards or load.exceeds(cards[id_])}
        for id_ in _remember_and_find_new(self._cards, node, exceeded):
            message = f"pods hold more of card {id_} than the node registers"
            self._state.outcome.events.append(
                Event("card.exceeded", message, node=node, cards={id_: loads[id_]})
            )

    def _report_accounts(self, namespace: str) -> None:
        headrooms = self._state.accounts.quota_headroom(namespace)
        exceeded = {headroom.resource: headroom for headroom in headrooms if headroom.free < 0}
        for account in _remember_and_find_new(self._accounts, namespace, set(exceeded)):
            limit = exceeded[account].limit
            used = limit.amount - exceeded[account].free
            message = f"pods hold {used} of {account}, and quota {limit.source} allows {limit.amount}"
            self._state.outcome.events.append(
                Event("quota.exceeded", message, namespace=namespace, quota={account: used})
            )


def _remember_and_find_new(reported: dict[str, set[str]], key: str, current: set[str]) -> Iterable[str]:
    """Store `current` under `key`, and return the part of it that was not there last time."""
    if not current and key not in reported:
        return ()
    new = current - reported.pop(key, set())
    if current:
        reported[key] = current
    return sorted(new)
