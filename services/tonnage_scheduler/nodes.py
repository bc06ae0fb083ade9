"""The nodes' labels, their locks, and how long each lock has stood.

Taking a lock is in `binding.node_locks`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

from tonnage.deviceplugin.node_lock import Lock, read_locks, required_locks
from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.objects import Metadata
from tonnage.vendors.builtin.nvidia import REGISTER_KEY
from tonnage.vendors.formats.registration import confirms_locks
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.cluster_watch import ClusterWatch

T = TypeVar("T")

# A working plugin unlocks well within this, so only a node in trouble loses pods that it would pack best.
_SLOW_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class LockState:
    """A node's locks, by annotation key, at one version of the node."""

    version: int
    locks: dict[str, Lock]
    # The agent's last confirmation, or None if the node's plugin gives none.
    confirmed: str | None

    @property
    def unconfirmed(self) -> bool:
        """Whether the node has a lock that its agent has yet to confirm."""
        lock = self.locks.get(keys.LOCK)
        return lock is not None and self.confirmed not in (None, lock.confirmation)


class NodeWatch:
    """Keeps every node's labels and locks, and says which nodes to avoid because a lock there is old.

    A node is *slow* once a lock has stood for two seconds, and *stuck* once it has stood for `stuck_seconds`.
    `on_unstuck` is called when such a stuck lock goes.
    """

    def __init__(
        self, watch: ClusterWatch, vendors: Vendors, stuck_seconds: float, on_unstuck: Callable[[str], None]
    ) -> None:
        self.stuck_seconds = stuck_seconds
        self.labels: dict[str, dict[str, str]] = {}  # by node
        self._watch = watch
        self._vendors = vendors
        self._on_unstuck = on_unstuck
        self._listeners: list[Callable[[str], None]] = []
        self._states: dict[str, LockState] = {}
        # By node and key: when each present lock was first seen, oldest first.
        self._locked_since: dict[tuple[str, str], float] = {}
        watch.on_node(lambda node: self._update(node.metadata))
        watch.on_node_gone(self._remove)

    @property
    def paused(self) -> list[str]:
        """The nodes whose agent is restarting or does not answer."""
        return sorted(node for node, key in self._locked_since if self._states[node].locks[key].is_pause)

    @property
    def stuck_count(self) -> int:
        """How many nodes have a stuck lock of any vendor."""
        return len({node for node, _ in self._locks_older_than(self.stuck_seconds)})

    def stuck(self, demand: Demand) -> set[str]:
        """Return the nodes where a lock in the pod's way has stood for so long that no pod is sent there."""
        return self._blocked_for(demand, self.stuck_seconds)

    def slow(self, demand: Demand) -> set[str]:
        """Return the nodes that the pod goes to only if it fits no other. They include the stuck nodes."""
        return self._blocked_for(demand, min(_SLOW_SECONDS, self.stuck_seconds))

    def locked_before(self, demand: Demand, moment: float) -> set[str]:
        """Return the nodes where a lock in the pod's way has stood since that time on the loop's clock."""
        return self._blocked_for(demand, loop_time() - moment)

    def avoiding_slow(self, demand: Demand, search: Callable[[set[str]], T]) -> T:
        """Call `search` with the slow nodes to exclude or, if that finds nothing, only the stuck nodes."""
        result = search(slow := self.slow(demand))
        return result if result or slow == (stuck := self.stuck(demand)) else search(stuck)

    def lock_state(self, node: str) -> LockState | None:
        """Return the node's locks as last seen, or None for an unknown node."""
        return self._states.get(node)

    def stuck_at(self, node: str, key: str) -> float:
        """Return the time at which a lock that the node now has will count as stuck."""
        return self._locked_since[node, key] + self.stuck_seconds

    def is_stuck(self, node: str, key: str) -> bool:
        """Return whether the node has this lock, and has had it for too long."""
        return (node, key) in self._locks_older_than(self.stuck_seconds)

    def add_lock_listener(self, listener: Callable[[str], None]) -> None:
        """Have `listener` called with a node's name when its locks, or its agent's confirmation, change."""
        self._listeners.append(listener)

    def learn(self, node: Metadata) -> None:
        """Take a node from an API server's reply, which may be ahead of the watch.

        A reply that the node's deletion overtook is ignored, or the node and its lock would stay for ever.
        """
        if node.name in self._states or node.version > self._watch.nodes_version:
            self._update(node)

    def _update(self, node: Metadata) -> None:
        old = self._states.get(node.name)
        if old is not None and old.version >= node.version:
            return
        new = LockState(node.version, read_locks(node.annotations), _confirmation(node))
        self._states[node.name] = new
        if old is not None and old.confirmed != new.confirmed:
            self._notify(node.name)
        self._track_lock_ages(node.name, old.locks if old else {}, new.locks)
        self.labels[node.name] = node.labels

    def _remove(self, node: str) -> None:
        self.labels.pop(node, None)
        if (old := self._states.pop(node, None)) is not None:
            self._track_lock_ages(node, old.locks, {})

    def _track_lock_ages(self, node: str, before: dict[str, Lock], after: dict[str, Lock]) -> None:
        for key in before | after:
            if before.get(key) == after.get(key):
                continue
            if self.is_stuck(node, key):
                self._on_unstuck(node)
            self._locked_since.pop((node, key), None)
            if key in after:
                self._locked_since[node, key] = loop_time()
            self._notify(node)

    def _notify(self, node: str) -> None:
        for listener in self._listeners:
            listener(node)

    def _locks_older_than(self, seconds: float) -> list[tuple[str, str]]:
        limit = loop_time() - seconds
        return list(takewhile(lambda lock: self._locked_since[lock] <= limit, self._locked_since))

    def _blocked_for(self, demand: Demand, seconds: float) -> set[str]:
        if not (self._locked_since and (old_locks := self._locks_older_than(seconds))):
            return set()
        blocking = blocking_keys(required_locks(self._vendors, demand.asks))
        return {node for node, key in old_locks if key in blocking}


def blocking_keys(wanted: Sequence[str]) -> Sequence[str]:
    """Return the keys of the locks that must be free before the `wanted` locks may be taken.

    A plugin that has yet to serve the last pod would take the next pod's lock for its own.
    """
    return (*wanted, keys.VENDORS_LOCK) if keys.LOCK in wanted else wanted


def _confirmation(node: Metadata) -> str | None:
    if not confirms_locks(node.annotations.get(REGISTER_KEY, "")):
        return None
    return node.annotations.get(keys.LOCK_CONFIRMED, "")
