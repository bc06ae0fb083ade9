"""What a view of a node does to the books."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tonnage.accounts.changes import NodeChange
from tonnage.api.events import Event
from tonnage.ledger.node_resources import Hosts
from tonnage.ledger.pods import Pods
from tonnage.ledger.quotas import Quotas
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Card
from tonnage.model.node_info import NodeInfo


class Nodes:
    def __init__(self, state: WriterState, pods: Pods, hosts: Hosts, quotas: Quotas) -> None:
        self._state = state
        self._pods = pods
        self._hosts = hosts
        self._quotas = quotas
        self._problems: dict[str, list[str]] = {}
        # How many nodes have each card type.
        self._types: Counter[str] = Counter()

    def seen(self, node: NodeInfo) -> None:
        state, name = self._state, node.name
        inventory, problems = node.inventory, node.problems
        state.nodes.add(name)
        self._report(name, problems)
        if inventory:
            state.labels[name] = node.labels
        else:
            state.labels.pop(name, None)
        if inventory != state.accounts.nodes.get(name):
            before = state.accounts.cards(name)
            state.write(NodeChange(name, inventory))
            state.outcome.nodes.add(name)
            after = state.accounts.cards(name)
            self._pods.cards_changed(name, resized=_sizes(before) != _sizes(after))
            self._count_types(before.values(), after.values())
        self._hosts.node_seen(node)

    def gone(self, name: str) -> None:
        """Its pods stay charged until they go too: the node may register again with them still running."""
        self.seen(NodeInfo(name))
        self._state.nodes.remove(name)

    def _report(self, name: str, problems: list[str]) -> None:
        reported = self._problems.pop(name, [])
        if problems:
            self._problems[name] = problems
        self._state.outcome.events += [
            Event("node.invalid", text, node=name) for text in problems if text not in reported
        ]

    def _count_types(self, before: Iterable[Card], after: Iterable[Card]) -> None:
        old, new = {card.type for card in before}, {card.type for card in after}
        if old != new:
            known = set(self._types)
            self._types = self._types - Counter(old) + Counter(new)
            if known != set(self._types):
                self._quotas.card_types_changed(frozenset(self._types))


def _sizes(cards: Mapping[str, Card]) -> dict[str, tuple[str, int, bool]]:
    """All that a bound pod's charge depends on."""
    return {id_: (card.type, card.memory, card.metered) for id_, card in cards.items()}
