"""What is offered to the cluster at one time: a pod, or a gang."""

from dataclasses import dataclass

from tonnage.model.gang import Gang
from tonnage.model.host import Host
from tonnage.model.objects import Pod


@dataclass(frozen=True, slots=True)
class Arrival:
    pod: Pod  # as it was before it was scheduled
    host: Host
    cards: float  # what it asks for, in whole cards


@dataclass(frozen=True, slots=True)
class Party:
    """A whole gang. Its terms override its members' annotations, and members past its size join it."""

    gang: Gang
    members: tuple[Arrival, ...]

    @property
    def namespace(self) -> str:
        return self.members[0].pod.metadata.namespace

    @property
    def cards(self) -> float:
        return sum(member.cards for member in self.members)


Unit = Arrival | Party


def headcount(unit: Unit) -> int:
    return len(unit.members) if isinstance(unit, Party) else 1
