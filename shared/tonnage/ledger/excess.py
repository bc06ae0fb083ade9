"""Reports when pods hold more than there is, which can come about without a grant.

A quota may be lowered, a card may vanish, and an init container may run again.
"""

from collections.abc import Iterable

from tonnage.api.events import Event
from tonnage.ledger.state import WriterState


class Excess:
    def __init__(self, state: WriterState) -> None:
        self._state = state
        # What was last reported: by node its cards, and by namespace its accounts.
        self._cards: dict[str, set[str]] = {}
        self._accounts: dict[str, set[str]] = {}

    def counts(self) -> dict[str, int]:
        return {"card": sum(map(len, self._cards.values())), "quota": sum(map(len, self._accounts.values()))}

    def report(self) -> None:
        """Looks wherever the current command moved a total or a limit."""
        state, outcome = self._state, self._state.outcome
        # A pod in doubt is overcharged on purpose, so its accounts are judged once it is settled.
        for uid, nodes in state.doubts.items():
            if nodes:
                outcome.nodes -= nodes
                outcome.namespaces.discard(state.pods[uid].namespace)
        for node in sorted(outcome.nodes):
            self._report_cards(node)
        for namespace in sorted(outcome.namespaces):
            if namespace not in state.unpriced:
                self._report_accounts(namespace)

    def _report_cards(self, node: str) -> None:
        loads, cards = self._state.accounts.loads.get(node, {}), self._state.accounts.cards(node)
        over = {id_ for id_, load in loads.items() if id_ not in cards or load.exceeds(cards[id_])}
        for id_ in _newly(self._cards, node, over):
            message = f"pods hold more of card {id_} than the node registers"
            self._state.outcome.events.append(
                Event("card.exceeded", message, node=node, cards={id_: loads[id_]})
            )

    def _report_accounts(self, namespace: str) -> None:
        over = {room.resource: room for room in self._state.accounts.headroom(namespace) if room.free < 0}
        for account in _newly(self._accounts, namespace, set(over)):
            limit = over[account].limit
            used = limit.amount - over[account].free
            message = f"pods hold {used} of {account}, and quota {limit.source} allows {limit.amount}"
            self._state.outcome.events.append(
                Event("quota.exceeded", message, namespace=namespace, quota={account: used})
            )


def _newly(reported: dict[str, set[str]], key: str, current: set[str]) -> Iterable[str]:
    """Remembers `current`, and returns the part of it that was not there last time."""
    if not current and key not in reported:
        return ()
    new = current - reported.pop(key, set())
    if current:
        reported[key] = current
    return sorted(new)
