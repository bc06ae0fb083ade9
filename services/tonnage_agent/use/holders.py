"""Finds the containers that hold slices now, from their pods alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from tonnage.model.devices import MAX_CARDS, Card, Grant, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Metadata, Pod
from tonnage.vendors.amounts import read_amount
from tonnage.vendors.registry import Vendors
from tonnage_agent.cards.scan import VENDOR

_DEFAULT_PRIORITY = 1  # as in HAMi-core


@dataclass(frozen=True, slots=True)
class Holder:
    """A container that may be running, and its slices in the order in which it numbers their cards."""

    pod: Metadata
    container: str
    priority: int  # a smaller number goes first
    grants: tuple[Grant, ...]

    @property
    def key(self) -> str:
        """The container's name on the node, which is also that of its cache folder."""
        return f"{self.pod.uid}_{self.container}"

    @property
    def cards(self) -> list[str]:
        """The ids of the container's cards."""
        return [grant.card for grant in self.grants]


class HolderReader:
    """Reads a pod's holders from its spec and its allocation, neither of which its owner can change."""

    def __init__(self, vendors: Vendors, priority_resource: str) -> None:
        self._vendors = vendors
        self._priority_resource = priority_resource

    def read(self, pod: Pod, cards: Mapping[str, Card]) -> list[Holder]:
        """Return the pod's holders of NVIDIA slices. There are none if its allocation cannot be read."""
        asks = [ask for ask in self._vendors.asks(pod, running=True) if ask.vendor == VENDOR]
        if pod.ended or not asks:
            return []
        try:
            grants = self._vendors[VENDOR].decode(pod.metadata.annotations, asks, cards)
        except Invalid:
            return []
        grants.sort(key=lambda grant: cards[grant.card].index if grant.card in cards else MAX_CARDS)
        running = Role.SIDECAR, Role.APP if pod.init_done else Role.INIT
        return [
            Holder(
                pod.metadata,
                ask.name,
                self._priority(pod.spec.all_containers[ask.container]),
                tuple({each.card: each for each in grants if each.container == ask.container}.values()),
            )
            for ask in asks
            if ask.role in running
        ]

    def has_other_vendors(self, pod: Pod) -> bool:
        """Return whether the pod also holds cards that this agent cannot measure."""
        return any(ask.vendor != VENDOR for ask in self._vendors.asks(pod, running=True))

    def _priority(self, container: Container) -> int:
        if self._priority_resource not in container.resources.limits:
            return _DEFAULT_PRIORITY
        return read_amount(container, self._priority_resource, 2**31 - 1, clamp=True)
