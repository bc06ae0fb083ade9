"""What is offered to the cluster at one time: a pod, or a gang."""

from dataclasses import dataclass

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Gang
from tonnage.scheduling.kubernetes.residents import Resident


@dataclass(frozen=True, slots=True)
class PodArrival:
    pod: FullPod  # as it was after admission, and before it was scheduled
    resident: Resident
    cards: float  # what it asks for, in whole cards
    denied: str = ""  # why admission would deny it, whatever pods came before

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid


@dataclass(frozen=True, slots=True)
class GangArrival:
    """A whole gang. Its terms override its members' annotations, and members past its size join it."""

    gang: Gang
    members: tuple[PodArrival, ...]

    @property
    def namespace(self) -> str:
        return self.members[0].pod.metadata.namespace

    @property
    def cards(self) -> float:
        return sum(member.cards for member in self.members)


Arrival = PodArrival | GangArrival


def headcount(unit: Arrival) -> int:
    return len(unit.members) if isinstance(unit, GangArrival) else 1
