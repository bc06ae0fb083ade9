"""The types that the hooks of `base.Vendor` take and return."""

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
    env_from_annotations: dict[str, str] = field(default_factory=dict)  # variable name to annotation key
    dropped_env: tuple[str, ...] = ()  # prefixes of the variables to remove
    annotations: dict[str, str] = field(default_factory=dict)


class FitContext(Struct, frozen=True):
    """The node on which one container is being fitted, for the sizing and selection hooks."""

    node: Inventory
    cards: Sequence[Card]  # those of this vendor
    loads: Loads  # of other pods, and of this pod's containers that run at the same time
    pod_grants: Sequence[Grant]  # this vendor's, of the pod's other containers, whenever they run
    policy: Policy

    def load(self, card: Card) -> Load:
        """Return what is already taken of `card`."""
        return self.loads.get(card.id, NO_LOAD)


@dataclass(frozen=True, slots=True)
class Allocation:
    """One vendor's part of a pod that is being bound, for `Vendor.encode`.

    Iterating over it yields each grant with its ask and its card, in container order.
    """

    node: str
    asks: Sequence[Ask]
    grants: Sequence[Grant]
    cards: Mapping[str, Card]  # by id
    container_count: int  # of the whole pod, with its init containers
    time_ns: int  # when it is bound, since the epoch
    containers: Sequence[Container] = ()  # all the pod's containers, by position

    def __iter__(self) -> Iterator[tuple[Ask, Grant, Card]]:
        asks = {ask.container: ask for ask in self.asks}
        return ((asks[grant.container], grant, self.cards[grant.card]) for grant in self.grants)

    def last_indexes(self) -> str:
        """Return the indexes of the last container's cards, separated by commas.

        It is for plugins that read one annotation for the whole pod.
        """
        last = self.asks[-1]
        return ",".join(str(card.index) for ask, _, card in self if ask is last)
