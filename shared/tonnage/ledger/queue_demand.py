"""Follows what the pods that wait for cards ask of each queue."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.accounts.queues.estimates import Estimate, estimate
from tonnage.accounts.queues.tree import QueueNode, QueueTree
from tonnage.ledger.state import WriterState
from tonnage.model.devices import MAX_SLICES, Ask
from tonnage.model.objects import Pod
from tonnage.model.queue import NOT_PREEMPTIBLE, has_queue_gate, queue_label
from tonnage.model.scopes import Traits

# A namespace, traits, and asks with their selectors.
_Kind = tuple[str, Traits, tuple[Ask, ...]]


@dataclass
class Waiting:
    """What waits, by queue, with each queue's descendants included."""

    cards: Counter[str] = field(default_factory=Counter)
    # Of only the pods that could start if they were given room, in every pool that each accepts.
    fractions: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


class QueueDemand:
    """Keeps the waiting pods by kind, since thousands are usually of a few."""

    def __init__(self, state: WriterState, scheduler_names: Container[str]) -> None:
        self._state, self._scheduler_names = state, scheduler_names
        self.has_changed = False
        self._unbound: dict[str, _Kind] = {}  # by UID
        # Those of them that have no room yet, and how many of each kind that is.
        self._waiting: dict[str, _Kind] = {}
        self._kinds: Counter[_Kind] = Counter()

    def pod_seen(self, pod: Pod) -> None:
        """Take in a view of a pod, after the ledger has."""
        state, uid = self._state, pod.metadata.uid
        if (view := state.pods.get(uid)) is not None and view.version > pod.metadata.version:
            return
        is_free = not pod.spec.scheduling_gates or has_queue_gate(pod.spec)
        if (
            view
            and view.asks
            and not view.node
            and is_free
            and pod.spec.scheduler_name in self._scheduler_names
        ):
            asks = tuple(
                replace(ask, selector=state.adapter.read_selector(pod, ask.vendor)) for ask in view.asks
            )
            self._unbound[uid] = view.namespace, view.traits, asks
        else:
            self._unbound.pop(uid, None)
        self.review([uid])

    def review(self, uids: Iterable[str]) -> None:
        """Find out again whether these pods wait, since they or their claims have changed."""
        state = self._state
        for uid in uids:
            if uid not in state.pods:
                self._unbound.pop(uid, None)
            has_room = uid in state.accounts.claims and uid not in state.earmarks
            kind = None if has_room else self._unbound.get(uid)
            if (before := self._waiting.pop(uid, None)) is not None:
                self._kinds[before] -= 1
                if not self._kinds[before]:
                    del self._kinds[before]
            if kind is not None:
                self._waiting[uid] = kind
                self._kinds[kind] += 1
            self.has_changed |= kind != before

    def add_up(self, tree: QueueTree) -> Waiting:
        """Return what waits. A pod that can never start must not lower other queues' shares."""
        accounts, waiting = self._state.accounts, Waiting()
        most_on_a_node = self._most_slices_on_a_node(tree)
        for (namespace, traits, asks), count in self._kinds.items():
            label, cost = queue_label(traits), estimate(tree, self._state.vendors, asks)
            leaf = tree.queues[accounts.queues.path(namespace, label)[-1]]
            could_start = accounts.queues.lists(namespace, label) and all(
                ask.count <= most_on_a_node for ask in asks
            )
            useful = _allowed(leaf, traits, cost, count) if could_start else 0
            for name in leaf.path:
                waiting.cards[name] += count * cost.cards
                for key, amount in cost.most.items() if useful else ():
                    waiting.fractions[name][key] += useful * amount
        return waiting

    def _most_slices_on_a_node(self, tree: QueueTree) -> int:
        if all(ask.count == 1 for _, _, asks in self._kinds for ask in asks) or any(
            card.is_mig for card in tree.samples
        ):
            return MAX_SLICES
        return max((len(node.cards) for node in self._state.accounts.nodes.values()), default=0)


def _allowed(leaf: QueueNode, traits: Traits, cost: Estimate, count: int) -> int:
    """Return how many of so many like pods their queue could ever run together, leaving aside its limits."""
    if leaf.max_per_pod is not None and cost.cards > leaf.max_per_pod:
        return 0
    return min(count, sum(leaf.guarantee.values()) // cost.cards) if NOT_PREEMPTIBLE in traits else count
