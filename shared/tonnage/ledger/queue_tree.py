"""Applies what Kubernetes shows of Queues, namespaces and the fleet to the tree in the accounts."""

from collections import Counter

from msgspec.structs import replace

from tonnage.accounts.changes import MembersChange, ShareChange, TreeChange
from tonnage.accounts.queues.building import Memberships, build_tree, precedence
from tonnage.accounts.queues.specs import Spec, read_spec
from tonnage.accounts.queues.tree import QueueTree
from tonnage.api.events import Event
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Card, Inventory
from tonnage.model.labels import Labels
from tonnage.model.queue import Queue


class QueueTreeKeeper:
    """Stores the Queue objects, and builds the tree again after each command that bears on it."""

    def __init__(self, state: WriterState, min_runtime: float) -> None:
        self._state, self._min_runtime = state, min_runtime
        self.specs: dict[str, Spec] = {}  # by name
        self.namespaces: dict[str, Labels] = {}
        # By node, and in all: a sample of each kind of card, with how many are in service.
        self._by_node: dict[str, dict[Card, int]] = {}
        self._fleet: dict[Card, int] = {}
        self._nodes_with: Counter[Card] = Counter()
        self._is_stale = False
        tree = build_tree((), {}, min_runtime)
        self._memberships = Memberships((), tree)
        state.write(TreeChange(tree))

    def queue_seen(self, queue: Queue) -> None:
        """Take in a view of a Queue. Most are only of a new status."""
        before = self.specs.get(queue.metadata.name)
        self.specs[queue.metadata.name] = read_spec(queue)
        self._is_stale |= before is None or _inputs(before.queue) != _inputs(queue)

    def queue_gone(self, name: str) -> None:
        """Take in a Queue's deletion. Its pods then count in whichever queue now has their namespace."""
        self._is_stale |= self.specs.pop(name, None) is not None

    def namespace_seen(self, name: str, labels: Labels | None) -> None:
        """Take in a namespace's labels, or None for one that was deleted."""
        if labels is None:
            self.namespaces.pop(name, None)
        else:
            self.namespaces[name] = labels
        self._state.write(MembersChange(name, self._memberships.of(name, labels)))

    def cards_changed(self, node: str, inventory: Inventory | None) -> bool:
        """Take in a node's cards, and return whether those that are in service may have changed."""
        before, after = self._by_node.pop(node, {}), _in_service(inventory) if inventory else {}
        if after:
            self._by_node[node] = after
        if before != after:
            self._is_stale = True
            self._nodes_with = self._nodes_with + Counter(after.keys()) - Counter(before.keys())
            self._fleet = {
                card: self._fleet.get(card, 0) - before.get(card, 0) + after.get(card, 0)
                for card in self._nodes_with
            }
        return before != after or (inventory is not None and sum(after.values()) < len(inventory.cards))

    def rebuild_if_stale(self) -> None:
        """Bring the tree and the namespaces' queues up to date, and report each new problem."""
        if not self._is_stale:
            return
        state, queues, self._is_stale = self._state, self._state.accounts.queues, False
        before, tree = queues.tree, build_tree(self.specs.values(), self._fleet, self._min_runtime)
        if tree != before:
            state.write(TreeChange(tree))
            self._report(before, tree)
        for name in sorted(queues.shares.keys() - tree.queues.keys()):
            state.write(ShareChange(name, None))
        self._memberships = Memberships(self.specs.values(), tree)
        for name in sorted({*self.namespaces, *self._memberships.named, *queues.members}):
            state.write(MembersChange(name, self._memberships.of(name, self.namespaces.get(name))))

    def _report(self, before: QueueTree | None, tree: QueueTree) -> None:
        for name, queue in tree.queues.items():
            earlier = before.queues.get(name) if before else None
            known = {problem.reason for problem in earlier.problems} if earlier else set()
            self._state.outcome.events += [
                Event("queue.invalid", f"queue {name}: {problem.message}", source=name)
                for problem in queue.problems
                if problem.reason not in known
            ]


def _inputs(queue: Queue) -> object:
    return queue.spec, precedence(queue)


def _in_service(inventory: Inventory) -> dict[Card, int]:
    """Return a sample of each kind of card on a node, with how many of those can take a new pod."""
    counts: dict[Card, int] = {}
    for card in inventory.cards:
        sample = replace(
            card, id="", index=0, numa=0, healthy=True, cordoned=False, group="", minor="", closed=""
        )
        usable = inventory.is_in_service(card)
        counts[sample] = counts.get(sample, 0) + usable
    return counts
