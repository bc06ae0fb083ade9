"""Divides the fleet into the queues' shares, by what they use and what waits in them."""

from collections import Counter, defaultdict
from collections.abc import Container

from tonnage.accounts.changes import ShareChange
from tonnage.accounts.queues.placing import Needs, place_guarantees
from tonnage.accounts.queues.shares import divide
from tonnage.accounts.queues.tree import Amounts, QueueTree, Share
from tonnage.accounts.queues.use import PROTECTED, STAYING, WHOLE_FLEET
from tonnage.accounts.totals import without_charges
from tonnage.ledger.past_use import PastUses
from tonnage.ledger.queue_demand import QueueDemand
from tonnage.ledger.state import WriterState
from tonnage.model.queue import Fractions


class QueueShares:
    """Writes the shares into the accounts, so that the scheduler and the writer reclaim by the same ones."""

    def __init__(self, state: WriterState, scheduler_names: Container[str], half_life: float) -> None:
        self._state = state
        self.demand = QueueDemand(state, scheduler_names)
        self.past = PastUses(half_life)
        self._use_has_changed = True

    @property
    def is_stale(self) -> bool:
        """Whether anything that the shares follow from has changed since they were worked out."""
        return self._use_has_changed or self.demand.has_changed

    def use_changed(self) -> None:
        """Note that a claim, the tree or a namespace's queue has changed."""
        self._use_has_changed = True

    def divide(self, now: float) -> None:
        """Work out every queue's share, with its past use up to `now`, in Unix seconds."""
        queues, self._use_has_changed, self.demand.has_changed = self._state.accounts.queues, False, False
        if (tree := queues.in_use) is None:
            self.past.advance({}, now)
            return
        staying, waiting = self._without_earmarks(tree), self.demand.add_up(tree)
        used = {name: tree.by_pool(fractions) for name, fractions in staying.items()}
        wanted = used | {
            name: tree.by_pool(each + Counter(staying[name])) for name, each in waiting.fractions.items()
        }
        guarantees = self._guarantees(tree, used, wanted)
        borrowed = {
            name: sum(max(amount - guarantees[name].get(pool, 0), 0) for pool, amount in own.items())
            for name, own in used.items()
        }
        self.past.advance(borrowed, now)
        leaves = {name: amounts for name, amounts in wanted.items() if name not in tree.children}
        shares, weights = divide(tree, guarantees, used, leaves, self.past.counted)
        is_lowered = any(float(weights[name]) < queue.weight for name, queue in tree.queues.items())
        plain = divide(tree, guarantees, used, leaves, {})[0] if is_lowered else shares
        for name, amounts in shares.items():
            share = Share(
                amounts,
                tree.by_pool(waiting.fractions.get(name, {})),
                waiting.cards[name],
                float(weights[name]),
                None if plain[name] == amounts else plain[name],
                None if guarantees[name] == tree.queues[name].guarantee else guarantees[name],
            )
            if share != queues.shares.get(name):
                self._state.write(ShareChange(name, share))

    def _guarantees(self, tree: QueueTree, used: Needs, wanted: Needs) -> dict[str, Amounts]:
        """Return each queue's guarantee, on the models that it has the strongest claim to and then wants."""
        if not any(queue.movable for queue in tree.queues.values()):
            return {name: queue.guarantee for name, queue in tree.queues.items()}
        queues = self._state.accounts.queues
        reserved = {name: queue.reserved for name, queue in tree.queues.items()}
        protected = {name: tree.by_pool(queues.used(name, PROTECTED)) for name in tree.queues}
        free = Counter(tree.capacity) - Counter(tree.by_pool(queues.used(WHOLE_FLEET)))
        return place_guarantees(tree, (reserved, protected, used, wanted), free)

    def _without_earmarks(self, tree: QueueTree) -> dict[str, Fractions]:
        """Return each queue's use. A pod that waits for its victims still counts as waiting.

        Its cards may cost less than was estimated. If its earmark moved the shares, the renewal could be
        refused, and the same earmark be made again, for ever.
        """
        accounts, seats = self._state.accounts, defaultdict[str, list[Fractions]](list)
        for claim in filter(None, map(accounts.claims.get, self._state.earmarks)):
            for name in accounts.queues.path_of(claim):
                seats[name].append(claim.fractions)
        return {
            name: without_charges(accounts.queues.used(name, STAYING), seats[name], 0) for name in tree.queues
        }
