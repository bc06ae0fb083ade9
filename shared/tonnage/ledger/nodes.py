"""Applies what Kubernetes shows of a node to the accounts."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tonnage.accounts.changes import NodeChange
from tonnage.api.events import Event
from tonnage.ledger.node_resources import NodeResources
from tonnage.ledger.pods import Pods
from tonnage.ledger.quotas import Quotas
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Card
from tonnage.model.node_info import NodeInfo


class Nodes:
    """Keeps each node's cards in the accounts, and tells pods and quotas when the cards change."""

    def __init__(self, state: WriterState, pods: Pods, node_resources: NodeResources, quotas: Quotas) -> None:
        self._state = state
        self._pods = pods
        self._node_resources = node_resources
        self._quotas = quotas
        # By node: what was last reported to be wrong with its registration.
        self._problems: dict[str, list[str]] = {}
        self._nodes_by_card_type: Counter[str] = Counter()

    def seen(self, node: NodeInfo) -> None:
        """Take in a view of a node."""
        state, name = self._state, node.name
        inventory = node.inventory
        state.node_names.add(name)
        self._report(name, node.problems)
        if inventory:
            state.node_labels[name] = node.labels
        else:
            state.node_labels.pop(name, None)
        if inventory != state.accounts.nodes.get(name):
            before = state.accounts.cards(name)
            state.write(NodeChange(name, inventory))
            state.outcome.nodes.add(name)
            after = state.accounts.cards(name)
            self._pods.cards_changed(name, resized=_sizes(before) != _sizes(after))
            self._count_card_types(before.values(), after.values())
        self._node_resources.node_seen(node)

    def gone(self, name: str) -> None:
        """Take in a node's deletion.

        The node's pods stay charged until they go too: the node may register again with them still running.
        """
        self.seen(NodeInfo(name))
        self._state.node_names.remove(name)

    def _report(self, name: str, problems: list[str]) -> None:
        """Tell of each problem with a node's registration once, for as long as the problem lasts."""
        reported = self._problems.pop(name, [])
        if problems:
            self._problems[name] = problems
        self._state.outcome.events += [
            Event("node.invalid", text, node=name) for text in problems if text not in reported
        ]

    def _count_card_types(self, before: Iterable[Card], after: Iterable[Card]) -> None:
        old, new = {card.type for card in before}, {card.type for card in after}
        if old != new:
            known = set(self._nodes_by_card_type)
            self._nodes_by_card_type = self._nodes_by_card_type - Counter(old) + Counter(new)
            if known != set(self._nodes_by_card_type):
                self._quotas.card_types_changed(frozenset(self._nodes_by_card_type))


def _sizes(cards: Mapping[str, Card]) -> dict[str, tuple[str, int, bool]]:
    """Return all that a bound pod's charge depends on, by card."""
    return {id_: (card.type, card.memory, card.metered) for id_, card in cards.items()}
