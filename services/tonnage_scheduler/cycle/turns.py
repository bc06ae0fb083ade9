"""Tells filter which room it may give out by itself, and which it must leave to the cycle."""

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field

from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.workload import Turn, Workload

# After the turn of every pod, since a priority has 32 bits.
LAST_TURN: Turn = (2**32, "", 0)


@dataclass
class Freed:
    """The room that has come free since some moment."""

    nodes: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    anywhere: bool = False


@dataclass
class Turns:
    """The first turns among the waiting workloads, and the room that those have not yet been offered."""

    reservations: Sequence[Reservation] = ()
    # Of all the pods that have come to filter.
    lowest_priority: int = 0
    _first: dict[str, Turn] = field(default_factory=dict)  # by namespace, and under "" for all
    _first_since_cycle: dict[str, Turn] = field(default_factory=dict)
    # Since the cycle that is running began, and before that.
    _freed: Freed = field(default_factory=Freed)
    _being_offered: Freed = field(default_factory=Freed)
    # By UID, the nodes of pods that are ending. A cycle cannot yet offer all of that room to anybody.
    _ending: dict[str, str] = field(default_factory=dict)

    @property
    def ending(self) -> Set[str]:
        """The UIDs of the pods that have ended, and that the watch still counts."""
        return self._ending.keys()

    def is_behind(self, turn: Turn) -> bool:
        """Return whether a workload with an earlier turn waits."""
        return self._first.get("", turn) < turn

    def record_freed(self, node: str, namespace: str) -> None:
        """Record that a node, a namespace's quota or both have more room. With neither, anything may have."""
        self._freed.nodes.update(filter(None, [node]))
        self._freed.namespaces.update(filter(None, [namespace]))
        self._freed.anywhere |= not (node or namespace)

    def record_ending(self, uid: str, node: str) -> None:
        """Record that a pod has ended, though its cards, or its CPU and memory, are still counted."""
        self._ending[uid] = node

    def record_ended(self, uid: str) -> None:
        """Record that the watch no longer counts a pod."""
        self._ending.pop(uid, None)

    def record_waiting(self, namespace: str, turn: Turn) -> None:
        """Record that a workload with this turn waits."""
        _keep_first(self._first, namespace, turn)
        _keep_first(self._first_since_cycle, namespace, turn)

    def begin_cycle(self) -> None:
        """Record that the waiting workloads are about to be offered all that has come free."""
        offered, freed, self._freed = self._being_offered, self._freed, Freed()
        self._being_offered = Freed(
            offered.nodes | freed.nodes,
            offered.namespaces | freed.namespaces,
            offered.anywhere or freed.anywhere,
        )
        self._first_since_cycle = {}

    def record_listed(self, workloads: Iterable[Workload]) -> None:
        """Replace what is known of the waiting workloads, apart from those that came during the listing."""
        self._first = dict(self._first_since_cycle)
        for workload in workloads:
            _keep_first(self._first, workload.namespace, workload.turn)

    def end_cycle(
        self, reservations: Sequence[Reservation], unclaimed: Collection[str], *, complete: bool
    ) -> None:
        """Record a cycle's end. `unclaimed` are the nodes of the proposals that hold nothing yet."""
        self.reservations = reservations
        # A pod that came to wait meanwhile has not been offered anything.
        if complete and not self._first_since_cycle:
            self._being_offered = Freed()
        self._being_offered.nodes.update(unclaimed)

    def record_priority(self, priority: int) -> bool:
        """Record a pod's priority, and return whether a cycle must first keep room against it."""
        if priority >= self.lowest_priority:
            return False
        self.lowest_priority, self._freed.anywhere = priority, True
        return True

    def off_limits(self, namespace: str, turn: Turn, binding: Iterable[Reservation]) -> set[str] | None:
        """Return the nodes on which only the cycle may place a pod with this turn, or None for all nodes.

        `binding` are the reservations that the pod must respect.
        """
        nodes = set[str]()
        if self.is_behind(turn):
            nodes.update(self._ending.values())
            is_behind_at_home = self._first.get(namespace, turn) < turn
            for freed in self._freed, self._being_offered:
                if freed.anywhere or (is_behind_at_home and namespace in freed.namespaces):
                    return None
                nodes |= freed.nodes
        for reservation in binding:
            if reservation.keeps_quota and reservation.workload.namespace == namespace:
                return None
            nodes |= reservation.nodes
        return nodes


def _keep_first(first: dict[str, Turn], namespace: str, turn: Turn) -> None:
    for key in namespace, "":
        first[key] = min(first.get(key, turn), turn)
