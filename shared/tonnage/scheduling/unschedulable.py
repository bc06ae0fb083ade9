"""Remembers where a waiting pod did not fit, so that a retry looks only at the nodes that changed since."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from tonnage.model.quota import QuotaHeadroom


class NodeChangeLog:
    """When each node last changed, in ticks. A planner ticks each time that it is asked something."""

    def __init__(self) -> None:
        self.tick = 0
        self._changed_at: dict[str, int] = {}  # by node, oldest first

    def record(self, node: str, *, exists: bool) -> None:
        """Note that a node changed at the present tick. A node that no longer exists is forgotten."""
        self._changed_at.pop(node, None)
        if exists:
            self._changed_at[node] = self.tick

    def changed_since(self, tick: int) -> Iterator[str]:
        """Yield the nodes that changed after `tick`, the latest first."""
        return takewhile(lambda node: self._changed_at[node] > tick, reversed(self._changed_at))


@dataclass(frozen=True, slots=True)
class UnschedulableMemo:
    """The finding that a pod fitted none of the offered nodes, at one tick of one planner."""

    log: NodeChangeLog
    tick: int
    headroom: QuotaHeadroom
    offered: frozenset[str]
    # The memo says nothing of these nodes: some were not tried, and some were tried with imagined loads.
    avoided: frozenset[str]
    imagined: frozenset[str]

    def nodes_to_retry(
        self, log: NodeChangeLog, headroom: QuotaHeadroom, offered: frozenset[str]
    ) -> frozenset[str]:
        """Return the offered nodes that the pod might fit now, for the planner whose log is `log`."""
        if log is not self.log or not self._no_more_quota_in(headroom):
            return offered
        nodes = offered.intersection([*log.changed_since(self.tick), *self.avoided, *self.imagined])
        return nodes if offered is self.offered else nodes | (offered - self.offered)

    def _no_more_quota_in(self, headroom: QuotaHeadroom) -> bool:
        return all(
            any(
                (new.resource, new.limit) == (old.resource, old.limit) and new.free <= old.free
                for new in headroom
            )
            for old in self.headroom
        )
