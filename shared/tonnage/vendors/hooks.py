"""What a vendor's hooks are given, and what they return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from tonnage.model.charge import Loads
from tonnage.model.devices import NO_LOAD, Ask, Card, Grant, Inventory, Load
from tonnage.model.objects import Container
from tonnage.model.policy import Policy

Annotations = Mapping[str, str]


@dataclass(slots=True)
class ContainerDefaults:
    """What admission changes in a container, and in its pod's annotations."""

    limits: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    env_from_annotations: dict[str, str] = field(default_factory=dict)  # by variable, the key
    dropped_env: tuple[str, ...] = ()  # by how their names start
    annotations: dict[str, str] = field(default_factory=dict)


class FitContext(Struct, frozen=True):
    """A node, as one container of a pod finds it."""

    node: Inventory
    cards: Sequence[Card]  # this vendor's
    loads: Loads  # of other pods, and of this pod's containers that run at the same time
    pod_grants: Sequence[Grant]  # what its other containers have of this vendor, whenever they run
    policy: Policy

    def load(self, card: Card) -> Load:
        return self.loads.get(card.id, NO_LOAD)


@dataclass(frozen=True, slots=True)
class Allocation:
    """One vendor's part of a pod that is being bound."""

    node: str
    asks: Sequence[Ask]
    grants: Sequence[Grant]
    cards: Mapping[str, Card]
    containers: int  # in the whole pod
    time_ns: int
    specs: Sequence[Container] = ()  # of all the pod's containers, by position

    def __iter__(self) -> Iterator[tuple[Ask, Grant, Card]]:
        asks = {ask.container: ask for ask in self.asks}
        return ((asks[grant.container], grant, self.cards[grant.card]) for grant in self.grants)

    def last_indexes(self) -> str:
        """For plugins that have one annotation for the whole pod."""
        last = self.asks[-1]
        return ",".join(str(card.index) for ask, _, card in self if ask is last)
