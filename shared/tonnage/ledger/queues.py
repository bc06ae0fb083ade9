"""Keeps the queues' tree and shares in step with each command. A ledger has this only while queues are on."""

from dataclasses import dataclass

from tonnage.accounts.changes import ClaimChange, MembersChange, NodeChange, TreeChange
from tonnage.ledger.pricing import reprice
from tonnage.ledger.queue_shares import QueueShares
from tonnage.ledger.queue_tree import QueueTreeKeeper
from tonnage.ledger.state import WriterState
from tonnage.model.queue import Queue


@dataclass(frozen=True, slots=True)
class QueueRules:
    """The settings that queues follow."""

    scheduler_names: tuple[str, ...]  # only their pods wait for a share
    half_life_seconds: float = 86_400
    min_runtime_seconds: float = 0  # for a queue that neither states nor inherits one


class Queues:
    """The tree and the shares of one ledger."""

    def __init__(self, state: WriterState, rules: QueueRules) -> None:
        self._state = state
        self.tree = QueueTreeKeeper(state, rules.min_runtime_seconds)
        self.shares = QueueShares(state, rules.scheduler_names, rules.half_life_seconds)

    def queue_seen(self, queue: Queue) -> None:
        """Take in a view of a Queue. The first has the past use that an earlier writer stored."""
        known = self.tree.specs.get(queue.metadata.name)
        if known is None or known.queue.metadata.uid != queue.metadata.uid:
            self.shares.past.restore(queue.metadata.name, queue.status.past_use, self._state.unix_time)
        self.tree.queue_seen(queue)

    def follow_changes(self) -> None:
        """Bring the tree up to date with what the current command has done, unless a takeover is loading."""
        outcome = self._state.outcome
        for change in list(outcome.changes):
            if isinstance(change, NodeChange) and self.tree.cards_changed(change.name, change.inventory):
                # A claim says how much of it is on cards that are out of service.
                reprice(self._state, self._state.claims_on(change.name))
        if not outcome.loading:
            self.tree.rebuild_if_stale()
        self.shares.demand.review(change.uid for change in outcome.changes if isinstance(change, ClaimChange))
        if any(isinstance(change, ClaimChange | TreeChange | MembersChange) for change in outcome.changes):
            self.shares.use_changed()

    def divide(self) -> None:
        """Work out the shares as things are now."""
        self.tree.rebuild_if_stale()
        self.shares.divide(self._state.unix_time)
