"""What a cycle must know to move a pod: that it will be made again, and what it will then ask for."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field

from tonnage.model.devices import Demand
from tonnage.model.objects import Metadata
from tonnage.scheduling.kubernetes.requirements import PodRequirements, Shape
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.moves.book import MoveBook
from tonnage.scheduling.workload import Member

CONTROLLERS = frozenset(("ReplicaSet", "ReplicationController", "StatefulSet", "Job"))


@dataclass(frozen=True, slots=True)
class Movable:
    """A running pod whose controller would make it again. Most of one controller's pods share one."""

    controller: str  # its UID
    kind: str
    name: str
    demand: Demand
    shape: Shape

    @classmethod
    def of(cls, pod: Metadata, demand: Demand, shape: Shape) -> "Movable | None":
        """Return the record of a pod, or None if it is in a gang or nothing is known to make it again."""
        if (owner := pod.controller) is None or owner.kind not in CONTROLLERS or demand.gang:
            return None
        return cls(owner.uid, owner.kind, owner.name, demand, shape)

    def replacement(self, uid: str, pod: Resident) -> Member:
        """Return the pod that will be made in place of this one."""
        return Member(
            f"replacement of {uid}", pod.name, self.demand, PodRequirements(self.shape, pod.labels), pod
        )


@dataclass(frozen=True)
class Moves:
    """A snapshot's part on moves. By default no pod can be moved."""

    book: MoveBook = field(default_factory=MoveBook)
    movable: Callable[[str], Movable | None] = lambda uid: None
    # How many of a controller's pods may be evicted now, as far as a Job or a disruption budget says.
    allowance: Callable[[Movable, Resident], float] = lambda movable, pod: 0
    # Pods are moved for any work, or else only for the workloads with the keys `asked`.
    unasked: bool = False
    asked: Set[str] = frozenset()
