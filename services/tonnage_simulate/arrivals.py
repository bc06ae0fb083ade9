"""What is offered to the cluster at one time: a pod, or a gang."""

from dataclasses import dataclass

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Gang
from tonnage.scheduling.kubernetes.requirements import PodRequirements
from tonnage.scheduling.kubernetes.residents import Resident


@dataclass(frozen=True, slots=True)
class PodArrival:
    """One pod that is offered to the cluster."""

    pod: FullPod  # as it was after admission, and before it was scheduled
    resident: Resident
    requirements: PodRequirements  # without its volumes, which a dump does not describe
    cards: float  # what it asks for, in whole cards
    denied: str = ""  # why admission would deny it, whatever pods came before

    @property
    def uid(self) -> str:
        """The pod's UID."""
        return self.pod.metadata.uid


@dataclass(frozen=True, slots=True)
class GangArrival:
    """A whole gang that is offered to the cluster.

    `gang` overrides the members' own annotations. Members past the gang's size join it once it has started.
    """

    gang: Gang
    members: tuple[PodArrival, ...]

    @property
    def namespace(self) -> str:
        """The namespace of all the members."""
        return self.members[0].pod.metadata.namespace

    @property
    def cards(self) -> float:
        """What all the members ask for, in whole cards."""
        return sum(member.cards for member in self.members)


Arrival = PodArrival | GangArrival


def pod_count(arrival: Arrival) -> int:
    """Return how many pods arrive."""
    return len(arrival.members) if isinstance(arrival, GangArrival) else 1
